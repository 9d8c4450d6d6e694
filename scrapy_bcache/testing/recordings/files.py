"""What a recording's files hold.

    bcache-recording.json       the spider, the time, and each page's expected items and requests
    pages/NAME.html             a page's body, as HTML, JSON, XML or other text, or as NAME.bin
    pages/NAME.response.json    its status and headers and, for a thin page, what its queries matched

Everything but a binary body is UTF-8, and reads the same whichever line ends a checkout has given it.
"""

import json
import re
from collections import Counter
from collections.abc import Iterator
from datetime import datetime, timezone
from itertools import count
from pathlib import Path
from types import NoneType
from typing import Any
from urllib.parse import urlsplit

from ...errors import ConfigError, NewerFormat
from ...model.head import Head
from ...model.http import KINDS
from .. import MANIFEST
from ..replay.clock import ClockSetting
from ..replay.job import Pipelines
from ..scrubbing.judging import Overrules
from . import format_1
from .folder import PAGES, RESPONSE_SUFFIX, path_to_read
from .lines import url_in
from .recording import FORMAT, Body, Keeping, RecordedPage, RecordedResponse, Recording, Yielded
from .thin import open_thin_page

SUFFIXES = {"html": "html", "xml": "xml", "json": "json", "text": "txt", "binary": "bin"}
MAX_PATH_IN_NAME = 40
FILE_NAME = re.compile(r"\w[\w.-]*")
CONFLICT = re.compile(r"(?m)^<{7}(?: |\r?$)")
VISIBLE_RETURN = "\u240d"
REQUIRED = object()
TYPE_WORDS = {
    str: "a text",
    int: "a whole number",
    bool: "true or false",
    list: "a list",
    dict: "an object",
    NoneType: "null",
}


# Writing


def name_pages(recording: Recording) -> None:
    """Give each page the name of its files, such as `parse_book-book-12`."""
    uses: Counter[str] = Counter()
    for page in recording.pages:
        path = urlsplit(url_in(page.request)).path[-MAX_PATH_IN_NAME:]
        name = "-".join(re.findall("[a-z0-9_]+", f"{page.callback} {path}".lower())) or "page"
        uses[name] += 1
        page.name = name if uses[name] == 1 else f"{name}.{uses[name]}"


def files_of(recording: Recording) -> dict[str, bytes]:
    """Return the content of each file, by its path in the recording's folder."""
    files = {MANIFEST: _json(_manifest(recording), indent=2)}
    for page in recording.pages:
        if page.response:
            files.update(_page_files(page.name, page.response))
    return files


def _manifest(recording: Recording) -> dict[str, Any]:
    if_any = {
        "clock_stands_still": recording.clock.stands_still,
        "pipelines": recording.pipelines.all_of_them or recording.pipelines.names,
        "arguments": recording.arguments,
        "settings": recording.settings,
        "environment": recording.environment,
        "stand_ins": recording.stand_ins,
        "redacted": recording.redacted,
        "secret": recording.overrules.secret,
        "public": recording.overrules.public,
    }
    return {
        "format": FORMAT,
        "spider": recording.spider,
        "spider_module": recording.spider_module,
        "settings_module": recording.settings_module,
        "project": recording.project,
        "time": _iso_time(recording.clock.start),
        "time_zone": recording.clock.time_zone,
        "keeps": recording.keeping.value,
        "addons": recording.runs_addons,
        **_without_empty(if_any),
        "pages": [_entry(page) for page in recording.pages],
    }


def _entry(page: RecordedPage) -> dict[str, Any]:
    entry: dict[str, Any] = {
        "name": page.name,
        "callback": page.callback,
        "request": page.request,
        "parent": page.parent.name if page.parent else None,
    }
    if page.place is not None:
        entry["place"] = page.place
    if not page.is_checked:
        entry["checked"] = False
    if_any = {
        "repeat": page.repeat,
        "time": page.time and _iso_time(page.time),
        "added": page.is_added,
        "items": page.expected.items,
        "requests": page.expected.requests,
    }
    return {**entry, **_without_empty(if_any)}


def _page_files(name: str, response: RecordedResponse) -> dict[str, bytes]:
    head, body = response.head, response.body
    headers: dict[str, list[str]] = {}
    for header, value in head.headers:
        headers.setdefault(header, []).append(value)
    content, notes = _file_of(body)
    file = f"{name}.{_suffix_for(response)}"
    if_any = {
        "url": head.final_url,
        "encoding": head.encoding,
        "flags": head.flags,
        "meta": response.meta,
        "headers": dict(sorted(headers.items())),
        "binary": body.is_binary,
        "thin": body.thin,
    }
    description = {"file": file, "type": head.kind, "status": head.status, **_without_empty(if_any), **notes}
    if body.emptied is not None:
        description["emptied"] = body.emptied
    # What a thin page's queries have matched is for no reader, and would take thousands of lines.
    indent = None if body.thin else 2
    return {f"{PAGES}/{file}": content, f"{PAGES}/{name}{RESPONSE_SUFFIX}": _json(description, indent)}


