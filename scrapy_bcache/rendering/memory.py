"""What a crawl learns about its callbacks, kept in the policy for the next one."""

import logging
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

from scrapy import Request

from ..errors import StoreError
from ..waiting import result_of

if TYPE_CHECKING:
    from ..policy import Policy

logger = logging.getLogger(__name__)


class Memory:
    """Reads and writes a policy's remembered values, in order and off the reactor's thread.

    A failure of the storage only means that something is learnt again.
    """

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "bcache-rendering")
        self._last_write: Future[None] | None = None

    async def recall(self, policy: "Policy", name: str) -> Any:
        try:
            return await result_of(self._thread.submit(policy.recall, name))
        except StoreError as error:
            logger.warning("What earlier crawls learnt about rendering can't be read: %s", error)
            return None

    def remember(self, policy: "Policy", name: str, value: Any) -> None:
        self._last_write = self._thread.submit(_write, policy, name, value)

    async def flush(self) -> None:
        """Wait until all that was remembered has been written."""
        if self._last_write:
            await result_of(self._last_write)


def callback_name(request: Request) -> str:
    """Return the name of the method that gets a request's response. Each rule of a CrawlSpider has its own."""
    callback = getattr(request.callback, "func", request.callback)  # a partial has no name
    name = getattr(callback, "__name__", "parse")
    return f"rule {request.meta['rule']}" if name == "_callback" and "rule" in request.meta else name


def _write(policy: "Policy", name: str, value: Any) -> None:
    try:
        policy.remember(name, value)
    except StoreError as error:
        logger.warning("What this crawl learnt about rendering can't be stored: %s", error)
