"""The cache for plain scripts: `BeautifulCache` opens a page, and `Compact` compacts a policy.

An `engine` holds what a script's pages share: the open policies, the batch of writes, and the means of `fetching`.
Each of the `pages` that is opened saves what is read of it, and is fetched again if its trimmed copy can't answer.

The browser is imported only for a page that is rendered, so `render=False` works without that package.
"""

import sqlite3
from collections.abc import Mapping
from functools import cache
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..errors import ConfigError
from ..store.database import sqlite_url
from ..tracking import ids
from ..tracking.html.tag import TrackedTag
from .engine import ENGINES, Engine
from .pages import open_page

if TYPE_CHECKING:
    from ..browser import WebDriver
    from ..compaction.compact import Compaction


__all__ = ["BeautifulCache", "Compact", "bc_engine_factory"]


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
        if render is None:
            render = engine.render
        opened = open_page(engine, engine.policy(policy), url, render)
        super().__init__(opened.page, ids.DOCUMENT)
        # Plain assignments would go to the tag, as in Beautiful Soup.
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
    if engine is None:  # the script may keep this policy elsewhere, which only its engine knows
        engine = next((other for other in ENGINES if other.shares(folder)), None)
    urls = {"database_url": engine.database_url, "data_url": engine.data_url} if engine else {}
    with Policy(folder, **urls) as opened:
        return opened.compact(settings, dry_run=dry_run)


def bc_engine_factory(
    db: sqlite3.Connection | str | None = None,
    driver: "WebDriver | None" = None,
    lazy: bool = True,
    *,
    render: bool = True,
    data_url: str | None = None,
) -> Engine:
    """Make an engine of your own parts.

    `db` is a connection to an SQLite file or a database URL, and defaults to each policy's requests.db.
    `lazy=False` writes each page and read at once, and `render=False` fetches without a browser.
    """
    return Engine(_database_url(db), driver, lazy, render, data_url)


_default_engine = cache(bc_engine_factory)


def _database_url(db: Any) -> str | None:
    if db is None or isinstance(db, str):
        return db
    if not isinstance(db, sqlite3.Connection):
        raise ConfigError(f"db must be an sqlite3 connection or a database URL, not a {type(db).__name__}")
    # Only the file is taken, so that reads can still be saved at exit when the connection has been closed.
    _number, _name, path = db.execute("PRAGMA database_list").fetchone()
    if not path:
        raise ConfigError("db is an in-memory database, which would lose track of the files; use POLICY/requests.db")
    return sqlite_url(Path(path))
