"""Note what a replay is given, what it sends, and which cookies it gets."""

import json
import os
import re
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple
from urllib.parse import unquote

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.settings import BaseSettings

from ... import upstream
from ...model.fields import fields_in
from ...model.keys import IMPERSONAL_HEADER, cookies_given, cookies_in, lowered
from ...model.secrets import Naming, naming_of, seems_secret
from ...runtime.options import Options
from ...tracking.callers import is_library_file
from ..replay.job import Attachment, Fate, Visit
from ..replay.results import START, Log
from . import looks
from .url_words import Unexplained, UrlWords

QUOTED_NAME = re.compile(rb"""["']([\w-]{1,80})["']""")
UNTELLING_HEADERS = (b"cookie", b"referer", b"user-agent")


class Carrier(Enum):
    """In what a value has travelled. The value is how that is said."""

    PARAMETER = "parameter"
    FIELD = "field"  # of a request's body
    HEADER = "header"
    OWN_COOKIE = "spider's cookie"
    COOKIE = "cookie"  # that the site has set


class Exchanged(NamedTuple):
    """A value that has gone to the site, or has come from it as a cookie."""

    carrier: Carrier
    name: str
    value: str


class Occasion(NamedTuple):
    """When a value was first exchanged."""

    page: int
    is_with_password: bool  # in one request
    is_behind_login: bool


@dataclass
class Seen:
    """All that a replay has shown of where its values come from."""

    settings: dict[str, Any] = field(default_factory=dict)  # that differ from Scrapy's defaults, and that JSON can hold
    ignored_params: frozenset[str] = frozenset()
    environment: dict[str, str] = field(default_factory=dict)  # at the end, with what the project has put there
    inherited: set[str] = field(default_factory=set)  # the variables that were set before the project was imported
    asked_for: set[str] = field(default_factory=set)  # the variables that the project's code has read by name
    exchanged: dict[Exchanged, Occasion] = field(default_factory=dict)
    url_words: set[str] = field(default_factory=set)  # the random parts of all URLs
    unexplained: dict[str, Unexplained] = field(default_factory=dict)  # those that the site hasn't given
    echoed: set[str] = field(default_factory=set)  # cookies' values that the spider had put in a URL first
    behind_login: set[int] = field(default_factory=set)  # pages
    quoted_names: set[str] = field(default_factory=set)  # the short strings of the project's code, in lower case


class Watcher(Attachment):
    """Keeps a `Seen` in a replay's results. Fields with one of `also_names` count, whatever they look like."""

    def __init__(self, also_names: Collection[str] = ()) -> None:
        self._also_names = {name.lower() for name in also_names}
        self._url_words = UrlWords()
        self._seen = Seen(unexplained=self._url_words.unexplained)
        self._has_logged_in = False
        self._asked_of_libraries: set[str] = set()
        self._copying_line: tuple[str, int] | None = None

    # What the spider is given

    @contextmanager
    def surround(self) -> Iterator[None]:
        self._seen.inherited = set(os.environ)
        with upstream.environment_watched(self._variable_read, self._environment_listed):
            yield

    def _variable_read(self, name: str, caller: FrameType) -> None:
        line = _line_of_project(caller)
        if line and line != self._copying_line:
            names = self._asked_of_libraries if _is_called_by_library(caller) else self._seen.asked_for
            names.add(name)

    def _environment_listed(self, caller: FrameType) -> None:
        """Note a line such as `dict(os.environ)`. It reads every variable, and uses few."""
        self._copying_line = _line_of_project(caller)

    def open(self, crawler: Crawler, log: Log) -> None:
        self._log = log
        crawler.signals.connect(self._url_words.note_item, signals.item_scraped)
        self._seen.settings = _plain_settings(crawler.settings)
        self._seen.ignored_params = Options.from_settings(crawler.settings).ignored_params
        self._also_names.update(name.lower() for name in self._seen.ignored_params)

    def close(self) -> None:
        self._seen.environment = dict(os.environ)
        self._seen.quoted_names = _quoted_names()
        # A library reads the variable that the project names, as in `config("KEY")`, and also its own.
        self._seen.asked_for.update(
            name for name in self._asked_of_libraries if name.lower() in self._seen.quoted_names
        )
        self._log.keep(self._seen)

    # What it sends and gets

    def steer(self, request: Request, visit: Visit) -> Fate:
        """See each request, since one that isn't recorded may send a token from a page that is."""
        own_cookies = [*cookies_in(request.headers.getlist("Cookie")), *cookies_given(request)]
        cookies = [Exchanged(Carrier.OWN_COOKIE, _text(name), _text(value)) for name, value in own_cookies]
        if any(seems_secret(cookie.name, cookie.value, enough=Naming.DOUBTFUL) for cookie in cookies):
            self._has_logged_in = True
        self._note([*_sent_in(request), *cookies], request, visit.parent or START)
        self._url_words.note_request(request.url, visit.parent or START)
        return Fate.FOLLOW

    def response_arrived(self, request: Request, response: Response, visit: Visit) -> None:
        self._url_words.note_response(response, visit.number)

    def callback_ended(self, response: Response, visit: Visit) -> None:
        self._url_words.note_end(visit.number)

    def exchanged(self, request: Request, response: Response, visit: Visit) -> None:
        if "Location" in response.headers:  # A redirect never leaves the downloader middlewares.
            self._url_words.note_redirect(response)
        sent = list(_sent_in(request))
        cookies = list(_cookies_set_by(response))
        if any(_is_proof_of_identity(one, gets_cookie=bool(cookies)) for one in sent):
            self._has_logged_in = True
        if self._has_logged_in:
            self._seen.behind_login.add(visit.number)

        # A cookie such as `last_viewed` repeats the product that was asked for. The site hasn't handed that out.
        known = self._seen.exchanged
        self._seen.echoed.update(one.value for one in cookies if one not in known and one.value in request.url)
        self._note([*sent, *cookies], request, visit.number)

    def _note(self, values: list[Exchanged], request: Request, page: int) -> None:
        self._seen.url_words.update(looks.random_parts(unquote(request.url)))
        is_with_password = any(_is_password(one) for one in values)
        occasion = Occasion(page, is_with_password, self._has_logged_in)
        for one in values:
            may_be_secret = naming_of(one.name) > Naming.PLAIN or one.name.lower() in self._also_names
            if may_be_secret or one.carrier is Carrier.COOKIE or looks.random_parts(one.value):
                self._seen.exchanged.setdefault(one, occasion)


