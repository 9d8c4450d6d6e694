"""Give a page that the server was asked about its status: new, changed, unchanged or gone.

`Comparison.begin` decides before the callback runs, so that the spider can see the status. It errs towards `changed`,
which `conclude` takes back if what the callback has then read or yielded is the same as last time.
"""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urljoin, urlsplit

from ..model import embedded
from ..model.head import HTML
from ..model.http import GONE_CODES
from ..model.keys import TOKEN
from ..model.secrets import MASK, SECRET_NAME, mask
from ..store.cache import Cache
from ..store.entry import Entry
from ..tracking.document import Document
from ..tracking.ids import WHOLE_RECORD
from ..tracking.trace import Trace, WholeReason, merge
from .diff import Difference, Readings, json_differences, page_differences
from .output import DIGEST_BYTES, HAS_ITEMS, Output
from .storage import last_seen
from .storage.crawls import spider_id
from .storage.last_seen import CHANGED, EVERY_SPIDER, GONE, NEW, UNCHANGED, LastSeen

MAX_DIFFERENCES = 1000
NOT_STORED = Difference("what was read", "", "(no longer stored)", "(something else)")
# The parts of `LastSeen.digests`.
BODY, ANSWERS, OUTPUT = slice(DIGEST_BYTES), slice(DIGEST_BYTES, 2 * DIGEST_BYTES), slice(2 * DIGEST_BYTES, None)

_PATH_PARAMETERS = re.compile(r";[^/?#]*")
_SIGNATURE = re.compile(r"(?i)(.*[-_])?(sig|signature|hmac|token|hdnts)")
_BESIDE_A_SIGNATURE = re.compile(r"(?i)x-(amz|goog)-.*|.*expir.*|exp|policy|key-pair-id|.*accesskeyid|s[et]|ts|nonce")
_TOKEN = re.compile(TOKEN.pattern.decode())
_PATH_NUMBER_OR_DATE = re.compile(r"[\d.]+$|\d{4}-\d\d-\d\d|/|.*[a-z]{3}[-/][a-z]{3}")


