"""Give a page that the server was asked about its status: new, changed, unchanged or gone.

`begin` decides before the callback runs, so that the spider can see the status. It errs towards `changed`, which
`conclude` takes back if what the callback has then read or yielded is the same as last time.
"""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

from ...model import embedded
from ...model.head import HTML
from ...model.http import GONE_CODES
from ...store.cache import Cache
from ...store.entry import Entry
from ...tracking.document import Document
from ...tracking.ids import WHOLE_RECORD
from ...tracking.trace import Trace, WholeReason, merge
from .. import json_data
from ..output import Output, digest_has_items
from ..storage import last_seen
from ..storage.crawls import spider_id
from ..storage.last_seen import DIGEST_BYTES, EVERY_SPIDER, Digests, LastSeen
from ..words import Status
from . import urls
from .diff import Difference, Readings, page_differences
from .json_diff import TextDiff

MAX_DIFFERENCES = 1000
MICROSECONDS = 1e6
NOT_STORED = Difference("what was read", "", "(no longer stored)", "(something else)")


@dataclass
class PageComparison:
    """One page of one spider, from the server's answer until its callback has ended."""

    name: bytes  # the same however the page is reached
    spider: str
    new: Entry
    old: Entry | None
    is_refetch: bool = False  # the old copy would have been served to this spider, if it hadn't been trimmed

    seen: LastSeen | None = None
    status: Status = Status.UNCHANGED
    differences: list[Difference] = field(default_factory=list)
    is_unused: bool = False  # it differs, but only in parts that had no effect on what the callback yielded
    may_be_skipped: bool = False  # the spider is told that it is unchanged, and has code that looks at that
    was_skipped: bool = False  # so it seems: the page may be, and has stopped giving items
    # The old copy isn't the version that this spider saw last. It was evicted, or another spider has replaced it.
    _has_lost_old_version: bool = False

    # Before the callback

    def load(self, cache: Cache) -> None:
        """Read how the spider last saw the page, and find the copy to compare with if it was reached another way."""
        by_spider = last_seen.by_spider(cache.store, self.name)
        self.seen = by_spider.get(spider_id(self.spider)) or by_spider.get(EVERY_SPIDER)
        if self.old is None or urls.is_self_redirect(self.old):
            # After another login the page has another key, but its name still leads to the earlier entry.
            earlier = cache.look_up(self.seen.key) if self.seen else None
            self.old = earlier if self._was_seen_last(earlier) else None

        if self.seen is not None:
            has_digests = bool(self.seen.digests.body)
            self._has_lost_old_version = has_digests and not self._was_seen_last(self.old)
        elif by_spider and self.old is not None:
            has_changed = any(other.status is Status.CHANGED for other in by_spider.values())
            self._adopt_copy_of_others(self.old, has_changed)

    def _adopt_copy_of_others(self, old: Entry, has_changed: bool) -> None:
        """Only other spiders have checked the page. To this one it is new, unless it has replayed their copy."""
        read_times = [row.ts / MICROSECONDS for row, trace in old.decoded if self._is_own(trace)]
        if read_times:
            self._has_lost_old_version = has_changed and max(read_times) < old.fetched
        elif not self.is_refetch:
            self.old = None

    def _was_seen_last(self, entry: Entry | None) -> bool:
        """Return whether an entry is, byte for byte, the version of the page that the spider last saw."""
        return entry is not None and self.seen is not None and self.seen.digests.body == _body_digest(entry)

    def begin(self, document: Document | None) -> None:
        """Compare the page with its old copy. `document` is the new page, if it is HTML."""
        was_gone = self._was_gone()
        if self.new.head.status in GONE_CODES:
            self.status = Status.UNCHANGED if was_gone else Status.GONE
        elif was_gone or (self.old is None and self.seen is None):
            self.status = Status.NEW
        elif self._has_lost_old_version and self._was_seen_last(self.new):
            self.status = Status.UNCHANGED
        else:
            self.differences = self._first_differences(document)
            self.status = Status.CHANGED if self.differences else Status.UNCHANGED

    def _was_gone(self) -> bool:
        if self.seen is not None and (self.old is None or self._has_lost_old_version):
            return self.seen.status is Status.GONE
        return self.old is not None and self.old.head.status in GONE_CODES

    def _first_differences(self, document: Document | None) -> list[Difference]:
        remaining = self._differences(self.old, document) if self.old else iter(())
        first = list(islice(remaining, MAX_DIFFERENCES))
        if more := sum(1 for _ in remaining):
            first.append(Difference(f"and {more} more", "", None, None))
        if not first and self._has_lost_old_version:
            return [NOT_STORED]
        return first

    def _differences(self, old: Entry, document: Document | None) -> Iterator[Difference]:
        old_outline = _outline(old)
        for name, value in _outline(self.new).items():
            if old_outline[name] != value:
                yield Difference(name, "", old_outline[name], value)
        if old.checksum == self.new.checksum and old.head.encoding == self.new.head.encoding:
            return

        are_reads_comparable = False
        if self.old_readings is not None and document is not None:
            are_reads_comparable = all(trace.fits(document.versions) for trace in self._old_traces)
            for difference in page_differences(self.old_readings, document):
                yield from _within_script(difference)

        whole_read = self._whole_read()
        is_redirect = bool(self.new.head.header("location"))  # Nobody reads its body, which repeats its target.
        if (whole_read or not are_reads_comparable) and not is_redirect:
            yield from self._body_differences(old, whole_read.cause if whole_read else "the body")

    def _body_differences(self, old: Entry, cause: str) -> Iterator[Difference]:
        """Yield the paths at which the body's JSON differs, and one more difference if anything else may."""
        texts = TextDiff(json_data.texts_of(old), json_data.texts_of(self.new))
        for found in texts.json_differences():
            yield Difference(found.path, found.path, found.old, found.new)
        # Of an HTML page the texts are only its scripts. But many servers call their JSON text/html.
        has_markup = self.new.head.kind == HTML and not self.new.body.lstrip().startswith((b"[", b"{"))
        if has_markup or not texts.is_all_in_json():
            yield Difference(cause, WHOLE_RECORD, _size_and_checksum(old), _size_and_checksum(self.new))

    def _whole_read(self) -> WholeReason | None:
        """Return how the spider read the old copy whole, if it did. A look with `scrapy fetch` isn't the spider's."""
        for trace in self._old_traces:
            if trace.whole and not _is_in_scrapys_commands(trace.whole.file):
                return trace.whole
        return None

    # After the callback

    def conclude(self, readings: Readings | None, output: Output | None) -> Digests:
        """Settle the status by what the callback has read and yielded. Return the digests to remember the page by."""
        last = self.seen.digests if self.seen else Digests()
        yielded = output.digest if output else b""
        # A spider may pass over a page that it is told hasn't changed. The page's items are then not gone.
        # But one that never looks at the status has lost them, as by an edit.
        has_stopped_yielding = digest_has_items(last.output) and not digest_has_items(yielded)
        self.was_skipped = self.may_be_skipped and has_stopped_yielding

        is_read_whole = readings.trace.whole is not None if readings else not self.new.head.header("location")
        answers = self._answers_digest(readings, is_read_whole)
        if self.status is Status.CHANGED:
            if self._has_lost_old_version and answers == last.answers:
                self.status = Status.UNCHANGED
                self.differences = []
            elif yielded and yielded == last.output and self._may_be_unused(is_read_whole):
                self.status = Status.UNCHANGED
                self.is_unused = True
        return Digests(_body_digest(self.new), answers, last.output if self.was_skipped else yielded)

    def _answers_digest(self, readings: Readings | None, is_read_whole: bool) -> bytes:
        read: object = None
        if is_read_whole:
            read = self.new.checksum
        elif readings is not None:
            read = readings.trace.summary(readings.document.value)
        return _digest([_outline(self.new), read])

    def _may_be_unused(self, is_read_whole: bool) -> bool:
        """Return whether the differences are all in what the spider takes in bulk, and picks from where we can't see.

        That is a body or a script. A value that it has selected by itself is a change, whatever it then yields.
        """
        if self.old is not None and _outline(self.old) != _outline(self.new):
            return False
        return is_read_whole or all(_is_in_script(found) or found is NOT_STORED for found in self.differences)

    def has_same_envelope(self) -> bool:
        """Return whether both versions are JSON with the same outermost keys, as an API's answer with no data is."""
        old_keys = _outermost_keys(self.old) if self.old else None
        return old_keys is not None and old_keys == _outermost_keys(self.new)

    # The old copy

    @cached_property
    def old_readings(self) -> Readings | None:
        """What was read of the old copy, if there is one and it is HTML."""
        page = self.old.page(self.old.url) if self.old else None
        if page is None:
            return None
        fitting = [trace for trace in self._old_traces if trace.fits(page.document.versions)]
        return Readings(merge(fitting), page.document)

    @cached_property
    def _old_traces(self) -> list[Trace]:
        """This spider's traces of the old copy. Without any, those of others count, or those that name no callback."""
        traces = self.old.traces if self.old else []
        own = [trace for trace in traces if self._is_own(trace)]
        of_any_spider = [trace for trace in traces if trace.callback]
        return own or of_any_spider or traces

    def _is_own(self, trace: Trace) -> bool:
        return trace.callback is not None and trace.callback.spider == self.spider


