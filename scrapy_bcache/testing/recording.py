"""A recording's folder: a file that lists the pages with what each should yield, and the pages themselves.

    bcache-recording.json       the spider, the time, and each page's expected items and requests
    pages/NAME.html             a page's body, as HTML, JSON, XML or other text, or as NAME.bin
    pages/NAME.response.json    its status and headers and, for a thin page, what its queries matched

Everything but a binary body is UTF-8, and reads the same whichever line ends a checkout has given it.
"""

import json
import os
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from scrapy import Request, http
from scrapy.http import Response, TextResponse

from ..errors import ConfigError, NewerFormat, TrimmedPageMiss
from . import MANIFEST
from .runner import START, Job
from .secrets import SECRET_NAME
from .thin import open_thin_page, thin_page

FORMAT = 1
CLASSES: dict[str, type[Response]] = {
    "html": http.HtmlResponse,
    "xml": http.XmlResponse,
    "json": http.JsonResponse,
    "txt": TextResponse,
    "bin": Response,
}
# Headers that are long, or that differ on every download, and that are for browsers alone.
BULKY_HEADERS = re.compile(r"(?i)content-security-policy|(permissions|feature)-policy|report|nel$|server-timing")
# Meta that downloader middlewares add, and that is about one download or one machine.
PASSING_META = re.compile(r"_|bcache_|cache_timestamp|download_|.*proxy|playwright_page|driver|screenshot")
VISIBLE_RETURN = "\u240d"


@dataclass(eq=False)
class RecordedPage:
    """A page of a recording. The first one stands for the spider's `start()`, and has no response."""

    name: str  # of its files
    callback: str
    request: str
    parent: str | None  # the name of the page that yields its request; None if no callback does
    place: int | None = None  # among the parent's requests; kept if its request has a secret, which hides its text
    checked: bool = True  # if not, it is there only to lead to other pages
    items: list[dict[str, Any]] = field(default_factory=list)
    requests: list[str] = field(default_factory=list)
    response: dict[str, Any] = field(default_factory=dict)
    text: str = ""  # the body; each character of a binary one stands for a byte

    def response_to(self, request: Request, on_miss: Callable[[TrimmedPageMiss], None]) -> Response:
        """Make the response that the spider got for this page. A thin one tells `on_miss` what it can't answer."""
        from ..integrations import extractors
        from ..runtime.response import BCacheResponse

        stored = self.response
        url, encoding = stored.get("url", request.url), stored.get("encoding")
        request.meta.update(stored.get("meta", {}), download_latency=0.0)
        if "redirect_urls" in stored.get("meta", {}):
            request.meta["redirect_urls"] = [request.url, *stored["meta"]["redirect_urls"]]
        headers = {name: [value.encode("latin-1") for value in values] for name, values in stored["headers"].items()}
        more: dict[str, Any] = {"encoding": encoding} if encoding else {}
        if "thin" in stored:
            extractors.install()
            more["page"] = open_thin_page(url, self.text, stored["encoding"], stored["thin"])
            more["page"].on_miss = on_miss
        else:
            more["body"] = self.text.encode("latin-1" if stored.get("binary") else encoding or "", "xmlcharrefreplace")
        cls = BCacheResponse if stored["type"] == "html" else CLASSES[stored["type"]]
        return cls(url, status=stored["status"], headers=headers, flags=stored.get("flags"), request=request, **more)

    @property
    def title(self) -> str:
        """Its callback and its URL, which name its test."""
        return f"{self.callback}[{' '.join(self.request.split(' ')[:2])}]" if self.request else self.callback

    @property
    def file(self) -> str:
        is_json = self.response["type"] in ("html", "txt") and self.text.lstrip()[:1] in ("{", "[")
        return f"{self.name}.{'bin' if self.response.get('binary') else 'json' if is_json else self.response['type']}"


