"""What to do about each reason for which a page stays whole."""

from ..tracking import causes

# The reasons that depend on the state of a policy. Those that depend on a page or its reads are in `causes`.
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
    if cause in RAW_READS:
        cure = RAW_READS[cause]
    elif cause.startswith("tag."):  # a method that changes a tag, such as `tag.decompose`
        cure = _READ_ONLY
    else:
        cure = _SELECT
    return f"{cure}; then crawl again, run `scrapy bcache delete {policy} --raw-reads` and compact"
