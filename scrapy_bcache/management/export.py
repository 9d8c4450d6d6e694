"""Write the whole pages to a WARC file.

An archive is made to be passed on, so it gets no request, only known headers, and by default no user's own pages.
"""

import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from datetime import datetime, timezone
from http.client import responses
from io import BytesIO
from pathlib import Path
from string import punctuation
from typing import IO
from urllib.parse import quote

from ..errors import ConfigError
from ..model.fields import Field, drop_userinfo, replace_fields
from ..model.http import is_anybodys
from ..model.secrets import REDACTED, Naming, one_line, redact, redact_bytes, seems_secret
from ..store import index
from ..store.entry import Entry, load
from ..store.store import Store
from .matching import matching
from .pages import has_good_copy_beside_it

# Any other header might hold a session or a key. The length is written anew.
HEADERS = re.compile(
    r"(?i)content-(type|encoding|language|disposition)|location|refresh|link|date|last-modified|etag|expires"
    r"|cache-control|vary|server|access-control-allow-origin|x-robots-tag"
)


@dataclass
class Export:
    """How many pages an export wrote, and how many it left out for each reason."""

    policy: str
    exported: int = 0
    trimmed: int = 0
    partial: int = 0  # a part of a file, with status 206
    not_get: int = 0  # an archive would replay it for a GET
    private: int = 0  # one user's
    suspect: int = 0  # an archive would replay it in the place of the good copy, as it is newer

    @property
    def pages_seen(self) -> int:
        return self.exported + self.trimmed + self.partial + self.not_get + self.private + self.suspect


def export(store: Store, path: Path, pattern: str | None, private: bool, ignored_params: Collection[str]) -> Export:
    """Write an archive. It gets its name only at the end, so that a failure leaves an earlier one as it was."""
    if not path.name.endswith((".warc.gz", ".warc")):
        raise ConfigError(f"{path} is no name for an archive; end it with .warc.gz or .warc")
    entries = (load(store, page) for page in index.with_traces(store, matching(store, pattern)))
    result = Export(store.location.name)
    draft = path.with_name(f"{path.name}.part")
    try:
        with draft.open("wb") as file:
            archive = _Archive(file, path.name, ignored_params, store.key)
            _add_entries(store, archive, filter(None, entries), private, result)
        if pattern is not None and result.pages_seen == 0:
            raise ConfigError("no page matches the pattern; write * for any text")
        draft.replace(path)
    except OSError as error:
        raise ConfigError(f"{path} can't be written: {error.strerror}") from None
    finally:
        if draft.is_file():
            draft.unlink()
    return result


def _add_entries(
    store: Store, archive: "_Archive", entries: Iterable[Entry], with_private: bool, result: Export
) -> None:
    for entry in entries:
        is_private = not is_anybodys(entry.description)
        if entry.is_trimmed:
            result.trimmed += 1
        elif entry.head.status == 206:
            result.partial += 1
        elif entry.head.method != "GET":
            result.not_get += 1
        elif is_private and not with_private:
            result.private += 1
        elif has_good_copy_beside_it(store, entry):
            result.suspect += 1
        else:
            archive.add(entry)
            result.exported += 1


class _Archive:
    """A WARC file that is being written."""

    def __init__(
        self, file: IO[bytes], name: str, ignored_params: Collection[str], salted_hash: Callable[[bytes], bytes]
    ) -> None:
        try:
            from warcio import WARCWriter
        except ImportError:
            raise ConfigError("export needs the warc extra: install scrapy-bcache[warc]") from None

        self._ignored_params = ignored_params
        self._salted_hash = salted_hash
        self._writer = WARCWriter(file, gzip=name.endswith(".gz"))
        self._writer.write_record(self._writer.create_warcinfo_record(one_line(name), {"software": "scrapy-bcache"}))

    def add(self, entry: Entry) -> None:
        from warcio import StatusAndHeaders

        head = entry.head
        body = redact_bytes(entry.body, self._ignored_params)
        headers = [(name, self._cleaned(value)) for name, value in head.headers if HEADERS.fullmatch(name)]
        headers.append(("Content-Length", str(len(body))))
        status_line = f"{head.status} {responses.get(head.status, '')}"
        fetched = datetime.fromtimestamp(entry.fetched, timezone.utc)
        record = self._writer.create_warc_record(
            self._cleaned(head.final_url or entry.url),
            "response",
            payload=BytesIO(body),
            length=len(body),
            warc_headers_dict={"WARC-Date": f"{fetched:%Y-%m-%dT%H:%M:%SZ}"},
            http_headers=StatusAndHeaders(status_line, headers, "HTTP/1.1"),
        )
        self._writer.write_record(record)

    def _cleaned(self, text: str) -> str:
        """Return a URL or a header's value as one line of ASCII, without credentials."""
        text = redact(text, self._ignored_params)
        text = drop_userinfo(text)
        text = quote(text, safe=punctuation + " ", encoding="latin-1", errors="replace")
        return replace_fields(text, self._masked)

    def _masked(self, parameter: Field) -> str | None:
        """Put a salted hash in a secret's place, so that different URLs stay different and redirects find theirs."""
        if parameter.value == REDACTED or not seems_secret(parameter.name, parameter.value, enough=Naming.DOUBTFUL):
            return None
        return f"masked-{self._salted_hash(parameter.value.encode())[:6].hex()}"
