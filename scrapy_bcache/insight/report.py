"""One HTML file about a policy, fit to be shared: it runs nothing, loads nothing and holds no secrets."""

import base64
import hashlib
import heapq
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import datetime, timezone
from html import escape
from pathlib import Path, PurePath
from statistics import mean
from typing import Any

from humanfriendly import format_size
from humanfriendly.text import pluralize

from ..errors import ConfigError
from ..store.store import Store
from . import listing
from .excerpts import around_difference
from .highlighting import DROPPED, READ, Stretch
from .listing import STATUS_ORDER, PageChange
from .masking import mask, mask_echoes
from .report_style import STYLE
from .sampling import Trial, trials
from .stats import Reason, Stats, stats

MAX_REASONS, MAX_CHANGES, MAX_DETAILS, VALUE_WIDTH = 10, 200, 10, 160
SOURCES_OF_EACH_KIND, MAX_SOURCE_LENGTH = 3, 30_000
LONGEST_DROPPED, LONGEST_READ = 400, 4000

_STYLE_HASH = base64.b64encode(hashlib.sha256(STYLE.encode()).digest()).decode()
CSP = f"default-src 'none'; style-src 'sha256-{_STYLE_HASH}'; base-uri 'none'; form-action 'none'"
_UNSHOWABLE = re.compile(r"[\x00-\x08\x0b\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def write_report(store: Store, path: Path) -> None:
    if path.suffix != ".html" and path.resolve().is_relative_to(store.location.folder.resolve()):
        raise ConfigError(f"{path} could overwrite a part of the policy; end its name with .html")
    html = _report(store)
    try:
        path.write_text(html, encoding="utf-8")
    except OSError as error:
        raise ConfigError(f"{path} can't be written: {error.strerror}") from None


def _report(store: Store) -> str:
    totals = stats(store)
    sample = _with_few_sources(trials(store, totals.pages))
    made = datetime.fromtimestamp(store.now(), timezone.utc)
    from_pages = mask_echoes(_changes(listing.changes(store)) + _sources(sample), listing.heads(store))
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{CSP}">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{_text(totals.policy)}: scrapy-bcache report</title><style>{STYLE}</style></head><body>\n"
        f"<h1>{_text(totals.policy)}</h1><p>scrapy-bcache report of {made:%Y-%m-%d %H:%M} UTC</p>\n"
        f"{_tiles(totals)}{_chart(sample, totals.pages)}{_reasons(totals.reasons)}{from_pages}"
        "</body></html>\n"
    )


def _text(text: str) -> str:
    return escape(_UNSHOWABLE.sub("\ufffd", text))


def _section(title: str, *parts: str) -> str:
    return f"<section><h2>{title}</h2>{''.join(parts)}</section>\n"


def _table(kind: str, headings: list[str], rows: Iterable[list[str]]) -> str:
    head = "".join(f"<th>{heading}</th>" for heading in headings)
    body = "".join(f"<tr><td>{'</td><td>'.join(row)}</td></tr>\n" for row in rows)
    return f'<table class="{kind}"><tr>{head}</tr>\n{body}</table>' if body else ""


def _tiles(totals: Stats) -> str:
    tiles = {
        f"pages, {totals.trimmed:,} trimmed": f"{totals.pages:,}",
        "as downloaded": format_size(totals.original_bytes),
        "in data/": format_size(totals.data_bytes),
        "saved": f"{totals.saved_bytes / (totals.original_bytes or 1):.1%}",
    }
    if totals.database_bytes is not None:
        tiles["in the database"] = format_size(totals.database_bytes)
    cells = "".join(f"<div><b>{value}</b>{label}</div>" for label, value in tiles.items())
    return f'<div class="tiles">{cells}</div>\n'


def _chart(sample: list[Trial], pages: int) -> str:
    if not sample:
        return _section("Size by strategy", "<p>There is no page to measure.</p>")
    unknown = sum(not trial.fat_is_known for trial in sample)
    sizes = {name: round(mean(trial.sizes[name] for trial in sample)) for name in ("all", "fat", "thin")}
    largest = max(sizes.values())
    bars = "".join(_bar(name, size, largest, name == "fat" and unknown > 0) for name, size in sizes.items())
    which = "every page" if len(sample) >= pages else f"an even sample of {len(sample)} of the {pages:,} pages"
    note = f"The mean page before compression, measured by trimming {which} in memory to the reads on record."
    if unknown:
        note += f" Fat is a lower bound: it can't be measured on the {pluralize(unknown, 'thin page')}."
    return _section("Size by strategy", f'<table class="chart">{bars}</table><p>{note}</p>')


def _bar(name: str, size: int, largest: int, is_bound: bool) -> str:
    width, kind = max(100 * size / (largest or 1), 0.3), "bound" * is_bound
    picture = f'<svg aria-hidden="true"><rect class="{kind}" width="{width:.2f}%" height="20" rx="3"/></svg>'
    return f"<tr><td>{name}</td><td>{picture}</td><td>{'at least ' * is_bound}{format_size(size)}</td></tr>"