@dataclass
class Comparison:
    """One page of one spider, from the server's answer until its callback has ended."""

    name: bytes  # the same however the page is reached
    spider: str
    new: Entry
    old: Entry | None
    is_refetch: bool = False  # the old copy would have been served to this spider, if it hadn't been trimmed
    seen: LastSeen | None = None
    status: str = UNCHANGED
    differences: list[Difference] = field(default_factory=list)
    is_unused: bool = False  # it differs, but only in parts that had no effect on what the callback yielded
    was_skipped: bool = False  # the spider was told that it is unchanged, and has left out its items
    _is_old_in_doubt: bool = False  # the old copy isn't the version that this spider saw last

    def load(self, cache: Cache) -> None:
        """Read how the spider last saw the page, and find the copy to compare with if it was reached another way."""
        everyones = last_seen.by_spider(cache.store, self.name)
        seen = self.seen = everyones.get(spider_id(self.spider)) or everyones.get(EVERY_SPIDER)
        if self.old is None or is_self_redirect(self.old):
            other = cache.look_up(seen.key) if seen else None
            self.old = other if other and seen and _is_copy_of(other, seen) else None
        if seen is not None:
            self._is_old_in_doubt = bool(seen.digests) and not (self.old and _is_copy_of(self.old, seen))
        elif everyones and self.old:  # only other spiders have checked it, and this one may have replayed it
            reads = [row.ts for row, trace in self.old.decoded if self._is_own(trace)]
            has_changed = any(other.status == CHANGED for other in everyones.values())
            self._is_old_in_doubt = has_changed and bool(reads) and max(reads) < self.old.fetched * 1e6
            self.old = self.old if reads or self.is_refetch else None

    def begin(self, document: Document | None) -> None:
        """Compare the page with its old copy. `document` is the new page, if it is HTML."""
        old, seen, is_in_doubt = self.old, self.seen, self._is_old_in_doubt
        was_gone = seen.status == GONE if seen and (is_in_doubt or not old) else old and old.head.status in GONE_CODES
        if self.new.head.status in GONE_CODES:
            self.status = UNCHANGED if was_gone else GONE
        elif was_gone or not (old or seen):
            self.status = NEW
        elif not (seen and is_in_doubt and _is_copy_of(self.new, seen)):
            found = self._differences(old, document) if old else iter(())
            self.differences = list(islice(found, MAX_DIFFERENCES)) or [NOT_STORED] * is_in_doubt
            if more := sum(1 for _ in found):
                self.differences.append(Difference(f"and {more} more", "", None, None))
            self.status = CHANGED if self.differences else UNCHANGED

    def conclude(self, readings: Readings | None, output: Output | None) -> bytes:
        """Settle the status by what the callback has read and yielded. Return the digests to remember the page by."""
        new, last = self.new, self.seen.digests if self.seen else b""
        yielded = output.digest if output else b""
        self.was_skipped = self.status == UNCHANGED and last[OUTPUT][:1] == HAS_ITEMS != yielded[:1]
        is_whole = readings.trace.whole is not None if readings else not new.head.header("location")
        read = new.checksum if is_whole else readings and readings.trace.summary(readings.document.value)
        answers = _digest([_outline(new), read])
        is_in_scripts = all("script:" in one.id or one is NOT_STORED for one in self.differences)
        is_same_outline = self.old is None or _outline(self.old) == _outline(new)
        if self.status == CHANGED and self._is_old_in_doubt and last[ANSWERS] == answers:
            self.status, self.differences = UNCHANGED, []
        elif self.status == CHANGED and yielded and last[OUTPUT] == yielded and is_same_outline:
            self.is_unused = is_whole or is_in_scripts
            self.status = UNCHANGED if self.is_unused else CHANGED
        return _digest([_outline(new), new.checksum]) + answers + (last[OUTPUT] if self.was_skipped else yielded)

    def has_same_envelope(self) -> bool:
        """Return whether both versions are JSON with the same outermost keys, as an API's answer with no data is."""
        texts = [text for one in (self.old, self.new) if one and one.head.kind != HTML for text in texts_of(one)]
        keys = [set(one) if isinstance(one, dict) else [] for text in texts for one in embedded.split(text)[0][:1]]
        return len(keys) == 2 and keys[0] == keys[1]

    def details(self) -> list[dict[str, Any]]:
        """Return the differences as the history keeps them, which is without tokens."""
        head = self.new.head
        is_personal = head.private or head.session is not None or head.method != "GET"
        return [asdict(_without_tokens(difference, is_personal)) for difference in self.differences]

    @cached_property
    def old_readings(self) -> Readings | None:
        """What was read of the old copy, if there is one and it is HTML."""
        page = self.old.page(self.old.url) if self.old else None
        fitting = (trace for trace in self._old_traces if page and trace.fits(page.document.versions))
        return Readings(merge(fitting), page.document) if page else None

    @cached_property
    def _old_traces(self) -> list[Trace]:
        """This spider's traces of the old copy. Without any, those of others count, or those that name no callback."""
        traces = self.old.traces if self.old else []
        return list(filter(self._is_own, traces)) or [trace for trace in traces if trace.callback] or traces

    def _is_own(self, trace: Trace) -> bool:
        return trace.callback is not None and trace.callback.spider == self.spider

    def _differences(self, old: Entry, document: Document | None) -> Iterator[Difference]:
        new = self.new
        for (name, before), after in zip(_outline(old).items(), _outline(new).values(), strict=True):
            if before != after:
                yield Difference(name, "", before, after)
        if (old.checksum, old.head.encoding) == (new.checksum, new.head.encoding):
            return
        if self.old_readings is not None and document is not None:
            for one in page_differences(self.old_readings, document):
                is_script = "script:" in one.id and one.old and one.new
                yield from _text_differences([one.old or ""], [one.new or ""], one) if is_script else [one]
        whole = next((trace.whole for trace in self._old_traces if trace.whole and _is_spiders(trace.whole)), None)
        is_comparable = self.old_readings and document and all(t.fits(document.versions) for t in self._old_traces)
        if (whole or not is_comparable) and not new.head.header("location"):
            sizes = (f"{entry.size} bytes, SHA-256 {entry.checksum.hex()[:12]}" for entry in (old, new))
            in_all = Difference(whole.cause if whole else "the body", WHOLE_RECORD, *sizes)
            is_markup = new.head.kind == HTML and not new.body.lstrip().startswith((b"[", b"{"))
            yield from _text_differences(texts_of(old), texts_of(new), in_all, is_part=is_markup)


