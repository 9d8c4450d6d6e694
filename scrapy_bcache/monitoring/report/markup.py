"""The report's style sheet, and the pieces of HTML that it is built from."""

import re
from collections.abc import Iterable
from html import escape
from pathlib import PurePath
from string import ascii_letters, digits

# A cookie's value is masked last, and only if it is whole. So a text is never cut in the midst of these.
WORD_CHARACTERS = ascii_letters + digits + "_-"

# Control characters, those that turn the direction of text round, and halves of characters that UTF-8 can't hold.
_UNSHOWABLE = re.compile(r"[\x00-\x08\x0b\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")

STYLE = """
:root { color-scheme: light dark; --page: #f5f6f8; --card: #fff; --ink: #1c2430; --soft: #5f6b7a;
  --line: #e1e5ea; --bar: #3b6fd4; --good: #17794a; --bad: #b3362c; --read: #ffe58a; }
@media (prefers-color-scheme: dark) {
  :root { --page: #14181e; --card: #1d232b; --ink: #e4e8ee; --soft: #98a3b1; --line: #323b47;
    --bar: #6f9bf0; --good: #5fd09a; --bad: #f08d84; --read: #66540f; } }
* { box-sizing: border-box; }
body { margin: 0 auto; padding: 24px; max-width: 1040px; background: var(--page); color: var(--ink);
  font: 15px/1.45 system-ui, "Liberation Sans", sans-serif; }
h1 { margin: 0; font-size: 26px; overflow-wrap: anywhere; }
h2 { margin: 0 0 8px; font-size: 17px; }
h3 { margin: 16px 0 0; font-size: 14px; overflow-wrap: anywhere; }
p { margin: 4px 0; color: var(--soft); font-size: 13px; overflow-wrap: anywhere; }
section, .tiles div { background: var(--card); border: 1px solid var(--line); border-radius: 8px; }
section { margin-top: 12px; padding: 14px 18px; }
.tiles { display: grid; grid-template-columns: repeat(auto-fit, minmax(150px, 1fr)); gap: 12px;
  margin-top: 14px; }
.tiles div { padding: 10px 18px; color: var(--soft); font-size: 13px; }
.tiles b { display: block; color: var(--ink); font-size: 22px; }
table { width: 100%; border-collapse: collapse; font-size: 13px; }
th { text-align: left; color: var(--soft); font-weight: 500; }
th, td { padding: 5px 14px 5px 0; vertical-align: top; }
td { border-top: 1px solid var(--line); overflow-wrap: anywhere; }
td:first-child, .chart td { white-space: nowrap; }
.reasons td:nth-child(-n+3) { overflow-wrap: normal; }
.changes td:nth-child(2) { min-width: 16em; }
.changes td:nth-child(n+3) { min-width: 8em; }
.health h3 { margin-top: 10px; }
.health code { font-size: 13px; font-weight: 700; }
.history td:nth-child(n+6), .history th:nth-child(n+6) { text-align: right; font-variant-numeric: tabular-nums; }
.history td { white-space: nowrap; }
summary { padding-top: 6px; color: var(--soft); font-size: 13px; cursor: pointer; }
.scrolls { overflow-x: auto; }
.alarm, p.alarm { color: var(--bad); }
.reasons code { display: inline-block; }
.chart td { border: 0; padding-block: 3px; font-size: 14px; }
.chart td:nth-child(2) { width: 100%; }
svg { display: block; width: 100%; height: 20px; }
rect { fill: var(--bar); }
rect.bound { opacity: .4; }
.changed { color: var(--bar); } .new, ins { color: var(--good); } .gone, del { color: var(--bad); }
ins { text-decoration: none; }
pre, code { font: 12px/1.55 ui-monospace, "DejaVu Sans Mono", monospace; }
pre { margin: 6px 0 0; padding: 10px 12px; max-height: 420px; overflow: auto; white-space: pre-wrap;
  overflow-wrap: anywhere; tab-size: 2; background: var(--page); border-radius: 6px; }
mark { background: var(--read); color: inherit; border-radius: 2px; }
.frame { color: var(--ink); font-weight: 700; }
.drop, pre i { color: var(--soft); }
"""


def escaped(text: str) -> str:
    """Return text as HTML that shows it, and does nothing else."""
    return escape(_UNSHOWABLE.sub("\ufffd", text))


def section(title: str, *parts: str) -> str:
    """Return a titled card around some HTML."""
    return f"<section><h2>{title}</h2>{''.join(parts)}</section>\n"


def table(css_class: str, headings: list[str], rows: Iterable[list[str]]) -> str:
    """Return a table of cells that are HTML already, or nothing if there are no rows."""
    body = "".join(_row("td", cells) for cells in rows)
    if not body:
        return ""
    return f'<div class="scrolls"><table class="{css_class}">{_row("th", headings)}{body}</table></div>'


def _row(tag: str, cells: Iterable[str]) -> str:
    inside = "".join(f"<{tag}>{cell}</{tag}>" for cell in cells)
    return f"<tr>{inside}</tr>\n"


def place(file: str | None, line: int | None) -> str:
    """Return a line of code by its file's name alone, as the folders tell about the machine and its user."""
    return escaped(f"{PurePath(file).name}:{line}") if file else ""