def _reasons(reasons: list[Reason]) -> str:
    rows = [
        [f"{reason.pages:,}", _text(reason.cause), _place(reason), _with_code(reason.cure)]
        for reason in reasons[:MAX_REASONS]
    ]
    return (
        _section("Why pages stay whole", _table("reasons", ["Pages", "Reason", "Where", "Cure"], rows)) if rows else ""
    )


def _place(reason: Reason) -> str:
    """Only the file's name, as its folders tell about the machine and its user."""
    return _text(f"{PurePath(reason.file).name}:{reason.line}") if reason.file else ""


def _with_code(cure: str) -> str:
    return re.sub("`(.*?)`", r"<code>\1</code>", _text(cure))


def _changes(found: Iterable[PageChange]) -> str:
    counts: Counter[str] = Counter()

    def rank(change: PageChange) -> tuple[int, str]:
        counts[change.status] += 1
        return STATUS_ORDER.index(change.status), change.url

    shown = heapq.nsmallest(MAX_CHANGES, found, key=rank)
    summary = ", ".join(f"{counts[status]:,} {status}" for status in STATUS_ORDER)
    cut = f" The first {MAX_CHANGES} are listed." * (counts.total() > MAX_CHANGES)
    rows = (row for change in shown for row in _change_rows(change))
    table = _table("changes", ["Status", "Page", "Query", "Old", "New"], rows)
    return _section("Changes in the last crawl", f"<p>{summary}.{cut}</p>", table)


def _change_rows(change: PageChange) -> Iterator[list[str]]:
    page = [f'<b class="{_text(change.status)}">{_text(change.status)}</b>', _text(mask(change.url))]
    details = [_detail_cells(detail) for detail in change.details[:MAX_DETAILS]] or [["", "", ""]]
    if (more := len(change.details) - MAX_DETAILS) > 0:
        details.append([f"and {more:,} more", "", ""])
    yield page + details[0]
    yield from (["", "", *cells] for cells in details[1:])


def _detail_cells(detail: dict[str, Any]) -> list[str]:
    # Masking comes first, as a cut could part a secret from its name.
    old, new = (detail[side] and mask(detail[side]) for side in ("old", "new"))
    old, new = around_difference(old, new, VALUE_WIDTH)
    query = mask(detail["query"] or detail["id"])
    return [f"<code>{_text(query)}</code>", f"<del>{_text(old)}</del>", f"<ins>{_text(new)}</ins>"]


def _with_few_sources(sample: Iterable[Trial]) -> list[Trial]:
    """Keep the source of some whole pages and some trimmed ones, and only the sizes of the rest."""
    counts: Counter[bool] = Counter()
    kept = []
    for trial in sample:
        is_shown = any(part.fate == READ for part in trial.source)
        counts[trial.is_trimmed] += is_shown
        is_shown &= counts[trial.is_trimmed] <= SOURCES_OF_EACH_KIND
        kept.append(trial if is_shown else replace(trial, source=[]))
    return kept


def _sources(sample: list[Trial]) -> str:
    shown = sorted((trial for trial in sample if trial.source), key=lambda trial: trial.is_trimmed)
    legend = (
        '<p>Thin keeps <mark>what was read</mark> inside its <span class="frame">bare ancestors</span>, '
        "and drops the rest.</p>"
    )
    empty = "<p>No page of the sample has been read in a way that lets it be trimmed.</p>"
    return _section("What is kept", legend if shown else empty, *map(_source, shown))


def _source(trial: Trial) -> str:
    state = "Trimmed, so this is all that is stored" if trial.is_trimmed else "Still stored whole"
    sizes = f"{format_size(trial.sizes['all'])} as downloaded, {format_size(trial.sizes['thin'])} thin"
    parts, length = [], 0
    for stretch in trial.source:
        if length > MAX_SOURCE_LENGTH:
            parts.append("<i> … the rest is not shown</i>")
            break
        parts.append(_stretch(stretch))
        length += len(parts[-1])
    return f"<h3>{_text(mask(trial.url))}</h3><p>{state}: {sizes}.</p><pre>{''.join(parts)}</pre>\n"


def _stretch(stretch: Stretch) -> str:
    text = re.sub(r"\n\s*\n", "\n", mask(stretch.text))
    half = (LONGEST_DROPPED if stretch.fate == DROPPED else LONGEST_READ) // 2
    shown = _text(text)
    if len(text) > 3 * half:
        shown = f"{_text(text[:half])}<i> … {len(text) - 2 * half:,} characters … </i>{_text(text[-half:])}"
    return f"<mark>{shown}</mark>" if stretch.fate == READ else f'<span class="{stretch.fate}">{shown}</span>'
