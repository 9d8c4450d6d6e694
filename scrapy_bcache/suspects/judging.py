"""Say whether a download is a suspect."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from ..model.head import HTML, Suspicion
from ..model.http import GONE_CODES
from ..store.entry import Entry
from ..tracking.trace import Trace, merge
from . import pages

NEARLY_ALWAYS = 0.9
OUTPUT = "output "  # starts the name of a finding that is about what the callback yielded, and is no query
MIN_TRIES = 3  # before which nothing is usual on a page that has no good copy to show it
MEMORY = 200  # older tries count for less
MAX_FINDINGS = 300  # a spider may build a query of its own for each page
MAX_UNREPEATED = 20  # pages that fail alike and each show another text, after which no more of them are compared

# What a callback looked for on one page, such as a query or a field, and whether it found that.
Findings = Mapping[str, bool]


@dataclass
class Usual:
    """What one callback has found on its good pages, in this crawl and earlier ones."""

    counts: dict[str, list[float]] = field(default_factory=dict)  # how often each was tried, and how often found
    sample: bytes = b""  # the last good page of this crawl
    # The sets of findings that failed on some page, each with the number of others that may yet be compared with it.
    failures: Counter[frozenset[str]] = field(default_factory=Counter)

    def learn(self, findings: Findings) -> None:
        """Count the findings on a page that isn't a suspect."""
        for name, is_found in findings.items():
            if name in self.counts or len(self.counts) < MAX_FINDINGS:
                tried, found = self.counts.get(name, (0, 0))
                fade = 0.5 if tried >= MEMORY else 1
                self.counts[name] = [tried * fade + 1, found * fade + is_found]

    def expected(self, findings: Findings, good: Entry | None) -> dict[str, bool]:
        """Return those of some findings that are nearly always found, or that were found on the page's good copy."""
        before = query_findings(good.traces) if good else {}

        def is_expected(name: str) -> bool:
            tried, found = self.counts.get(name, (0, 0))
            if tried >= MIN_TRIES or (good and tried and name not in before):
                return found >= NEARLY_ALWAYS * tried and before.get(name, True)
            return before.get(name, False)

        return {name: is_found for name, is_found in findings.items() if is_expected(name)}


def query_findings(traces: Iterable[Trace]) -> dict[str, bool]:
    """Return for each query in some traces whether it found anything."""
    return {" ".join(chain): share > 0 for chain, share in merge(traces).found().items()}


@dataclass
class Download:
    """A download whose callback has ended, with all that bears on it."""

    entry: Entry
    good: Entry | None  # the copy that it would replace
    callback: str
    findings: Findings
    error: Exception | None  # that the callback raised
    is_below_hit: bool  # it may have been asked for with something stale, from a page out of the cache


def judge(download: Download, usual: Usual) -> Suspicion | None:
    """Return what speaks against a download. A group that starts with "same " is a wall once it has three pages."""
    entry, good, error = download.entry, download.good, download.error
    if good is not None and (good.checksum, good.head.status) == (entry.checksum, entry.head.status):
        return None
    good = good if good and good.head.status < 300 else None
    if entry.head.header("retry-after") is not None:
        return Suspicion("retry", "it came with Retry-After", is_unchecked=True)
    if entry.head.status in GONE_CODES:
        is_doubted = download.is_below_hit if download.good is None else download.good.head.status not in GONE_CODES
        return Suspicion("gone", f"status {entry.head.status}") if is_doubted else None

    expected = usual.expected(download.findings, good)
    failed = [name for name, is_found in expected.items() if not is_found]
    if good is not None and (failed or error) and not pages.resembles(entry, good):
        return Suspicion("same " + pages.signature(entry, False), "it is nothing like the page", is_unchecked=True)
    if error is not None:
        name = type(error).__name__
        return Suspicion(f"raised {download.callback} {name}", f"{download.callback}() raised {name}")
    if (good or (download.is_below_hit and not download.good)) and 2 * len(failed) > len(expected):
        return Suspicion(f"failed {download.callback}", f"{download.callback}() didn't find what it usually does")
    return None


def wall_candidate(download: Download, usual: Usual) -> str | None:
    """Return the group of a page that would be part of a wall if others showed the same text, or else None."""
    entry, findings = download.entry, download.findings
    missing = frozenset(name for name, is_found in findings.items() if not is_found)
    if entry.head.kind != HTML or entry.head.status >= 300 or not missing:
        return None
    # The first such page is learnt from, after which what it lacked may not count as usual any more.
    if missing not in usual.failures:
        queries = [is_found for name, is_found in findings.items() if not name.startswith(OUTPUT)]
        # With no history to go by, only a page that was read counts. The answers to POSTs often say just "OK".
        is_empty = queries and 2 * sum(queries) <= len(queries) and entry.head.method == "GET"
        if not is_empty and all(usual.expected(findings, None).values()):
            return None
        usual.failures[missing] = MAX_UNREPEATED
    if usual.failures[missing] <= 0 or pages.shares_template(entry.body, usual.sample):
        return None
    return "same " + pages.signature(entry, True)