def _is_password(one: Exchanged) -> bool:
    return one.carrier is not Carrier.COOKIE and naming_of(one.name) is Naming.PASSWORD


def _is_proof_of_identity(sent: Exchanged, gets_cookie: bool) -> bool:
    """Return whether a value logs in. An API's key in a URL doesn't, unless a session comes of it."""
    if sent.carrier is Carrier.HEADER and sent.name.startswith("proxy-"):
        return False
    is_credential = naming_of(sent.name) is Naming.CREDENTIAL
    return _is_password(sent) or (is_credential and (sent.carrier is Carrier.HEADER or gets_cookie))


def _sent_in(request: Request) -> Iterator[Exchanged]:
    for found in fields_in(request.url):
        yield Exchanged(Carrier.PARAMETER, found.name, found.value)
    for found in fields_in(_text(request.body)):
        yield Exchanged(Carrier.FIELD, found.name, found.value)
    for name, values in lowered(request).items():
        if name not in UNTELLING_HEADERS and not IMPERSONAL_HEADER.fullmatch(name):
            for value in values:
                yield Exchanged(Carrier.HEADER, _text(name), looks.without_scheme(_text(value)))


def _cookies_set_by(response: Response) -> Iterator[Exchanged]:
    pairs = [header.partition(b";")[0] for header in response.headers.getlist("Set-Cookie")]
    for name, value in cookies_in(pairs):
        if value:
            yield Exchanged(Carrier.COOKIE, _text(name), unquote(_text(value)))


def _text(value: bytes) -> str:
    return value.decode(errors="replace")


def _line_of_project(frame: FrameType | None) -> tuple[str, int] | None:
    """Return the project's line that has called this frame, unless that was only to import a library."""
    while frame is not None:
        file = frame.f_code.co_filename
        if not is_library_file(file):
            return file, frame.f_lineno
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        is_pythons_own = package in sys.stdlib_module_names and package not in ("os", "collections")
        if is_pythons_own or package in ("scrapy", "scrapy_bcache", "twisted"):
            return None
        frame = frame.f_back
    return None


def _is_called_by_library(frame: FrameType | None) -> bool:
    while frame is not None and frame.f_globals.get("__name__") in ("os", "collections.abc"):
        frame = frame.f_back
    return frame is None or is_library_file(frame.f_code.co_filename)


def _plain_settings(settings: BaseSettings) -> dict[str, Any]:
    plain = {}
    for name in settings:
        if settings.getpriority(name):
            value = settings[name]
            try:
                plain[str(name)] = json.loads(json.dumps(dict(value) if isinstance(value, BaseSettings) else value))
            except (TypeError, ValueError):
                continue
    return plain


def _quoted_names() -> set[str]:
    # To ask a lazy module for its `__file__` would load it.
    files = {getattr(module, "__dict__", {}).get("__file__") or "" for module in list(sys.modules.values())}
    sources = [Path(file) for file in files if file.endswith(".py") and not is_library_file(file)]
    names = (name for source in sources if source.is_file() for name in QUOTED_NAME.findall(source.read_bytes()))
    return {name.decode().lower() for name in names}
