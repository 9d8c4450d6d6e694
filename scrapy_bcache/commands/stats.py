"""How large a policy is, why its pages stay whole, and what to do about each reason."""

import shlex
from collections import Counter
from dataclasses import dataclass

from ..store import disk, history, index, traces
from ..store.database import BATCH, batched
from ..store.entry import stored_head
from ..store.models import Shape, Stored
from ..store.store import Store
from ..tracking import causes
from ..tracking.trace import WholeReason

NOT_READ = "not read yet"
NOT_COMPACTED = "not compacted yet"
LEFT_LOOSE = "strategy all, or read since the last compaction"
LEFT_FAT = "strategy fat"
SPARED = "a selector is broken on them"
NOT_SMALLER = "a trimmed copy would be no smaller"

_SELECT = "select the part that you need with css(), xpath() or find()"
_READ_ONLY = "leave the page as it is, and change a copy from tag.materialize()"
_NO_EDIT = "select the parts to keep, instead of removing the others"

# For uses that read the whole page. Their records stand after the code is mended.
RAW_READS = {
    "ItemLoader(response=)": "use `ItemLoader(selector=response.selector)`",
    causes.LINK_EXTRACTOR: "choose links with `tags`, `attrs` and `restrict_css`, not in a subclass's own code",
    causes.FORM_HELPER: "read the form's fields with css(), and build the request from them",
    "Selector(response)": "use `response.selector`",
    "response.text": f"{_SELECT}; for a regular expression, use `response.css(...).re(...)`",
    "response.body": _SELECT,
    "response.replace()": "query the response itself, not a copy",
    "selector.root": "use `.attrib`, `.get()` or xpath() instead of lxml's element",
    causes.ROOT_READ: f"{_SELECT}, not all of <html>",
    causes.DOCUMENT_READ: f"{_SELECT}, not the whole document",
    causes.CUSTOM_XPATH: "use standard XPath functions, with text or numbers as variables",
    causes.FUNCTION_FILTER: "filter by name, attribute or pattern, then test the results in Python",
    "drop()": _NO_EDIT,
    "remove_namespaces()": "leave the call out, as HTML has no namespaces",
    causes.TAG_CHANGED: _READ_ONLY,
    causes.HANDED_ON: "pass on the values that you need, not the response or a selector",
    causes.ERRBACK: "allow the status with `handle_httpstatus_list`, and handle it in the callback",
    "bcache_whole": "take `bcache_whole` out of the request's meta",
    causes.TOO_MANY_MATCHES: "ask narrower queries",
    causes.STAR_ATTRIBUTE: "select attributes by name, not with @*",
}

OTHERS = {
    NOT_READ: "crawl once, so that the cache learns what your spider reads",
    NOT_COMPACTED: "run `scrapy bcache-compact {policy}`; a policy within its max_bytes is left as it is",
    LEFT_LOOSE: "run `scrapy bcache-compact {policy} --strategy thin`",
    LEFT_FAT: "run `scrapy bcache-compact {policy} --strategy thin`, as the reads span too much of the page",
    SPARED: "mend it; `scrapy bcache health {policy}` suggests how",
    NOT_SMALLER: "none is needed: the page is small, or most of it is read",
    causes.CHECK_FAILED: "none is needed, as the whole page answers correctly; please report the page as a bug",
    causes.OTHER_PARSERS: "crawl and compact with the same versions of lxml, parsel and bs4",
    causes.NOT_HTML: "none, as only HTML is trimmed; max_bytes still evicts it",
    causes.NOT_GET: "none, as it can't be safely sent again; max_bytes still evicts it",
    causes.SUSPECT: "run the crawl again, which asks the server about it",
    causes.BEHIND_LOGIN: "log in live on each run, with `dont_cache` in the meta of the login requests",
    causes.CUSTOM_CLASS: "let the download handler or middleware return a plain HtmlResponse",
    causes.NO_CALLBACK: "none for robots.txt or media; yield other requests from a callback",
    causes.TOO_LARGE: "none; max_bytes still evicts it",
    causes.TOO_DEEP: "none; max_bytes still evicts it",
}


