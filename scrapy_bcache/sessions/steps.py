"""Which requests are steps. These are pure functions.

A *step* is a request that may have changed the session for the crawl's other branches. After `POST /login`, a sibling
`GET /orders` shows that user's orders, although the login isn't its ancestor.
"""

import json
import re
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple
from urllib.parse import urlsplit

from scrapy import Request

from ..model.http import SAFE_METHODS, WRITE_METHODS
from ..model.notes import Step, StepKind
from ..model.patterns import matches_any
from ..model.secrets import PASSWORD_NAMES
from .habits import looks_random
from .links import short_hash

GRAPHQL_COMMENT = re.compile(r"#[^\n\r]*")
GRAPHQL_QUERY = re.compile(r"\s*(?:\{|query\b|fragment\b)")
# The name of a field in a query, a form or JSON.
PASSWORD_FIELD = re.compile(rf'(?i)(?:{PASSWORD_NAMES})(?:%5D|\])?(?:=|"\s{{0,8}}:|"\r\n)'.encode())


class Evidence(NamedTuple):
    """All that says whether a request is a step. Before it has an answer, the second group has its defaults."""

    method: str = "GET"
    may_change_state: bool = False  # see the function of this name
    is_from_pipeline: bool = False
    acts_in_browser: bool = False
    has_password: bool = False
    has_credentials: bool = False
    is_home_page: bool = False  # its URL has no path and no query, so it can't say who is asking or what they choose
    is_after_login: bool = False  # or after another step that no cookie excuses
    cookies: Sequence[str] = ()  # the names of the application's cookies that it was sent with or given

    has_set_cookie: bool = False  # to a value that it wasn't sent with
    changed_cookies: Mapping[str, bytes] = {}  # those of them that the site isn't in the habit of setting
    is_redirect: bool = False
    leads_elsewhere: bool = False  # see the function of this name
    leads_back: bool = False  # to the page that has linked to it
    is_early: bool = False  # it is one of the first new links of the pages with which its session began


def step_of(page: str, evidence: Evidence) -> Step | None:
    """Return the step that the request for the page with this id is, or None if it is none.

    A step that rests only on cookies names them, so that BCACHE_IGNORE_COOKIES can excuse it, even in a later crawl.
    """
    if evidence.acts_in_browser:
        return Step(page, StepKind.ACTION)
    if evidence.may_change_state:
        return _step_of_unsafe_request(page, evidence)
    return _step_of_safe_request(page, evidence)


def _step_of_unsafe_request(page: str, evidence: Evidence) -> Step | None:
    if evidence.is_from_pipeline:  # it reports an item to somebody, and is no part of the visit
        return None
    if evidence.method in WRITE_METHODS:
        return Step(page, StepKind.WRITE)
    is_remembered = bool(evidence.cookies) or evidence.has_credentials or evidence.is_redirect
    if not is_remembered:  # the server can't tell who has sent it
        return None
    if evidence.has_password:
        return Step(page, StepKind.LOGIN)
    if evidence.has_credentials or evidence.is_redirect or evidence.changed_cookies:
        return Step(page, StepKind.POST)
    return Step(page, StepKind.POST, evidence.cookies)


def _step_of_safe_request(page: str, evidence: Evidence) -> Step | None:
    if not evidence.cookies:
        return None
    if evidence.has_password and (evidence.changed_cookies or evidence.leads_elsewhere):
        return Step(page, StepKind.LOGIN)
    if evidence.leads_elsewhere:
        if evidence.changed_cookies and not evidence.is_home_page:  # as a login by a link in an e-mail does
            return Step(page, StepKind.REDIRECT)
        # A logout needn't touch the cookie, and nor does `/currency?c=EUR`, which sends the visitor back.
        if evidence.has_set_cookie or evidence.is_after_login or evidence.leads_back or evidence.is_early:
            return Step(page, StepKind.REDIRECT, evidence.cookies)
    if evidence.changed_cookies:
        choices = sorted(pair for pair in evidence.changed_cookies.items() if not looks_random(pair[1]))
        return Step(page, StepKind.COOKIE, sorted(evidence.changed_cookies), short_hash(choices) if choices else "")
    return None


def is_excused(step: Step, ignored_cookies: Collection[str]) -> bool:
    """Return whether a step rests only on cookies that the user has said not to matter."""
    return bool(step.cookies) and all(matches_any(ignored_cookies, name) for name in step.cookies)


def owns_pages_below(step: Step) -> bool:
    """Return whether the pages below a step are its own, whichever cookies are ignored.

    Any POST with a cookie is such a step. That is what keeps users apart if nothing shows that it is a login.
    """
    return step.kind is StepKind.POST or not step.cookies


def may_change_state(request: Request, safe_posts: Collection[str]) -> bool:
    """Return False if a request only reads: by HTTP's rules, by GraphQL's, or because BCACHE_SAFE_POSTS says so."""
    if request.method in SAFE_METHODS:
        return False
    if request.method == "POST" and matches_any(safe_posts, request.url):
        return False
    return not _is_graphql_query(request.body)


def _is_graphql_query(body: bytes) -> bool:
    if b'"query"' not in body or b"mutation" in body:
        return False
    try:
        operations = json.loads(body)
        documents = [one["query"] for one in (operations if isinstance(operations, list) else [operations])]
        # A search API may have a field called "query" too. Only GraphQL has braces in it.
        return all("{" in text and GRAPHQL_QUERY.match(GRAPHQL_COMMENT.sub("", text)) for text in documents)
    except (ValueError, TypeError, KeyError, RecursionError):
        return False


def has_password(request: Request) -> bool:
    """Return whether a request's query or body has a field that is named like a password."""
    query = request.url.partition("?")[2].encode(errors="replace")
    return bool(PASSWORD_FIELD.search(query) or PASSWORD_FIELD.search(request.body))


def is_home_page(url: str) -> bool:
    """Return whether a URL has nothing after its host."""
    parts = urlsplit(url)
    return parts.path in ("", "/") and not parts.query


def leads_elsewhere(url: str, target: str) -> bool:
    """Return whether a redirect leads to another page, and not just to the same page's proper address.

    `/logout` leads elsewhere, to `/`. But `/tea` doesn't with `https://www.shop.example/tea/`, and nor does `/p/12`
    with `/p/12-green-tea`.
    """
    try:
        before, after = urlsplit(url), urlsplit(target)
    except ValueError:
        return True
    if before.query != after.query:
        return True
    path, target_path = before.path.rstrip("/"), after.path.rstrip("/")
    last_part = path.rpartition("/")[2]
    has_kept_its_id = any(character.isdigit() for character in last_part) and last_part in target_path
    return path != target_path and not has_kept_its_id