def _suffix_for(response: RecordedResponse) -> str:
    if response.body.is_binary:
        return "bin"
    may_be_mislabelled = response.head.kind in ("html", "text")
    if may_be_mislabelled and response.body.text.lstrip().startswith(("{", "[")):
        return "json"
    return SUFFIXES[response.head.kind]


def _file_of(body: Body) -> tuple[bytes, dict[str, Any]]:
    """Return the file for a body, and notes on how to read it back. Git may change any line end in it."""
    text = body.text
    if body.is_binary:
        return text.encode("latin-1"), {}
    notes: dict[str, Any] = {"shows_a_conflict": True} if CONFLICT.search(text) else {}
    if "\r" not in text:
        return text.encode(), notes
    if text.count("\r") == text.count("\n") == text.count("\r\n"):
        return text.replace("\r", "").encode(), {**notes, "line_end": "\r\n"}
    sign = next(chr(code) for code in count(ord(VISIBLE_RETURN)) if chr(code) not in text)
    return text.replace("\r", sign).encode(), {**notes, "carriage_return": sign}


def _without_empty(values: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value}


def _iso_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, timezone.utc).isoformat()


def _json(data: dict[str, Any], indent: int | None) -> bytes:
    text = json.dumps(data, ensure_ascii=False, indent=indent, separators=(",", ": " if indent else ":"))
    return f"{text}\n".encode(errors="backslashreplace")


# Reading


class _Object:
    """A JSON object of a file that people edit. Whatever is wrong with it gets a message with its place."""

    def __init__(self, data: Any, place: str) -> None:
        self._place = place
        if not isinstance(data, dict):
            raise self.mistake("it must be an object")
        self.data = data
        self._unread = set(data)

    def mistake(self, what: str) -> ConfigError:
        return ConfigError(f"{self._place}: {what}")

    def get(self, key: str, *types: type, default: Any = REQUIRED) -> Any:
        self._unread.discard(key)
        if key not in self.data:
            if default is REQUIRED:
                raise self.mistake(f'"{key}" is missing')
            return default
        if type(self.data[key]) not in types:
            raise self.mistake(f'"{key}" must be {" or ".join(TYPE_WORDS[cls] for cls in types)}')
        return self.data[key]

    def list_of(self, key: str, cls: type) -> list[Any]:
        members = self.get(key, list, default=[])
        for number, member in enumerate(members, 1):
            if type(member) is not cls:
                raise self.mistake(f'number {number} of "{key}" must be {TYPE_WORDS[cls]}')
        return list(members)

    def texts(self, key: str, *also: type) -> dict[str, Any]:
        """Return an object whose values are texts."""
        inner = _Object(self.get(key, dict, default={}), f'{self._place}, "{key}"')
        return {name: inner.get(name, str, *also) for name in inner.data}

    def time(self, key: str) -> float:
        try:
            return datetime.fromisoformat(self.get(key, str).replace("Z", "+00:00")).timestamp()
        except ValueError:
            raise self.mistake(f'"{key}" must be a time such as 2024-05-01T12:00:00+00:00') from None

    def file_name(self, key: str) -> str:
        name: str = self.get(key, str)
        if not FILE_NAME.fullmatch(name):
            raise self.mistake(f'"{name}" is no name for a file of a recording')
        return name

    def check_rest(self) -> None:
        """Raise for a key that nobody has asked for. A misspelt `items` would otherwise expect none."""
        if self._unread:
            raise self.mistake(f'"{min(self._unread)}" means nothing here')


def read(folder: Path) -> Recording:
    """Read a recording. Raise ConfigError if a file is missing, or has been damaged by a merge or an edit."""
    file = path_to_read(folder, MANIFEST)
    manifest = _Object(_read_json(file), str(file))
    version = manifest.get("format", int)
    if version > FORMAT:
        raise NewerFormat(f"{file} was written by a later version of scrapy-bcache; upgrade it")
    if version == 1:
        manifest = _converted(manifest, file)

    pipelines = manifest.get("pipelines", bool, list, default=False)
    recording = Recording(
        format=manifest.get("format", int),
        spider=manifest.get("spider", str),
        spider_module=manifest.get("spider_module", str),
        settings_module=manifest.get("settings_module", str, NoneType),
        project=manifest.get("project", str, NoneType),
        clock=ClockSetting(
            start=manifest.time("time"),
            time_zone=manifest.get("time_zone", str, NoneType),
            stands_still=manifest.get("clock_stands_still", bool, default=False),
        ),
        keeping=_keeping(manifest),
        pipelines=Pipelines(pipelines) if type(pipelines) is bool else Pipelines(names=tuple(map(str, pipelines))),
        runs_addons=manifest.get("addons", bool, default=True),
        arguments=manifest.texts("arguments"),
        settings=manifest.get("settings", dict, default={}),
        environment=manifest.texts("environment", NoneType),
        stand_ins=manifest.texts("stand_ins"),
        redacted=manifest.list_of("redacted", str),
        overrules=Overrules(tuple(manifest.list_of("secret", str)), tuple(manifest.list_of("public", str))),
        pages=list(_pages(manifest.get("pages", list), file, folder)),
    )
    manifest.check_rest()
    if not recording.pages:
        raise manifest.mistake('"pages" is empty')
    return recording


