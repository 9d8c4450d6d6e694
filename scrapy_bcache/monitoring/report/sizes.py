"""The report's sections on how large the pages are, and on what trimming keeps of them."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from statistics import mean

from humanfriendly import format_size
from humanfriendly.text import pluralize

from ...management.stats import Reason, Stats
from ...model.secrets import mask
from ...store.store import Store
from .markup import WORD_CHARACTERS, escaped, place, section, table
from .samples import Trial, trials
from .source import Fate, Stretch

MAX_REASONS = 10
SOURCES_OF_EACH_KIND = 3  # whole and trimmed
MAX_SOURCE_LENGTH = 30_000
# A long stretch of source is shown by this many characters at each of its ends.
ENDS_OF_DROPPED = 200
ENDS_OF_KEPT = 2000
MIN_BAR_PERCENT = 0.3


def tiles(totals: Stats) -> str:
    """Return the four figures at the top of the report."""
    saved_bytes = max(totals.saved_bytes, 0)  # a few tiny pages take more room with their rows than without
    share_saved = saved_bytes / (totals.original_bytes or 1)
    cells = [
        _tile(f"{totals.pages:,}", f"pages, {totals.trimmed:,} trimmed"),
        _tile(format_size(totals.original_bytes), "as downloaded"),
        _tile(format_size(totals.counted_bytes), "in the cache"),
        _tile(f"{share_saved:.1%}", "saved"),
    ]
    return f'<div class="tiles">{"".join(cells)}</div>\n'


def _tile(figure: str, label: str) -> str:
    return f"<div><b>{figure}</b>{label}</div>"


def size_sections(store: Store, totals: Stats) -> str:
    """Return the sections as HTML."""
    sample = _with_few_sources(trials(store, totals.pages))
    return _chart(sample, totals.pages) + _reasons(totals.reasons) + _sources(sample)


def _with_few_sources(sample: Iterable[Trial]) -> list[Trial]:
    """Keep the source of some whole pages and some trimmed ones, and only the sizes of the rest."""
    kept: list[Trial] = []
    for trial in sample:
        shown_alike = [other for other in kept if other.source and other.is_trimmed == trial.is_trimmed]
        has_reads = any(stretch.fate is Fate.READ for stretch in trial.source)
        is_shown = has_reads and len(shown_alike) < SOURCES_OF_EACH_KIND
        kept.append(trial if is_shown else replace(trial, source=[]))
    return kept


# Size by strategy


def _chart(sample: Sequence[Trial], page_count: int) -> str:
    if not sample:
        return section("Size by strategy", "<p>There is no page to measure.</p>")
    whole = round(mean(trial.whole_bytes for trial in sample))
    fat = round(mean(trial.fat_bytes for trial in sample))
    thin = round(mean(trial.thin_bytes for trial in sample))
    largest = max(whole, fat, thin)
    thin_pages = [trial for trial in sample if not trial.fat_is_known]
    bars = [
        _bar("all", whole, largest),
        _bar("fat", fat, largest, is_lower_bound=bool(thin_pages)),
        _bar("thin", thin, largest),
    ]

    which = (
        "every page" if len(sample) >= page_count else f"an even sample of {len(sample)} of the {page_count:,} pages"
    )
    note = f"The mean page before compression, measured by trimming {which} in memory to the reads on record."
    if thin_pages:
        note += f" Fat is a lower bound: it can't be measured on the {pluralize(len(thin_pages), 'thin page')}."
    return section("Size by strategy", f'<table class="chart">{"".join(bars)}</table><p>{note}</p>')


def _bar(strategy: str, size: int, largest: int, is_lower_bound: bool = False) -> str:
    percent = max(100 * size / (largest or 1), MIN_BAR_PERCENT)
    style = "bound" if is_lower_bound else ""
    label = f"at least {format_size(size)}" if is_lower_bound else format_size(size)
    picture = f'<svg aria-hidden="true"><rect class="{style}" width="{percent:.2f}%" height="20" rx="3"/></svg>'
    return f"<tr><td>{strategy}</td><td>{picture}</td><td>{label}</td></tr>"


# Why pages stay whole


def _reasons(reasons: Sequence[Reason]) -> str:
    if not reasons:
        return ""
    rows = [
        [f"{reason.pages:,}", escaped(reason.cause), place(reason.file, reason.line), _with_code(reason.cure)]
        for reason in reasons[:MAX_REASONS]
    ]
    return section("Why pages stay whole", table("reasons", ["Pages", "Reason", "Where", "Cure"], rows))


def _with_code(cure: str) -> str:
    """Return a sentence as HTML, with what stands in backticks as code."""
    return re.sub("`(.*?)`", r"<code>\1</code>", escaped(cure))


# What is kept


def _sources(sample: Sequence[Trial]) -> str:
    shown = sorted((trial for trial in sample if trial.source), key=lambda trial: trial.is_trimmed)
    if not shown:
        return section("What is kept", "<p>No page of the sample has been read in a way that lets it be trimmed.</p>")
    legend = (
        '<p>Thin keeps <mark>what was read</mark> inside its <span class="frame">bare ancestors</span>, '
        "and drops the rest.</p>"
    )
    return section("What is kept", legend, *map(_source, shown))


def _source(trial: Trial) -> str:
    parts = []
    length = 0
    for stretch in trial.source:
        if length > MAX_SOURCE_LENGTH:
            parts.append("<i> … the rest is not shown</i>")
            break
        html = _stretch(stretch)
        parts.append(html)
        length += len(html)
    state = "Trimmed, so this is all that is stored" if trial.is_trimmed else "Still stored whole"
    sizes = f"{format_size(trial.whole_bytes)} as downloaded, {format_size(trial.thin_bytes)} thin"
    return f"<h3>{escaped(mask(trial.url))}</h3><p>{state}: {sizes}.</p><pre>{''.join(parts)}</pre>\n"


def _stretch(stretch: Stretch) -> str:
    without_blank_lines = re.sub(r"\n\s*\n", "\n", mask(stretch.text))
    shown = _by_its_ends(without_blank_lines, ENDS_OF_DROPPED if stretch.fate is Fate.DROPPED else ENDS_OF_KEPT)
    if stretch.fate is Fate.READ:
        return f"<mark>{shown}</mark>"
    return f'<span class="{stretch.fate.value}">{shown}</span>'


def _by_its_ends(text: str, length: int) -> str:
    """Return a text as HTML, without its middle if that is longer than each of its ends.

    No word is cut in two.
    """
    if len(text) <= 3 * length:
        return escaped(text)
    start = text[:length].rstrip(WORD_CHARACTERS)
    end = text[-length:].lstrip(WORD_CHARACTERS)
    left_out = len(text) - len(start) - len(end)
    return f"{escaped(start)}<i> … {left_out:,} characters … </i>{escaped(end)}"
