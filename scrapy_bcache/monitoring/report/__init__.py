"""One HTML file about a policy, fit to be shared: it runs nothing, loads nothing and holds no secrets.

`write_report` puts it together from `samples` of the pages, the monitor's `history`, and the helpers in `markup`.
"""

import base64
import hashlib
import re
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import replace
from datetime import datetime, timezone
from pathlib import Path
from statistics import mean

from humanfriendly import format_size
from humanfriendly.text import pluralize

from ...errors import ConfigError
from ...management import pages
from ...management.stats import Reason, Stats, stats
from ...model.secrets import mask, mask_echoes, redact
from ...store.cache import Cache
from .history import monitoring_sections
from .markup import STYLE, escaped, place, section, table
from .samples import DROPPED, READ, Stretch, Trial, trials

MAX_REASONS = 10
SOURCES_OF_EACH_KIND, MAX_SOURCE_LENGTH = 3, 30_000
LONGEST_DROPPED, LONGEST_READ = 400, 4000

_STYLE_HASH = base64.b64encode(hashlib.sha256(STYLE.encode()).digest()).decode()
CSP = f"default-src 'none'; style-src 'sha256-{_STYLE_HASH}'; base-uri 'none'; form-action 'none'"


def write_report(policy: Cache, path: Path, hidden: Collection[str]) -> None:
    """Write a policy's report to a file, without the values of the `hidden` parameters."""
    if path.suffix != ".html" and path.resolve().is_relative_to(policy.store.location.folder.resolve()):
        raise ConfigError(f"{path} could overwrite a part of the policy; end its name with .html")
    html = redact(_report(policy), hidden)
    try:
        path.write_text(html, encoding="utf-8")
    except OSError as error:
        raise ConfigError(f"{path} can't be written: {error.strerror}") from None


def _report(policy: Cache) -> str:
    store = policy.store
    totals = stats(store)
    sample = _with_few_sources(trials(store, totals.pages))
    made = datetime.fromtimestamp(store.now(), timezone.utc)
    sizes = _chart(sample, totals.pages) + _reasons(totals.reasons)
    # What has broken is more urgent than what has been saved.
    sections = mask_echoes(monitoring_sections(policy) + sizes + _sources(sample), pages.heads(store))
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{CSP}">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{escaped(totals.policy)}: scrapy-bcache report</title><style>{STYLE}</style></head><body>\n"
        f"<h1>{escaped(totals.policy)}</h1><p>scrapy-bcache report of {made:%Y-%m-%d %H:%M} UTC</p>\n"
        f"{_tiles(totals)}{sections}"
        "</body></html>\n"
    )


def _tiles(totals: Stats) -> str:
    tiles = {
        f"pages, {totals.trimmed:,} trimmed": f"{totals.pages:,}",
        "as downloaded": format_size(totals.original_bytes),
        "in the cache": format_size(totals.counted_bytes),
        "saved": f"{totals.saved_bytes / (totals.original_bytes or 1):.1%}",
    }
    cells = "".join(f"<div><b>{value}</b>{label}</div>" for label, value in tiles.items())
    return f'<div class="tiles">{cells}</div>\n'


def _chart(sample: list[Trial], pages: int) -> str:
    if not sample:
        return section("Size by strategy", "<p>There is no page to measure.</p>")
    unknown = sum(not trial.fat_is_known for trial in sample)
    sizes = {name: round(mean(trial.sizes[name] for trial in sample)) for name in ("all", "fat", "thin")}
    largest = max(sizes.values())
    bars = "".join(_bar(name, size, largest, name == "fat" and unknown > 0) for name, size in sizes.items())
    which = "every page" if len(sample) >= pages else f"an even sample of {len(sample)} of the {pages:,} pages"
    note = f"The mean page before compression, measured by trimming {which} in memory to the reads on record."
    if unknown:
        note += f" Fat is a lower bound: it can't be measured on the {pluralize(unknown, 'thin page')}."
    return section("Size by strategy", f'<table class="chart">{bars}</table><p>{note}</p>')


def _bar(name: str, size: int, largest: int, is_bound: bool) -> str:
    width, kind = max(100 * size / (largest or 1), 0.3), "bound" * is_bound
    picture = f'<svg aria-hidden="true"><rect class="{kind}" width="{width:.2f}%" height="20" rx="3"/></svg>'
    return f"<tr><td>{name}</td><td>{picture}</td><td>{'at least ' * is_bound}{format_size(size)}</td></tr>"


def _reasons(reasons: list[Reason]) -> str:
    rows = [
        [f"{reason.pages:,}", escaped(reason.cause), place(reason.file, reason.line), _with_code(reason.cure)]
        for reason in reasons[:MAX_REASONS]
    ]
    return section("Why pages stay whole", table("reasons", ["Pages", "Reason", "Where", "Cure"], rows)) if rows else ""


def _with_code(cure: str) -> str:
    return re.sub("`(.*?)`", r"<code>\1</code>", escaped(cure))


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
    return section("What is kept", legend if shown else empty, *map(_source, shown))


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
    return f"<h3>{escaped(mask(trial.url))}</h3><p>{state}: {sizes}.</p><pre>{''.join(parts)}</pre>\n"


def _stretch(stretch: Stretch) -> str:
    text = re.sub(r"\n\s*\n", "\n", mask(stretch.text))
    half = (LONGEST_DROPPED if stretch.fate == DROPPED else LONGEST_READ) // 2
    shown = escaped(text)
    if len(text) > 3 * half:
        shown = f"{escaped(text[:half])}<i> … {len(text) - 2 * half:,} characters … </i>{escaped(text[-half:])}"
    return f"<mark>{shown}</mark>" if stretch.fate == READ else f'<span class="{stretch.fate}">{shown}</span>'