@dataclass
class Recording:
    """Some pages of one crawl, with all that it takes to run the spider on them again."""

    spider: str
    spider_module: str
    settings_module: str | None
    project: str | None  # relative to the folder, unless the folder is inside the project
    time: str
    pipelines: bool
    arguments: dict[str, str]
    settings: dict[str, Any]
    environment: dict[str, str]
    stand_ins: list[str]  # the arguments and settings that have one, such as "settings: API_KEY"
    pages: list[RecordedPage]

    @classmethod
    def read(cls, folder: Path) -> "Recording":
        """Read a recording, and raise ConfigError if a file is missing or has been damaged by an edit."""
        file = folder / MANIFEST
        try:
            data = json.loads(file.read_text(encoding="utf-8-sig"))
            if data.pop("format") > FORMAT:
                raise NewerFormat(f"{file} was written by a later version of scrapy-bcache; upgrade it")
            recording = cls(**{**data, "pages": [RecordedPage(**page) for page in data["pages"]]})
            for page in recording.pages[1:]:
                file = folder / "pages" / f"{_plain_name(page.name)}.response.json"
                page.response = json.loads(file.read_text(encoding="utf-8-sig"))
                file = folder / "pages" / _plain_name(page.response.pop("file"))
                page.text = _decode(file.read_bytes(), page.response)
        except (OSError, ValueError, TypeError, KeyError, AttributeError) as error:
            raise ConfigError(f"{file} can't be read: {getattr(error, 'strerror', None) or error}") from None
        return recording

    def write(self, folder: Path) -> int:
        """Write the files that have changed, delete those of pages that have gone, and return the size of them all."""
        data = {"format": FORMAT, **asdict(self)}
        usual: dict[str, Any] = {"place": None, "checked": True, "items": [], "requests": []}
        data["pages"] = [
            {
                key: value
                for key, value in page.items()
                if key not in ("response", "text") and usual.get(key, ...) != value
            }
            for page in data["pages"]
        ]
        files = {folder / MANIFEST: _json(data, indent=2)}
        for page in self.pages[1:]:
            body, notes = _encode(page.text, page.response)
            files[folder / "pages" / page.file] = body
            files[folder / "pages" / f"{page.name}.response.json"] = _json(
                {"file": page.file, **page.response, **notes}
            )
        earlier: list[RecordedPage] = []
        with suppress(ConfigError):
            earlier = Recording.read(folder).pages[1:]
        outdated = {folder / "pages" / name for page in earlier for name in (page.file, f"{page.name}.response.json")}
        try:
            (folder / "pages").mkdir(parents=True, exist_ok=True)
            for file, content in files.items():
                if not file.exists() or file.read_bytes() != content:
                    file.write_bytes(content)
            for file in outdated - files.keys():
                file.unlink(missing_ok=True)
        except OSError as error:
            raise ConfigError(f"{folder} can't be written: {error.strerror}") from None
        return sum(map(len, files.values()))

    def project_of(self, folder: Path) -> Path:
        """Return the folder of the project, given that of the recording."""
        if self.project is not None:
            return (folder / self.project).resolve()
        for above in folder.resolve(), *folder.resolve().parents:
            if (above / "scrapy.cfg").exists():
                return above
        raise ConfigError(f"there is no scrapy.cfg in a folder above {folder}")

    def job(self, folder: Path, project: Path) -> Job:
        """Return the job that plays this recording, as it has been written to `folder`."""
        return Job(
            project=str(project),
            settings_module=self.settings_module,
            spider=self.spider,
            spider_module=self.spider_module,
            arguments=self.arguments,
            settings=self.settings,
            environment=self.environment,
            pipelines=self.pipelines,
            time=self.time,
            source="recording",
            recording=os.path.abspath(folder),
        )


