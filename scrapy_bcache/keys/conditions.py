"""Whether a stored page was fetched under the same cookies and headers as a request has now.

Which of them matter depends on the response, so they can't all be in the key. Instead an entry records them in the
notes of its head, as salted hashes. A request that differs moves on to another key, made of what differs.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, NamedTuple
from urllib.parse import ParseResult

from ..head import Head
from .request import USER_AGENT, LoweredHeaders
from .trail import Cookie, Jar, Trail, parse_set_cookie

Salt = Callable[[str], str]

CHOSEN_AGENT = "chosen user-agent"


class Carried(NamedTuple):
    """A cookie that bears on a request, in the form in which an entry records it."""

    choice: str  # a hash of a short value, and empty for a token
    opened: str
    changed: str
    owner: str
    by_query: bool
    is_inherited: bool  # an ancestor set it, and not another branch of the crawl
    is_lost: bool = False  # an ancestor set it, but the jar lacks that one, as after a pause or on another worker
    is_rolled: bool = False  # the entry's own response gave it another value


class Conditions(NamedTuple):
    """The cookies and headers of a request that may have a bearing on its page."""

    cookies: Mapping[str, Carried] = {}
    headers: Mapping[str, str] = {}  # the User-Agent, and what middlewares have changed
    rotated: Collection[str] = ()  # the headers that a middleware has been seen to rotate
    has_steps: bool = False
    is_orphan: bool = False


def cookies_of(
    trail: Trail, jar: Jar, url: ParseResult, sent: Iterable[tuple[str, str]]
) -> dict[str, tuple[Cookie, bool]]:
    """Return by name the server's cookies that bear on a request, each with whether it is inherited.

    The order of a crawl's branches differs from run to run, so the trail's word counts before the jar's. The
    exception is a cookie that another branch has logged in.
    """
    found = {cookie.name: (cookie, True) for cookie in trail.cookies if cookie.goes_to(url)}
    for name, value in sent:
        live = jar.find(name, value)
        if live is not None and (name not in found or (live.owner and not found[name][0].owner)):
            found[name] = live, False
    return found


def owner_of(cookies: Mapping[str, tuple[Cookie, bool]]) -> str:
    """Return whose session the result of `cookies_of` is, if anybody's. The cookies that it leads to are theirs too."""
    inherited_first = sorted(cookies.values(), key=lambda found: not found[1])
    return next((cookie.owner for cookie, _ in inherited_first if cookie.owner), "")


def carried(
    cookies: Mapping[str, tuple[Cookie, bool]], kept_names: Collection[str], credentials: str, salt: Salt
) -> dict[str, Carried]:
    """Hash the result of `cookies_of`.

    `kept_names` are those of the inherited cookies that the request really sends. An owner that is the request's own
    `credentials` is in its key already.
    """
    return {
        name: Carried(
            choice=salt(cookie.value) if cookie.is_choice else "",
            opened=cookie.opened,
            changed=cookie.changed,
            owner=salt(cookie.owner) if cookie.owner not in ("", credentials) else "",
            by_query=cookie.by_query,
            is_inherited=is_inherited,
            is_lost=is_inherited and name not in kept_names,
        )
        for name, (cookie, is_inherited) in cookies.items()
    }


def negotiated(chosen: LoweredHeaders, sent: LoweredHeaders, salt: Salt) -> dict[str, str]:
    """Hash the User-Agent that the spider chose, and the User-Agent and Accept headers that middlewares changed."""

    def hashed(values: list[bytes] | None) -> str:
        return salt(b",".join(values or ()).decode("latin-1"))

    changed = (name for name in {*chosen, *sent} if chosen.get(name) != sent.get(name))
    return {
        CHOSEN_AGENT: hashed(chosen.get(USER_AGENT)),
        **{name.decode("latin-1"): hashed(sent.get(name)) for name in changed},
    }


def record(conditions: Conditions, head: Head, url: ParseResult, salt: Salt, is_repeat: bool = False) -> dict[str, Any]:
    """Return the notes that tell later lookups under which conditions this response was fetched.

    A repeat is made for what its session has done since the first request, so for a repeat any lost cookie counts.
    """
    notes: dict[str, Any] = {}
    if headers := _headers_that_count(conditions.headers, head):
        notes["headers"] = headers
    if conditions.cookies:
        given = _cookies_given(head, url)
        varies = varies_by_cookie(head)
        notes["cookies"] = {
            name: cookie._replace(is_rolled=name in given and salt(given[name]) != cookie.choice)
            for name, cookie in conditions.cookies.items()
            if _counts(cookie, varies) or (is_repeat and cookie.is_lost)
        }
    return notes


