"""`BeautifulCache` and `Compact`."""

from collections.abc import Mapping
from functools import cache
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..tracking import ids
from ..tracking.html.tag import TrackedTag
from .engine import ENGINES, Engine, bc_engine_factory
from .opened import open_page

if TYPE_CHECKING:
    from ..compaction.compact import Compaction

_default_engine = cache(bc_engine_factory)


class BeautifulCache(TrackedTag):
    """A page from a policy, or from a browser on a miss, with the searches of a `BeautifulSoup` object."""

    __slots__ = ("status", "url")

    status: int
    url: str

    def __init__(
        self,
        url: str,
        policy: str | PathLike[str],
        engine: Engine | None = None,
        *,
        render: bool | None = None,
    ) -> None:
        engine = engine or _default_engine()
        opened = open_page(engine, engine.policy(policy), url, engine.render if render is None else render)
        super().__init__(opened.page, ids.DOCUMENT)
        object.__setattr__(self, "status", opened.entry.head.status)
        object.__setattr__(self, "url", opened.page.document.url)


def Compact(
    policy: str | PathLike[str],
    settings: Mapping[str, Any] | None = None,
    engine: Engine | None = None,
    *,
    dry_run: bool = False,
) -> "Compaction":
    """Compact the policy in this folder. `settings` beat those in its settings.yaml."""
    from ..policy import Policy

    folder = Path(policy).expanduser().resolve()
    for other in list(ENGINES):
        other.flush()
    engine = engine or next((other for other in ENGINES if other.shares(folder)), None)
    urls = {"database_url": engine.database_url, "data_url": engine.data_url} if engine else {}
    with Policy(folder, **urls) as opened:
        return opened.compact(settings, dry_run=dry_run)
