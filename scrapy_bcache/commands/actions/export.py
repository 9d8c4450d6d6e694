"""Write the whole pages to a WARC file.

An archive is made to be passed on, so it gets no request, only known headers, and by default no user's own pages.
"""

import argparse
import re
from collections import Counter
from collections.abc import Collection
from datetime import datetime, timezone
from http.client import responses
from io import BytesIO
from pathlib import Path
from string import punctuation
from typing import IO
from urllib.parse import quote

from humanfriendly.text import pluralize

from ...errors import ConfigError
from ...model.secrets import redact, redact_bytes
from ...policy import Policy
from ...runtime.options import Options
from ...store.entry import Entry
from ..printing import add_json_option, print_json, printable
from . import opened

EXPORTED = "exported"
LEFT_OUT = {
    "trimmed": "trimmed",
    "partial": "a part of a file, with status 206",
    "not_get": "the answer to a POST or the like, which an archive would replay for a GET",
    "private": "one user's; include them with --private",
}
# Any other header might hold a session or a key. The length is written anew.
HEADERS = re.compile(
    r"(?i)content-(type|encoding|language|disposition)|location|refresh|link|date|last-modified|etag|expires"
    r"|cache-control|vary|server|access-control-allow-origin|x-robots-tag"
)
USERINFO = re.compile(r"(?<=//)[^/?#\s]*@")
SECRET_PARAMETER = re.compile(
    r"(?i)([?&;#](?:key|sig|auth|sid|pass|pwd|jwt|[\w.-]*"
    r"(?:(?:api|access|auth)[_-]?key|(?<!page)(?<!page_)token|secret|passw(?:or)?d|signature|credential|sess(?:ion)?_?id)"
    r")=)(?!REDACTED\b)([^&#;>\s]+)"
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE.warc.gz", help="the archive to write")
    parser.add_argument("pattern", metavar="PATTERN", nargs="?", help="a URL, in which * stands for any text")
    parser.add_argument("--private", action="store_true", help="include pages that belong to a user or a session")
    add_json_option(parser)


def run(options: Options, args: argparse.Namespace) -> int:
    path = Path(args.file).expanduser()
    if not path.name.endswith((".warc.gz", ".warc")):
        raise ConfigError(f"{path} is no name for an archive; end it with .warc.gz or .warc")
    with opened(options, args.policy) as policy:
        counts = _export(policy, path, args, options.ignored_params)
        name = policy.name
    if args.json:
        print_json({"policy": name} | {field: counts[field] for field in (EXPORTED, *LEFT_OUT)})
        return 0
    print(f"{printable(name)}: {pluralize(counts[EXPORTED], 'page')} exported to {printable(str(path))}")
    for field, reason in LEFT_OUT.items():
        if counts[field]:
            print(f"  {counts[field]} left out: {reason}")
    return 0


def _export(policy: Policy, path: Path, args: argparse.Namespace, hidden: Collection[str]) -> Counter[str]:
    """Write the archive under another name first, so that a failure leaves an earlier one as it was."""
    draft = path.with_name(f"{path.name}.part")
    try:
        with draft.open("wb") as file:
            counts = _write(policy, file, path.name, args, hidden)
        if args.pattern is not None and not counts:
            raise ConfigError("no page matches the pattern; write * for any text")
        draft.replace(path)
    except OSError as error:
        raise ConfigError(f"{path} can't be written: {error.strerror}") from None
    finally:
        if draft.is_file():
            draft.unlink()
    return counts


def _write(
    policy: Policy, file: IO[bytes], name: str, args: argparse.Namespace, hidden: Collection[str]
) -> Counter[str]:
    try:
        from warcio import StatusAndHeaders, WARCWriter
    except ImportError:
        raise ConfigError("export needs the warc extra: install scrapy-bcache[warc]") from None

    writer = WARCWriter(file, gzip=name.endswith(".gz"))
    writer.write_record(writer.create_warcinfo_record(printable(name), {"software": "scrapy-bcache"}))
    counts: Counter[str] = Counter()
    for entry in policy.entries(args.pattern):
        fate = _fate(entry, args.private)
        counts[fate] += 1
        if fate != EXPORTED:
            continue
        head, body = entry.head, redact_bytes(entry.body, hidden)
        headers = [
            (key, _cleaned(policy, redact(value, hidden))) for key, value in head.headers if HEADERS.fullmatch(key)
        ]
        headers.append(("Content-Length", str(len(body))))
        record = writer.create_warc_record(
            _cleaned(policy, redact(head.final_url or entry.url, hidden)),
            "response",
            payload=BytesIO(body),
            length=len(body),
            warc_headers_dict={
                "WARC-Date": f"{datetime.fromtimestamp(entry.fetched, timezone.utc):%Y-%m-%dT%H:%M:%SZ}"
            },
            http_headers=StatusAndHeaders(f"{head.status} {responses.get(head.status, '')}", headers, "HTTP/1.1"),
        )
        writer.write_record(record)
    return counts


def _fate(entry: Entry, private: bool) -> str:
    if entry.is_trimmed:
        return "trimmed"
    if entry.head.status == 206:
        return "partial"
    if entry.head.method != "GET":
        return "not_get"
    is_private = entry.head.private
    return "private" if is_private and not private else EXPORTED


def _cleaned(policy: Policy, text: str) -> str:
    """Return a URL or a header's value as one line of ASCII, without credentials.

    A secret parameter becomes a salted hash, so that different URLs stay different and redirects still find theirs.
    """
    text = quote(USERINFO.sub("", text), safe=punctuation + " ", encoding="latin-1", errors="replace")
    return SECRET_PARAMETER.sub(lambda found: f"{found[1]}masked-{policy.key(found[2].encode())[:6].hex()}", text)