def texts_of(entry: Entry, readings: Readings | None = None) -> list[str]:
    """Return the texts that may hold a page's JSON: the values that were read, or its scripts, or its body."""
    if readings is not None and not readings.trace.whole:
        reads = readings.trace.named.reads.items()
        return [readings.value(node, (view, "")) or "" for view, nodes in reads for node in nodes]
    if entry.size > embedded.MAX_LENGTH or entry.head.kind == "binary":
        return []
    text = entry.body.decode((not entry.is_trimmed and entry.head.encoding) or "utf-8", "replace").lstrip("\ufeff")
    scripts = embedded.SCRIPT.findall(text) if entry.head.kind == HTML else []
    return scripts or [text]


def _text_differences(
    old: list[str], new: list[str], in_all: Difference, is_part: bool = False
) -> Iterator[Difference]:
    """Yield the paths at which the JSON in some texts differs, and `in_all` unless that is all that can differ."""
    before, after = ([embedded.split(text) for text in texts] for texts in (old, new))
    documents = [[document for found, _ in side for document in found] for side in (before, after)]
    for pair in zip(*documents, strict=True) if len(documents[0]) == len(documents[1]) else ():
        for path, *values in json_differences(*pair):
            yield Difference(path, path if in_all.id == WHOLE_RECORD else in_all.id, *values)
    outlines = [[(len(found), rest) for found, rest in side] for side in (before, after)]
    if not documents[0] or outlines[0] != outlines[1] or is_part:
        yield in_all


def _is_spiders(reason: WholeReason) -> bool:
    """Return False if it was only `scrapy fetch`, the shell or the like that read a page whole."""
    return Path(reason.file).parts[-3:-1] != ("scrapy", "commands")


def _without_tokens(difference: Difference, is_personal: bool) -> Difference:
    """Mask a word that is named like a secret and looks like a token. On a personal page, either is enough."""
    is_named = SECRET_NAME.search(difference.query.rpartition(".")[2] if "$" in difference.query else difference.query)

    def hide(word: "re.Match[str]") -> str:
        return MASK if is_named or (is_personal and not _PATH_NUMBER_OR_DATE.match(word[0])) else word[0]

    def clean(value: str | None) -> str | None:
        if value and is_named and is_personal and re.fullmatch(r"\S{8,}", value):
            return MASK
        return value and _TOKEN.sub(hide, mask(value) if is_personal else without_url_tokens(value))

    is_made_here = difference.id == WHOLE_RECORD
    return difference if is_made_here else replace(difference, old=clean(difference.old), new=clean(difference.new))


def without_url_tokens(text: str) -> str:
    """Mask the parameters in a URL that are named like a secret and look like a token."""

    def hide(pair: "re.Match[str]") -> str:
        return pair[1] + MASK if SECRET_NAME.search(pair[1]) and _TOKEN.match(pair[2]) else pair[0]

    return re.sub(r"([?&;][\w.-]+=)([^&#\s]+)", hide, text)


def _is_copy_of(entry: Entry, seen: LastSeen) -> bool:
    """Return whether an entry is, byte for byte, the version of the page that was last seen."""
    return seen.digests[BODY] == _digest([_outline(entry), entry.checksum])


def is_unchecked(entry: Entry) -> bool:
    """Return whether this is a suspect that says nothing about its page, such as a captcha."""
    return entry.head.suspicion is not None and entry.head.suspicion.is_unchecked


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


def _outline(entry: Entry) -> dict[str, str | None]:
    """Return a page's status and where it leads, without a session's id or a signature."""
    location = _PATH_PARAMETERS.sub("", entry.head.header("location") or entry.head.final_url or "")
    address, _, query = location.partition("?")
    pairs = [(pair.partition("=")[0], pair) for pair in query.split("&")]
    if any(_SIGNATURE.fullmatch(name) for name, _ in pairs):
        kept = [pair for name, pair in pairs if not (_SIGNATURE.fullmatch(name) or _BESIDE_A_SIGNATURE.fullmatch(name))]
        location = f"{address}?{'&'.join(kept)}"
    return {"status": str(entry.head.status), "location": location or None}


def _digest(value: Any) -> bytes:
    return hashlib.blake2b(ascii(value).encode("ascii"), digest_size=DIGEST_BYTES).digest()
