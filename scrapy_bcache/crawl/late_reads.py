"""Go on recording a page after its request has ended, for as long as anybody holds on to it."""

from collections.abc import Callable, Sequence

from scrapy.utils.asyncio import call_later

from ..runtime.writer import Writer
from ..tracking.causes import HANDED_ON
from ..tracking.page import Page
from ..tracking.trace import Trace, Transaction

DELAY_SECONDS = 0.5

SaveTraces = Callable[[Sequence[tuple[Transaction | None, Trace]]], None]


class LateReads:
    """The pages that have been read since they were saved, as by a pipeline or by another request's callback."""

    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._pages: dict[Page, SaveTraces] = {}

    def note(self, page: Page, save: SaveTraces, is_in_other_callback: bool) -> None:
        """Note that a page has just been read. Its new traces are soon given to `save`."""
        is_closed = self._writer.is_closed
        if (is_in_other_callback or is_closed) and not (page.is_trimmed or page.read_whole):
            # An edit of that other code couldn't be met by fetching this page ahead.
            page.use_whole(HANDED_ON)

        is_save_planned = bool(self._pages)
        self._pages[page] = save
        if is_closed:
            self.save()
        elif not is_save_planned:
            call_later(DELAY_SECONDS, self.save)

    def save(self) -> None:
        """Save what has been read so far."""
        pages, self._pages = self._pages, {}
        for page, save in pages.items():
            save([(transaction, trace) for transaction, trace in page.drain() if trace])