def cure_for(cause: str, policy: str) -> str:
    """Return what to do about a cause. `policy` is the policy's name, quoted for a shell."""
    if cause in OTHERS:
        return OTHERS[cause].format(policy=policy)
    cure = RAW_READS.get(cause) or (_READ_ONLY if cause.startswith("tag.") else _SELECT)
    return f"{cure}; then crawl again, run `scrapy bcache delete {policy} --raw-reads` and compact"


_BY_SHAPE: dict[int, str] = {
    Shape.UNREAD: NOT_READ,
    Shape.ROOTED: NOT_COMPACTED,
    Shape.LOOSE: LEFT_LOOSE,
    Shape.FAT: LEFT_FAT,
    Shape.THIN: NOT_SMALLER,
}


@dataclass(frozen=True)
class Reason:
    """Why some pages stay whole, and what to do about it."""

    cause: str
    file: str | None
    line: int | None
    pages: int
    cure: str


@dataclass(frozen=True)
class Stats:
    """A policy's counts and sizes."""

    policy: str
    pages: int
    whole: int
    trimmed: int
    original_bytes: int  # of the bodies as they were downloaded
    data_bytes: int  # the disk that data/ takes
    database_bytes: int | None  # None on a database server
    counted_bytes: int  # what counts against the budget
    saved_bytes: int  # the original bytes less the counted ones
    reasons: list[Reason]  # most pages first; a page with two raw reads counts for both


@dataclass(frozen=True)
class Overview:
    """A policy in one row. The last three fields are of the last crawl that asked the server about pages."""

    policy: str
    pages: int
    disk_bytes: int
    last_crawl: float | None  # when it started, in seconds since 1970
    items: int | None
    broken: int  # selectors


def overview(store: Store) -> Overview:
    """Sum a policy up, without looking at each page."""
    pages, disk_bytes = index.count_shaped(store, list(Shape)), sum(size or 0 for size in disk.measure(store))
    last = history.last_crawl(store)
    if last is None:
        return Overview(store.location.name, pages, disk_bytes, last_crawl=None, items=None, broken=0)
    return Overview(store.location.name, pages, disk_bytes, last.started, last.items, last.broken)


def stats(store: Store, called: str | None = None) -> Stats:
    """Count and measure a policy's pages. `called` is how the commands in cures name the policy."""
    pages = trimmed = original = 0
    counts: Counter[WholeReason] = Counter()
    for batch in batched(store.entry_rows(), BATCH):
        whole = [row for row in batch if row.layout is None]
        pages, trimmed = pages + len(batch), trimmed + len(batch) - len(whole)
        original += sum(row.size for row in batch)
        spared = history.spared(store, [row.key for row in whole])
        for page in index.with_traces(store, whole):
            counts.update(_why_whole(store, page, page.row.key in spared))
    name, counted = store.location.name, store.total() + disk.kept_for_good(store)
    argument = shlex.quote(called or name)
    reasons = [
        Reason(why.cause, why.file or None, why.line or None, count, cure_for(why.cause, argument))
        for why, count in counts.most_common()
    ]
    sizes = original, *disk.measure(store), counted, original - counted
    return Stats(name, pages, pages - trimmed, trimmed, *sizes, reasons)


def _why_whole(store: Store, page: Stored, is_spared: bool) -> list[WholeReason]:
    head = stored_head(page.row)
    if head and head.never_trim:
        return [WholeReason(head.never_trim)]
    with store.failures():
        terms = index.terms_of(store, page.traces)
    raw = dict.fromkeys(filter(None, (traces.whole_reason(row, terms) for row in page.traces)))
    otherwise = SPARED if is_spared else causes.cause_of(page.row.obstacle) or _BY_SHAPE[page.row.shape]
    return list(raw) or [WholeReason(otherwise)]
