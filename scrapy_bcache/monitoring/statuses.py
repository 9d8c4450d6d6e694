"""Give a page that the server was asked about its status: new, changed, unchanged or gone."""

import hashlib
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urljoin, urlsplit

from ..entry import GONE_CODES, Entry
from ..store.history.sightings import CHANGED, GONE, NEW, UNCHANGED, Sighting
from ..tracking.document import Document
from ..tracking.ids import WHOLE_RECORD
from ..tracking.trace import WholeReason, merge
from .comparing import Difference, page_differences
from .json_paths import json_differences
from .readings import Readings

MAX_DIFFERENCES = 1000
DIGEST_BYTES = 5
EVICTED = Difference("what was read", "", "(no longer stored)", "(something else)")

_PATH_PARAMETERS = re.compile(r";[^/?#]*")


@dataclass
class Checkup:
    """One page, from the server's answer until its callback has ended.

    If the page's old copy has been evicted, `status` stays a cautious `changed` until `conclude` knows better.
    """

    name: bytes  # the same however the page is reached
    new: Entry
    sighting: Sighting | None
    status: str = UNCHANGED
    differences: list[Difference] = field(default_factory=list)
    old: Entry | None = None

    @cached_property
    def old_readings(self) -> Readings | None:
        """What every spider has read of the old copy, if there is one and it is HTML."""
        page = self.old.page(self.old.url) if self.old else None
        if self.old is None or page is None:
            return None
        return Readings(merge(trace for trace in self.old.traces if trace.fits(page.document.versions)), page.document)


def check_up(
    name: bytes, old: Entry | None, new: Entry, document: Document | None, sighting: Sighting | None
) -> Checkup:
    """Compare a page with its old copy. `document` is the new page, if it is HTML."""
    found = Checkup(name, new, sighting, old=old)
    was_gone = old.head.status in GONE_CODES if old else sighting is not None and sighting.status == GONE
    if new.head.status in GONE_CODES:
        found.status = UNCHANGED if was_gone else GONE
    elif was_gone or not (old or sighting):
        found.status = NEW
    else:
        if old is not None:
            found.differences = _at_most(_differences(old, found, document))
        elif sighting is not None and sighting.digests and not is_copy_of(new, sighting):
            found.differences = [EVICTED]
        found.status = CHANGED if found.differences else UNCHANGED
    return found


def conclude(found: Checkup, readings: Readings | None) -> bytes:
    """Settle a status by what the callback has read, and return the digests by which to remember the page."""
    new, sighting = found.new, found.sighting
    was_read_whole = readings.trace.whole is not None if readings else not new.head.header("location")
    answers = _digest([_outline(new), new.checksum if was_read_whole else readings and readings.in_short()])
    # The copy under this key may be older than one that the crawl has since reached another way.
    is_in_doubt = found.old is None or (sighting is not None and sighting.key != found.old.key)
    if found.status == CHANGED and is_in_doubt and sighting and sighting.digests[DIGEST_BYTES:] == answers:
        found.status, found.differences = UNCHANGED, []
    return _digest([_outline(new), new.checksum]) + answers


def is_copy_of(entry: Entry, sighting: Sighting) -> bool:
    """Return whether an entry is, byte for byte, the version of the page that was last seen."""
    return sighting.digests[:DIGEST_BYTES] == _digest([_outline(entry), entry.checksum])


def is_self_redirect(entry: Entry) -> bool:
    """Return whether this only redirects to its own URL with something added, such as a session's id."""
    location = entry.head.header("location")
    return entry.head.status // 100 == 3 and location is not None and extends(urljoin(entry.url, location), entry.url)


def extends(longer: str, url: str) -> bool:
    """Return whether a URL is another with at most some parameters added."""
    has_its_query = set(parse_qsl(urlsplit(url).query)) <= set(parse_qsl(urlsplit(longer).query))
    return has_its_query and bare(longer) in (bare(url), url.partition("?")[0]) and (";" not in url or url in longer)


def bare(url: str) -> str:
    """Return a URL without its parameters, in the path or the query."""
    return _PATH_PARAMETERS.sub("", re.split("[?#]", url, maxsplit=1)[0])


def _differences(old: Entry, found: Checkup, document: Document | None) -> Iterator[Difference]:
    new = found.new
    for (name, before), after in zip(_outline(old).items(), _outline(new).values(), strict=True):
        if before != after:
            yield Difference(name, "", before, after)
    if (old.checksum, old.head.encoding) == (new.checksum, new.head.encoding):
        return
    readings = found.old_readings
    if readings is not None and document is not None:
        yield from page_differences(readings, document)
    whole = _read_whole_by_a_spider(old)
    is_comparable = readings and document and all(trace.fits(document.versions) for trace in old.traces)
    if (whole or not is_comparable) and not new.head.header("location"):
        yield from _body_differences(old, new, whole.cause if whole else "the body")


def _read_whole_by_a_spider(entry: Entry) -> WholeReason | None:
    """Return why a page was read whole, unless that was only by `scrapy fetch`, the shell or the like."""
    # Traces from storage format 1 name no callback, and count until a spider has made its own.
    traces = [trace for trace in entry.traces if trace.callback] or entry.traces
    reasons = (trace.whole for trace in traces if trace.whole)
    return next((reason for reason in reasons if Path(reason.file).parts[-3:-1] != ("scrapy", "commands")), None)


def _body_differences(old: Entry, new: Entry, cause: str) -> list[Difference]:
    try:
        before, after = (
            json.loads(entry.body.decode(entry.head.encoding or "utf-8").lstrip("\ufeff")) for entry in (old, new)
        )
        return [Difference(path, path, *values) for path, *values in json_differences(before, after)]
    except (ValueError, LookupError, RecursionError):  # It isn't JSON, whatever its type says.
        sizes = (f"{entry.size} bytes, SHA-256 {entry.checksum.hex()[:12]}" for entry in (old, new))
        return [Difference(cause, WHOLE_RECORD, *sizes)]


def _at_most(differences: Iterator[Difference]) -> list[Difference]:
    first = list(islice(differences, MAX_DIFFERENCES))
    more = sum(1 for _ in differences)
    return [*first, Difference(f"and {more} more", "", None, None)] if more else first


def _outline(entry: Entry) -> dict[str, str | None]:
    location = entry.head.header("location") or entry.head.final_url
    return {"status": str(entry.head.status), "location": location and _PATH_PARAMETERS.sub("", location)}


def _digest(value: Any) -> bytes:
    return hashlib.blake2b(ascii(value).encode("ascii"), digest_size=DIGEST_BYTES).digest()