def differences(conditions: Conditions, head: Head, url: ParseResult) -> dict[str, str]:
    """Return what keeps a stored response from being this request's, by name. An empty result means that it fits.

    Each value stands for what the request has, and is the same in every run of the same crawl.
    """
    if not (conditions.cookies or head.notes.get("cookies")):
        return _header_differences(conditions, head)
    recorded = {name: Carried(*cookie) for name, cookie in head.notes.get("cookies", {}).items()}
    given, varies = _cookies_given(head, url), varies_by_cookie(head)
    inherited: dict[str, str] = {}
    others: dict[str, str] = {}
    for name in {*recorded, *conditions.cookies}:
        old, new = recorded.get(name), conditions.cookies.get(name)
        is_rolled = old.is_rolled if old else name in given
        if old and new:
            fits = _is_same(old, new, conditions.has_steps)
        elif old:
            fits = not (old.is_inherited or old.owner or (conditions.is_orphan and not is_rolled))
        else:
            assert new is not None
            fits = _is_harmless(new, head, varies, is_rolled)
        if not fits:
            is_chance = not (new.is_inherited if new else old and old.is_inherited)
            (others if is_chance else inherited)["the cookie " + name] = _summary(new, is_rolled)
    return _header_differences(conditions, head) | inherited or others


def _is_same(old: Carried, new: Carried, has_steps: bool) -> bool:
    if old.is_lost and not new.is_lost:
        return False
    is_token = not (old.choice or new.choice)
    same_marks = old.opened == new.opened and (old.changed == new.changed or (is_token and old.is_rolled))
    by_chance = not (old.is_inherited or new.is_inherited)
    if old.owner != new.owner:
        # Steps that run side by side take turns at a cookie. That excuses no more than the order of their turns.
        return bool(old.owner and new.owner) and same_marks and (old.is_rolled or has_steps)
    if old.choice and old.choice == new.choice:
        return True
    if by_chance and old.is_rolled:
        return True
    return same_marks and (is_token or old.is_rolled or by_chance)


def _is_harmless(new: Carried, head: Head, varies: bool, is_rolled: bool) -> bool:
    """Return whether a page that was fetched without this cookie will do for a request that has it."""
    if not _counts(new, varies):
        return True
    crawls = head.notes.get("crawl"), head.notes.get("born")
    is_from_its_crawl = new.opened in crawls and new.changed in crawls
    if new.is_inherited:
        return is_from_its_crawl and not (new.choice or new.owner or varies)
    if new.owner:
        return is_from_its_crawl and is_rolled
    return is_from_its_crawl or is_rolled or ("crawl" not in head.notes and not varies)


def _counts(cookie: Carried, varies: bool) -> bool:
    return bool(cookie.choice or cookie.owner or cookie.by_query or varies)


def _summary(cookie: Carried | None, is_rolled: bool) -> str:
    if cookie is None:
        return "absent"
    if cookie.choice and cookie.is_inherited and not is_rolled:
        return f"{cookie.choice} {cookie.owner}"
    return cookie.opened if is_rolled else f"{cookie.opened} {cookie.changed} {cookie.owner}"


def _header_differences(conditions: Conditions, head: Head) -> dict[str, str]:
    old, new = head.notes.get("headers", {}), _headers_that_count(conditions.headers, head)
    if "crawl" not in head.notes:  # storage format 1 didn't record the agent
        new = {name: value for name, value in new.items() if not name.endswith("user-agent")}
    if old == new:
        return {}
    names = (name for name in {*old, *new} if old.get(name) != new.get(name) and name not in conditions.rotated)
    return {"the header " + name.removeprefix("chosen "): new.get(name, "") for name in sorted(names)}


def _headers_that_count(headers: Mapping[str, str], head: Head) -> dict[str, str]:
    vary = _listed(head, "vary")
    by_agent = "user-agent" in vary or "*" in vary
    return {name: value for name, value in headers.items() if by_agent or not name.endswith("user-agent")}


def varies_by_cookie(head: Head) -> bool:
    """Return whether a response says that it may be another for other cookies."""
    vary, control = _listed(head, "vary"), _listed(head, "cache-control")
    return "cookie" in vary or "*" in vary or "private" in control or "no-store" in control


def _listed(head: Head, name: str) -> str:
    return ",".join([value for key, value in head.headers if key.lower() == name]).lower()


def _cookies_given(head: Head, url: ParseResult) -> dict[str, str]:
    given = (parse_set_cookie(value, url, 0) for name, value in head.headers if name.lower() == "set-cookie")
    return {cookie.name: cookie.value for cookie in given if not cookie.is_removal}