def _converted(manifest: _Object, file: Path) -> _Object:
    """Return a manifest of format 1 as one of format 2. What that takes is read first, only to report its mistakes."""
    manifest.time("time")
    manifest.list_of("stand_ins", str)
    manifest.texts("environment")
    for key in "arguments", "settings", "environment":
        manifest.get(key, dict)
    manifest.get("stand_ins", list)
    return _Object(format_1.as_format_2(manifest.data), str(file))


def _keeping(manifest: _Object) -> Keeping:
    try:
        return Keeping(manifest.get("keeps", str, default=Keeping.ELEMENTS.value))
    except ValueError:
        raise manifest.mistake('"keeps" must be elements, thin or whole') from None


def _pages(entries: list[Any], file: Path, folder: Path) -> Iterator[RecordedPage]:
    pages: dict[str, RecordedPage] = {}
    for number, data in enumerate(entries, 1):
        name = _Object(data, f"{file}, page {number}").file_name("name")
        entry = _Object(data, f'{file}, page "{name}"')
        parent = entry.get("parent", str, NoneType)
        if name in pages:
            raise entry.mistake("an earlier page has the same name")
        if parent is not None and parent not in pages:
            raise entry.mistake(f'its parent "{parent}" is no page before it')
        page = RecordedPage(
            name=entry.get("name", str),
            callback=entry.get("callback", str),
            request=entry.get("request", str),
            parent=pages.get(parent),
            response=_response(folder, name) if pages else None,
            expected=Yielded(entry.list_of("items", dict), entry.list_of("requests", str)),
            place=entry.get("place", int, default=None),
            repeat=entry.get("repeat", int, default=0),
            time=entry.time("time") if "time" in data else None,
            is_checked=entry.get("checked", bool, default=True),
            is_added=entry.get("added", bool, default=False),
        )
        entry.check_rest()
        pages[name] = page
        yield page


def _response(folder: Path, name: str) -> RecordedResponse:
    file = path_to_read(folder, f"{PAGES}/{name}{RESPONSE_SUFFIX}")
    description = _Object(_read_json(file), str(file))
    kind = description.get("type", str)
    kind = format_1.KINDS.get(kind, kind)
    if kind not in KINDS:
        raise description.mistake(f'"type" must be one of {", ".join(KINDS)}')
    headers = _Object(description.get("headers", dict, default={}), f'{file}, "headers"')
    head = Head(
        status=description.get("status", int),
        headers=[(header, value) for header in headers.data for value in headers.list_of(header, str)],
        kind=kind,
        encoding=description.get("encoding", str, default=None),
        final_url=description.get("url", str, default=None),
        flags=description.list_of("flags", str),
    )
    body = _body(path_to_read(folder, f"{PAGES}/{description.file_name('file')}"), description)
    response = RecordedResponse(head, body, description.get("meta", dict, default={}))
    description.check_rest()
    _check_usable(response, description)
    return response


def _check_usable(response: RecordedResponse, description: _Object) -> None:
    encoding = response.head.encoding or "utf-8"
    try:
        "".encode(encoding)
    except LookupError:
        raise description.mistake(f'there is no encoding "{encoding}"') from None
    try:
        if response.body.thin is not None:
            open_thin_page("", "", encoding, response.body.thin)
    except (KeyError, TypeError, ValueError, AttributeError):
        raise description.mistake('"thin" is damaged; take the file from git, or record again') from None


def _body(file: Path, description: _Object) -> Body:
    if description.get("binary", bool, default=False):
        return Body(_read_bytes(file).decode("latin-1"), is_binary=True)
    text = _read_text(file, may_show_a_conflict=description.get("shows_a_conflict", bool, default=False))
    text = text.replace("\r\n", "\n").replace("\n", description.get("line_end", str, default="\n"))
    text = text.replace(description.get("carriage_return", str, default="\r"), "\r")
    emptied = description.list_of("emptied", str) if "emptied" in description.data else None
    return Body(text, thin=description.get("thin", dict, default=None), emptied=emptied)


def _read_json(file: Path) -> Any:
    try:
        return json.loads(_read_text(file).removeprefix("\ufeff"))
    except json.JSONDecodeError as error:
        raise ConfigError(f"{file}, line {error.lineno}, column {error.colno}: {error.msg}") from None


def _read_text(file: Path, may_show_a_conflict: bool = False) -> str:
    content = _read_bytes(file)
    try:
        text = content.decode()
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{file}, line {line}: this isn't UTF-8; save the file in that encoding") from None
    if not may_show_a_conflict and (conflict := CONFLICT.search(text)):
        line = text.count("\n", 0, conflict.start()) + 1
        raise ConfigError(f"{file}, line {line}: a merge conflict; take either side, and run pytest --bcache-update")
    return text


def _read_bytes(file: Path) -> bytes:
    try:
        return file.read_bytes()
    except OSError as error:
        raise ConfigError(f"{file} can't be read: {error.strerror}") from None
