"""Replay what a download handler adds to a response: its class, with that class's attributes.

scrapy-zyte-api's `raw_api_response` is such an attribute. That package's own fingerprint covers all of a request but
its session, which has a handler here too.
"""

import functools
import json
import logging
from base64 import b64encode
from collections.abc import Callable, Iterator
from typing import Any

from scrapy import Request
from scrapy.http import Response, TextResponse

from ..model.http import KINDS
from ..runtime.context import Crawl
from ..runtime.decide import Objection
from ..runtime.handler import Handler
from ..runtime.outcome import Outcome
from ..store.entry import Entry
from .values import Unstorable, from_json, to_json

logger = logging.getLogger("scrapy_bcache")

# These are stored anyway or, as Scrapy's own cache has it, belong to one crawl.
STANDARD = frozenset(TextResponse.attributes)
# An API's answer repeats the body in one of these forms, and the copy needn't be stored.
BODY_FORMS: dict[str, Callable[[bytes], Any]] = {
    "text": lambda body: body.decode(errors="replace"),
    "base64": lambda body: b64encode(body).decode(),
}
OPENS_SESSION_META = "_is_session_init_request"
# These choose what a session is for, such as the shop nearest to an address, and no fingerprint has them.
SESSION_SETTINGS = ("ZYTE_API_SESSION_LOCATION", "ZYTE_API_SESSION_PARAMS")


class ResponseClasses(Handler):
    """Gives a hit the class of its download. One whose attributes aren't plain data is downloaded every time."""

    def __init__(self, crawl: Crawl) -> None:
        super().__init__(crawl)
        self._refused: set[type] = set()

    def may_store(self, request: Request, response: Response) -> bool:
        if type(response) in KINDS.values():
            return True
        try:
            _attributes(response)
        except Unstorable as error:
            if type(response) not in self._refused:
                self._refused.add(type(response))
                logger.warning("Responses of class %s are not cached: %s", _name(type(response)), error)
            return False
        return True

    def pack(self, request: Request, response: Response, entry: Entry) -> Entry:
        if type(response) in KINDS.values():
            return entry
        return entry.with_extra("class", [_name(type(response)), _attributes(response)])

    async def check(self, outcome: Outcome) -> Objection | None:
        # Storage format 1 and an import from Scrapy's cache have lost the attributes.
        stored = outcome.old.notes.extras.get("class") if outcome.old else None
        if not stored:
            return Objection.UNUSABLE
        name, _stored_attributes = stored
        return None if _loaded_class(name) else Objection.UNUSABLE

    def unpack(self, request: Request, entry: Entry, response: Response) -> Response:
        if "class" not in entry.notes.extras:
            return response
        name, stored = entry.notes.extras["class"]
        cls: Any = _loaded_class(name)
        body_in_form = {form: functools.partial(make, entry.body) for form, make in BODY_FORMS.items()}
        standard_names = STANDARD.intersection(cls.attributes) - {"body"}  # to ask for the body would be a read
        attributes = {key: getattr(response, key) for key in standard_names}
        attributes["body"] = entry.body
        attributes.update(from_json(stored, body_in_form))
        restored: Response = cls.from_dict(attributes) if hasattr(cls, "from_dict") else cls(**attributes)
        return restored


class ZyteSessions(Handler):
    """Caches scrapy-zyte-api's sessions, whose state is on Zyte's side under an id that is new in every crawl."""

    def __init__(self, crawl: Crawl) -> None:
        super().__init__(crawl)
        settings = crawl.crawler.settings
        chosen = {name: settings.getdict(name) for name in SESSION_SETTINGS if settings.get(name)}
        self._variant = "zyte:" + json.dumps(chosen, sort_keys=True) if chosen else ""

    def variant(self, request: Request) -> str:
        return self._variant

    async def check(self, outcome: Outcome) -> Objection | None:
        # After a replay, the crawl's downloads would use a session that nobody has set up.
        return Objection.UNFIT if outcome.request.meta.get(OPENS_SESSION_META) else None


def _attributes(response: Response) -> Any:
    """Return as JSON data the attributes that a response's class has added."""
    if hasattr(response, "to_dict"):  # since Scrapy 2.19, a class may say how it is stored
        values = response.to_dict()
    else:
        values = {name: getattr(response, name) for name in response.attributes}
    forms = {make(response.body): form for form, make in BODY_FORMS.items()} if response.body else {}
    added = {name: value for name, value in values.items() if name not in STANDARD and name != "_class"}
    return to_json(added, lambda part: forms.get(part) if type(part) is str else None)


def _name(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"


def _loaded_class(name: str) -> type | None:
    """Find a response class among those that the project has imported. A cache must not choose code to import."""
    return next((cls for cls in _subclasses(Response) if _name(cls) == name), None)


def _subclasses(cls: type[Response]) -> Iterator[type[Response]]:
    for subclass in reversed(cls.__subclasses__()):  # a class that was defined again comes before its old self
        yield subclass
        yield from _subclasses(subclass)
