"""Work out a new request's route from the outcome of the request that has led to it."""

from collections import Counter

from scrapy import Request
from scrapy.http.request import NO_CALLBACK

from .. import upstream
from ..model.route import MAX_SET_UP, Reference, Role, Route
from ..runtime.context import Crawl
from ..runtime.lookup import ID_BYTES
from ..runtime.outcome import FROM_CACHE, Decision, Outcome, Source

FINGERPRINT_BYTES = 12  # that are enough to count equal requests by


def below(outcome: Outcome) -> Route:
    """Return the route of an ordinary link on a page: a request that is scheduled, and has to pass the dupe filter."""
    route, found = outcome.route, outcome.found
    ancestors = route.ancestors[:MAX_SET_UP]
    is_download = outcome.source is Source.DOWNLOAD
    is_renewed = is_download and outcome.old is not None and outcome.decision is not Decision.REFETCH
    return Route(
        is_scheduled=True,
        is_filtered=True,
        parent=found.id if found else route.parent,
        parent_name=found.name[:ID_BYTES].hex() if found else "",
        ancestors=[*ancestors, reference(outcome)] if found else ancestors,
        is_below_hit=outcome.source in FROM_CACHE,
        is_below_renewal=route.is_below_renewal or is_renewed,
    )


def again(outcome: Outcome) -> Route:
    """Return the route of a request that takes another's place, such as a retry."""
    route = outcome.route._replace(dont_filter=None)
    if outcome.is_rejected and outcome.entry is not None:
        return route._replace(rejected=outcome.entry.checksum.hex(), redirects=(), replayed_redirects=())
    return route


def redirected(outcome: Outcome, route: Route, is_new: bool) -> Route:
    """Return the route of a redirect's target, given the one that it would have as a link.

    A redirect is no ancestor, since it hands out nothing but an address. `is_new` says that the policy didn't have it.
    """
    before, method = outcome.route, outcome.request.method
    redirects, replayed_redirects = before.redirects, before.replayed_redirects
    if is_new:
        redirects = [*redirects, reference(outcome)]
    elif outcome.entry is not None and outcome.source is not Source.DOWNLOAD:
        replayed_redirects = [*replayed_redirects, reference(outcome)]
    return route._replace(
        is_from_spider=before.is_from_spider,
        ancestors=before.ancestors,
        is_below_hit=before.is_below_hit or outcome.source in FROM_CACHE,
        redirects=redirects,
        replayed_redirects=replayed_redirects,
        # After `POST /order` -> `GET /thanks` -> `GET /receipt`, it is still POST.
        first_method=before.first_method if method == "GET" else method,
    )


def reference(outcome: Outcome) -> Reference:
    """Return the policy and the key of a request's entry, as a route names them."""
    assert outcome.found is not None
    key = outcome.entry.key if outcome.entry else outcome.found.key
    return outcome.request.meta.get("bcache_policy"), key.hex()


def has_to_pass_filter(request: Request) -> bool:
    """Return whether the scheduler will show a request to the dupe filter."""
    return not (request.dont_filter or request.meta.get(upstream.SKIP_FILTER_META))


def is_redirect(outcome: Outcome, request: Request) -> bool:
    """Return whether a request that a middleware has put in a response's place follows from it, and is no retry."""
    if _count_of("redirect_times", request) > _count_of("redirect_times", outcome.request):
        return True
    # A middleware of the project's may answer a 404 with the same page on a mirror.
    entry = outcome.entry
    return entry is not None and entry.head.status >= 300 and not _asks_the_same(request, outcome.request)


def is_retry_by_callback(outcome: Outcome, request: Request) -> bool:
    """Return whether a callback's request is its own again, after `get_retry_request` or after an error.

    Any other repeat, as for polling or paging, is a request like the rest, with an entry of its own.
    """
    if not (outcome.is_final and _asks_the_same(request, outcome.request)):
        return False
    is_counted = _count_of("retry_times", request) > _count_of("retry_times", outcome.request)
    return is_counted or outcome.problem is not None


def has_run_out_of_retries(outcome: Outcome, retry_times: int) -> bool:
    """Return whether a page would have been retried like the one before it, if there had been any retry left."""
    request, rejected = outcome.request, outcome.route.rejected
    if not rejected or outcome.entry is None:
        return False
    if _count_of("retry_times", request) < request.meta.get("max_retry_times", retry_times):
        return False
    has_output = outcome.item_count > 0 or outcome.request_count > 0
    return outcome.entry.checksum.hex() == rejected or not has_output


def _asks_the_same(one: Request, other: Request) -> bool:
    return (one.url, one.method, one.body) == (other.url, other.method, other.body)


def _count_of(name: str, request: Request) -> int:
    count: int = request.meta.get(name, 0)
    return count


def is_from_spider(crawl: Crawl, role: Role, request: Request, is_scheduled: bool) -> bool:
    """Return False for a request that a pipeline or an extension makes for ends of its own, such as a report."""
    if role not in (Role.PIPELINE, Role.NOBODY) or crawl.command == "shell":
        return True
    if not is_scheduled or request.callback is NO_CALLBACK:
        return False
    return getattr(request.callback, "__self__", crawl.spider) is crawl.spider


def count_equals(crawl: Crawl, request: Request, made_by_page: Counter[bytes] | None) -> int:
    """Count a request, and return how many equal ones its page has made before, or the crawl if it has no page."""
    fingerprint = crawl.key_rules.fingerprint(request)
    if made_by_page is not None:
        made_by_page[fingerprint] += 1
        return made_by_page[fingerprint] - 1
    # There may be millions of these. A resumed crawl makes its start requests once more, and they are no repeats.
    name = crawl.id.encode() + fingerprint[:FINGERPRINT_BYTES]
    number: int = crawl.scratch.get(name) or 0
    crawl.scratch.put(name, number + 1)
    return number