def _is_in_script(difference: Difference) -> bool:
    return "script:" in difference.id


def _within_script(difference: Difference) -> Iterator[Difference]:
    """Yield a difference, or if it is one of a script's text, the paths at which the JSON in that differs."""
    if not (_is_in_script(difference) and difference.old and difference.new):
        yield difference
        return
    texts = TextDiff([difference.old], [difference.new])
    for found in texts.json_differences():
        yield Difference(found.path, difference.id, found.old, found.new)
    if not texts.is_all_in_json():
        yield difference


def _outermost_keys(entry: Entry) -> set[str] | None:
    """Return the keys of a JSON answer, of which a list has none, or None if it isn't JSON."""
    if entry.head.kind == HTML:
        return None
    for text in json_data.texts_of(entry):
        for document in embedded.split(text).documents:
            return set(document) if isinstance(document, dict) else set()
    return None


def _is_in_scrapys_commands(file: str) -> bool:
    return Path(file).parent.parts[-2:] == ("scrapy", "commands")


def _size_and_checksum(entry: Entry) -> str:
    return f"{entry.size} bytes, SHA-256 {entry.checksum.hex()[:12]}"


def _outline(entry: Entry) -> dict[str, str | None]:
    """Return what counts of a response's head: its status, and where it leads."""
    location = urls.lasting_part(entry.head.header("location") or entry.head.final_url or "")
    return {"status": str(entry.head.status), "location": location or None}


def _body_digest(entry: Entry) -> bytes:
    return _digest([_outline(entry), entry.checksum])


def _digest(value: Any) -> bytes:
    """Hash a value's `ascii`. Policies keep these digests, so what goes into one must keep its form."""
    return hashlib.blake2b(ascii(value).encode("ascii"), digest_size=DIGEST_BYTES).digest()
