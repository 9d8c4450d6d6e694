"""Work out how a new request stems from a visit, as its child, its redirect or its retry, and write its ticket."""

from scrapy import Request

from ...keys.request import is_negotiated, lowered
from ..misses import callbacks
from ..visit import Phase, Visit
from .ticket import Ticket, skips_filter

# Meta keys that choose whose page a request gets, or where it is kept.
DECIDING_META = ("cookiejar", "bcache_user", "bcache_policy", "dont_cache")


def ticket_for_child(visit: Visit, request: Request) -> Ticket:
    """Return the ticket of a request that a callback or errback has made. A retry rejects the visit's page."""
    if _is_same(request, visit.request):
        tries = request.meta.get("retry_times", 0), visit.request.meta.get("retry_times", 0)
        if tries[0] > tries[1] or (visit.entry is None and skips_filter(request)):
            return ticket_for_rejection(visit, request)
    ticket: Ticket = {"trail": visit.next_trail.pack()}
    if request.headers and (inherited := _inherited_headers(visit, request)):
        ticket["chosen"] = inherited
    return ticket


def may_be_rejection(visit: Visit, request: Request) -> bool:
    """Return whether a request would be a retry if it were all that the callback yields.

    It must ask for the same page again, or for the first page of the redirects that led here, and do the same with it.
    """
    mine, entry, page, spider = visit.request, visit.entry, visit.page, visit.crawl.spider
    if not skips_filter(request) or entry is None or visit.next_trail.steps != visit.trail.steps:
        return False  # a step has changed the session, so the same request again is another step
    if not (_is_same(request, mine) or _is_first_hop(visit, request)):
        return False
    if page is not None and entry.head.status < 300 and not (page.trace or page.read_whole):
        return False  # the callback hasn't looked at the page, so it has found no fault with it
    sent, crawl = lowered(mine), visit.crawl
    return (
        len({callbacks.implementation_of(callbacks.functions_of(one, spider)[0]) for one in (mine, request)}) == 1
        and request.cookies in (mine.cookies, {})
        and all(sent.get(name) == values for name, values in lowered(request).items() if name != b"referer")
        and all(request.meta.get(key) == mine.meta.get(key) for key in (*DECIDING_META, *crawl.options.key_meta))
        and crawl.variant_of(request) == crawl.variant_of(mine)
    )


def ticket_for_successor(visit: Visit, request: Request) -> Ticket:
    """Return the ticket of a request that a downloader middleware has put in the place of a visit's response."""
    mine = visit.request
    if visit.phase is Phase.ASKING:
        return {**visit.ticket, **ticket_for_retry(visit)}
    is_redirect = request.meta.get("redirect_times", 0) > mine.meta.get("redirect_times", 0)
    is_fallback = visit.entry is not None and visit.entry.head.status >= 300 and not _is_same(request, mine)
    if not (is_redirect or is_fallback):
        ticket = ticket_for_rejection(visit, request)
        return {**ticket, "question": visit.ticket["question"]} if "question" in visit.ticket else ticket
    hop = visit.hop if visit.entry else None
    ticket = {
        "trail": visit.next_trail.pack(),
        "chosen": _chosen_headers(visit),
        "hops": [*visit.ticket.get("hops", ()), *([list(hop)] if hop else ())],
        "first_trail": visit.ticket.get("first_trail") or visit.trail.pack(),
    }
    if again := [one for one in visit.ticket.get("again", ()) if hop is None or one[1] != hop.first_key]:
        ticket["again"] = again
    return ticket


def ticket_for_rejection(visit: Visit, request: Request) -> Ticket:
    """Reject a visit's page with its redirects, and return the ticket of the request that is to do better."""
    visit.reject()
    ticket = ticket_for_retry(visit)
    ticket["again"] += ticket.pop("hops")
    if _is_first_hop(visit, request):
        ticket["trail"] = visit.ticket.get("first_trail", ticket["trail"])
    if visit.entry is not None:
        ticket["rejected"] = visit.entry.checksum.hex()
    return ticket


def ticket_for_retry(visit: Visit) -> Ticket:
    """Return the ticket of a request that takes the place of a visit's own, and so is no repeat of it."""
    hop, earlier = visit.hop, visit.ticket
    others = [one for one in earlier.get("again", ()) if hop is None or one[1] != hop.first_key]
    return {
        "trail": visit.trail.pack(),
        "chosen": _chosen_headers(visit),
        "hops": earlier.get("hops", []),
        "first_trail": earlier.get("first_trail") or visit.trail.pack(),
        "again": [*others, list(hop)] if hop else others,
        "skips_filter": earlier.get("skips_filter", False),
    }


def _is_same(one: Request, other: Request) -> bool:
    return (one.url, one.method, one.body) == (other.url, other.method, other.body)


def _is_first_hop(visit: Visit, request: Request) -> bool:
    urls = visit.request.meta.get("redirect_urls")
    return bool(urls and visit.ticket.get("hops") and urls[0] == request.url and request.method == "GET")


def _chosen_headers(visit: Visit) -> dict[str, list[str]]:
    """Return what the spider chose for each User-Agent or Accept header that the visit's request was sent with."""
    names = {*visit.chosen, *filter(is_negotiated, lowered(visit.request))}
    return {name.decode("latin-1"): [one.decode("latin-1") for one in visit.chosen.get(name, ())] for name in names}


def _inherited_headers(visit: Visit, request: Request) -> dict[str, list[str]]:
    """Return the spider's own choices for the headers that a request has copied from a middleware's work."""
    sent = lowered(visit.request)
    copied = {name for name, values in lowered(request).items() if visit.chosen.get(name) != sent.get(name) == values}
    return {name: values for name, values in _chosen_headers(visit).items() if name.encode("latin-1") in copied}
