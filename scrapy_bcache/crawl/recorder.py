"""Send what is done with one copy of a page to its policy."""

import logging
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ..errors import TrimmedPageMiss
from ..pages import use_of
from ..store.saving import Save
from ..tracking.page import Page
from ..tracking.trace import Trace, WholeReason
from ..transaction import Transaction
from .cache import Cache, Found

if TYPE_CHECKING:
    from .session import Session

logger = logging.getLogger("scrapy_bcache")

HANDED_ON = "a response or selector handed on"


class Recorder:
    """It outlives the callback for as long as a selector does, and holds no reference to the page."""

    def __init__(self, session: "Session", cache: Cache, found: Found) -> None:
        self._session, self._cache, self._found = session, cache, found
        self._transaction = Transaction()
        self.rejected = False
        # Salted, as it covers the spider's arguments, which may be credentials.
        self.author = cache.salted(session.author)

    def save(self, traces: Sequence[tuple[Transaction | None, Trace]], **flags: Any) -> None:
        if self.rejected:
            return
        session, found = self._session, self._found
        uses = [(t or self._transaction, use_of(trace, session.run.spider, self.author)) for t, trace in traces]
        self._cache.save(Save(found.entry, found.body, found.screenshot, uses=uses, **flags))

    def reject(self) -> None:
        if not self.rejected and not self._session.options.offline:
            self.save([], rejected=True)
            self.rejected = True
            self._session.count("discarded")

    def follow(self, page: Page) -> None:
        """Go on recording after the callback has ended."""
        page.on_activity, page.on_miss = self._late_activity, self._late_miss

    def _late_activity(self, page: Page) -> None:
        if not (page.is_trimmed or page.read_whole or self._session.is_converting or in_signal_handler()):
            # A miss in some other callback couldn't be rolled back.
            page.use_whole(HANDED_ON)
        self._session.read_late[page] = self

    def _late_miss(self, miss: TrimmedPageMiss) -> None:
        self.save([], wanted=True)
        self._session.count("rollback_failed")
        logger.error("After its callback had ended, %s. The next crawl will fetch the page again.", miss)


def handed_on_by(callback: Any) -> WholeReason:
    code = getattr(callback, "__code__", None)
    return WholeReason(HANDED_ON, code.co_filename, code.co_firstlineno) if code else WholeReason(HANDED_ON)


def in_signal_handler() -> bool:
    frame: Any = sys._getframe(1)
    while frame is not None and not frame.f_globals.get("__name__", "").startswith("pydispatch"):
        frame = frame.f_back
    return frame is not None
