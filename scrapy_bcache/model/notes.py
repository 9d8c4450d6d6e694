"""What crawls have noted about a stored response, and how that is stored with its head.

The notes are grouped by who writes them first. Every hash in a note is salted with the policy's salt.
"""

import json
from collections.abc import Mapping, Sequence
from enum import Enum
from typing import Any, NamedTuple

from ..tracking import causes
from .head import Head

NO_JAR = "off"  # what a page notes as its jar if cookies were switched off


class StepKind(str, Enum):
    """Why a request may have changed its session. `sessions.steps` has the rules."""

    WRITE = "write"  # a PUT, PATCH or DELETE
    LOGIN = "login"  # it carried a password
    POST = "post"  # any other POST, such as a search that the server remembers
    ACTION = "action"  # a browser clicked or typed on the page
    REDIRECT = "redirect"  # a GET that led elsewhere, as a logout does
    COOKIE = "cookie"  # a GET that changed a cookie
    EFFECT = "effect"  # a GET whose callback had no use for the page


class Step(NamedTuple):
    """A request that may have changed what its cookie jar is shown afterwards, on any branch of the crawl."""

    page: str  # the id of its page
    kind: StepKind
    cookies: Sequence[str] = ()  # if it names any, it is a step only while one of them isn't ignored
    values: str = ""  # a hash of what it set its cookies to, where that is a choice and no random token

    @property
    def id(self) -> str:
        """What makes it the same step in another crawl."""
        return self.page + self.values

    @classmethod
    def from_list(cls, values: Sequence[Any]) -> "Step":
        """Make a step of what JSON has made of one."""
        page, kind, cookies, hashed_values = values
        return cls(page, StepKind(kind), cookies, hashed_values)


class Use(NamedTuple):
    """A session in which a page was right, and how far that session had got by then.

    The policy keeps the list of each session's steps, such as a login and a choice of store. A page is replayed only
    after those that came before it, and this says where on the list that was. `sessions/order.py` has the rule.
    """

    session: str  # its id; or only its crawl's, for a page that had nothing to do with sessions
    steps: int = 0  # how long its list was; 0 if the page needs no list, as all the steps were its ancestors
    moment: int = 0  # when the page was answered, by the counter that also dates the list's steps


class InSession(NamedTuple):
    """How a page belongs to a session. `sessions/` explains the words."""

    id: str  # stays the same when the page is downloaded again, so that the pages below it are still found
    parent: str = ""  # the id of the page whose link led to it
    jar: str = ""  # stands for the cookie jar that it used
    was_known: bool = False  # it was sent with cookies or credentials, so the server could tell who was asking
    cookies: Sequence[str] = ()  # the names of the application's cookies that it was sent with or given
    ignored_cookies: Sequence[str] = ()  # those of them that BCACHE_IGNORE_COOKIES covered at the time
    step: Step | None = None  # if it is one
    is_below_step: bool = False  # an ancestor was a step that no ignored cookie excuses, such as a login
    lacked_cookies: bool = False  # it was fetched by a process that didn't have the cookies of its ancestors
    # When it has replaced a page that had other tokens. If tonight's login got Bob's token where last night's got
    # Ann's, it keeps its id, so the pages below it that are older than this are still Ann's, and aren't served.
    since: float = 0


class Races(NamedTuple):
    """How a page's links have fared at the dupe filter. Each string is the short hashes of some links, joined."""

    won: str = ""  # have got through in some crawl, and so have a page of their own
    lost: str = ""  # were dropped in the last crawl, since another link to the same page came first


class Suspicion(NamedTuple):
    """Why a download may show a bad moment and not the page."""

    absence: str  # how it says that the page is gone, if it does; being told the same again may confirm it
    cause: str  # for people
    is_unchecked: bool = False  # it is nothing like the page, so it says nothing about how that is now
    is_foreign: bool = False  # it isn't one of the site's own pages


class Notes(NamedTuple):
    """All that is stored of a response besides its head, its body and its traces."""

    # By whoever has downloaded it.
    never_trim: str = ""  # the reason, if there is one
    private: bool = False  # it is one user's, so no other page is compressed against it
    is_unsteered: bool = False  # it has no <base> and no meta refresh
    guessed_by: str = ""  # the versions of Scrapy and w3lib, if they had to guess the encoding

    # By the lookup: which of the requests that have its key it may be served to.
    tokens: str = ""  # a hash of the tokens that the key leaves out
    vary: Mapping[str, str] = {}  # hashes of the headers that the key leaves out, but that the page names in Vary
    is_for_phone: bool = False  # the User-Agent was a phone's
    key_parts: Mapping[str, str] = {}  # short hashes by name, to explain a later miss
    name: str = ""  # under which the history knows the page, if that isn't its request's plain key

    # By the driver: what its callback did when it was downloaded.
    has_links: bool = False
    has_raised: bool = False

    # By sessions.
    uses: Sequence[Use] = ()  # the first is that of its download
    in_session: InSession | None = None
    races: Races | None = None

    # By suspects.
    suspicion: Suspicion | None = None
    was_thin: bool = False  # its callback didn't find all that it usually does, although it is a good copy
    ask_again: bool = False  # a download below it has failed, perhaps because of something stale in it

    # By handlers: what each needs to restore the response, under a name of its own.
    extras: Mapping[str, Any] = {}

    # What an earlier release has noted in terms of its own. Only `older/` understands it, or serves such a page.
    older: Mapping[str, Any] = {}


def with_ask_again(notes: Notes) -> Notes:
    """Return a page's notes, such that the next online crawl downloads it."""
    return notes._replace(ask_again=True)


class Description(NamedTuple):
    """A head with its notes. They are stored as one JSON object, without the fields that have their defaults."""

    head: Head
    notes: Notes = Notes()

    def to_json(self) -> bytes:
        """Return what is stored."""
        notes = self.notes._replace(never_trim=causes.code_of(self.notes.never_trim), older={})
        fields = {**_without_defaults(self.head), **_without_defaults(notes), **self.notes.older}
        return json.dumps(fields, separators=(",", ":")).encode()

    @classmethod
    def from_json(cls, data: bytes) -> "Description":
        """Undo `to_json`. Every hit runs this."""
        of_head, of_notes, older = {}, {}, {}
        for name, value in _decode(data.decode()).items():
            if name in _HEAD_FIELDS:
                of_head[name] = value
            elif name in _NOTE_READERS:
                of_notes[name] = _NOTE_READERS[name](value)
            elif name in _NOTE_FIELDS:
                of_notes[name] = value
            else:
                older[name] = value
        return cls(Head(**of_head), Notes(**of_notes, older=older))


def _without_defaults(values: Head | Notes) -> dict[str, Any]:
    """Return the fields to store. An empty list stands for the default `()`, to which it isn't equal."""
    defaults = values._field_defaults
    return {
        name: value
        for name, value in zip(values._fields, values, strict=True)
        if name not in defaults or (value != defaults[name] and value != [])
    }


def _read_in_session(values: Sequence[Any]) -> InSession:
    in_session = InSession(*values)
    if in_session.step is None:
        return in_session
    return in_session._replace(step=Step.from_list(in_session.step))


_decode = json.JSONDecoder().decode
_HEAD_FIELDS = frozenset(Head._fields)
_NOTE_FIELDS = frozenset(Notes._fields) - {"older"}
_NOTE_READERS: Mapping[str, Any] = {
    "never_trim": causes.cause_of,
    "uses": lambda uses: [Use(*use) for use in uses],
    "in_session": _read_in_session,
    "races": lambda values: Races(*values),
    "suspicion": lambda values: Suspicion(*values),
}