class Route:
    """Says which of a recording's pages a request is for. Pages are known by their index, and each is served once."""

    def __init__(self, recording: Recording, by_place: bool) -> None:
        self._by_place = by_place
        self.pages = dict(enumerate(recording.pages))
        self.first_free_number = len(self.pages)
        self._waiting: dict[str | None, list[int]] = {}
        for number, page in self.pages.items():
            if number != START:
                self._waiting.setdefault(page.parent, []).append(number)

    def find(self, parent: int | None, place: int, request: str) -> int | None:
        """Return the page for the request that `parent` has yielded at this place, if the recording has one."""
        waiting = self._waiting.get(self.pages[parent].name if parent in self.pages else None, [])
        found = [number for number in waiting if self.pages[number].request == request]
        # Requests that differ only in a secret, or in their meta, have the same text.
        placed = [number for number in found or waiting * self._by_place if self.pages[number].place == place]
        number = next(iter(placed or found), None)
        if number is not None:
            waiting.remove(number)
        return number


def capture(response: Response, request: Request, added_meta: dict[str, Any], thin: bool) -> dict[str, Any]:
    """Return a response as JSON data: its `head`, and its `whole` and its `thin` body, of which either may be None."""
    head: dict[str, Any] = {
        "type": next(kind for kind, cls in CLASSES.items() if isinstance(response, cls)),
        "status": response.status,
        "url": response.url if response.url != request.url or "redirect_urls" in added_meta else None,
        "encoding": response.encoding if isinstance(response, TextResponse) else None,
        "flags": [flag for flag in response.flags if flag != "cached"],
        "meta": {name: value for name, value in added_meta.items() if _is_lasting(name, value)},
    }
    if "redirect_urls" in head["meta"]:  # the first is the request's own, which may have been made from a password
        head["meta"]["redirect_urls"] = head["meta"]["redirect_urls"][1:]
    head = {name: value for name, value in head.items() if value}
    head["headers"] = {
        name.decode("latin-1"): [value.decode("latin-1") for value in values]
        for name, values in sorted(response.headers.items())
        if not BULKY_HEADERS.match(name.decode("latin-1"))
    }
    page = getattr(response, "page", None)
    cut = thin_page(page) if page is not None and thin else None
    whole = None
    if page is None or not page.is_trimmed:
        body = response.body if page is None else page.document.body
        whole = {"text": body.decode("latin-1"), "binary": True}
        with suppress(UnicodeError, LookupError):
            text = body.decode(head.get("encoding", ""))
            if text.encode(head["encoding"]) == body and "\0" not in text:
                whole = {"text": text}
    return {"head": head, "whole": whole, "thin": cut and {"text": cut[0], "thin": cut[1]}}


def _is_lasting(name: Any, value: Any) -> bool:
    if not isinstance(name, str) or PASSING_META.match(name) or SECRET_NAME.search(name):
        return False
    try:
        return bool(json.loads(json.dumps(value)) == value)
    except (TypeError, ValueError):
        return False


def _encode(text: str, response: dict[str, Any]) -> tuple[bytes, dict[str, str]]:
    """Return the file for a body, and a note on how its carriage returns are to be put back."""
    if response.get("binary"):
        return text.encode("latin-1"), {}
    if "\r" not in text:
        return text.encode(), {}
    if text.count("\r") == text.count("\n") == text.count("\r\n"):
        return text.replace("\r", "").encode(), {"line_end": "\r\n"}
    sign = next(chr(code) for code in range(ord(VISIBLE_RETURN), 0xD800) if chr(code) not in text)
    return text.replace("\r", sign).encode(), {"carriage_return": sign}


def _decode(content: bytes, response: dict[str, Any]) -> str:
    if response.get("binary"):
        return content.decode("latin-1")
    text = content.decode().replace("\r\n", "\n").replace("\n", response.pop("line_end", "\n"))
    return text.replace(response.pop("carriage_return", "\r"), "\r")


def _json(data: dict[str, Any], indent: int | None = None) -> bytes:
    text = json.dumps(data, ensure_ascii=False, indent=indent, separators=(",", ": " if indent else ":"))
    return f"{text}\n".encode(errors="backslashreplace")


def _plain_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w.-]*", name):
        raise ValueError(f'"{name}" is no name for a file of a recording')
    return name
