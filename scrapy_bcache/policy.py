"""The one door to stored pages, for crawls, scripts, commands and users alike.

Commands must start quickly, so the methods that few of them need import their modules when they are called.
"""

from collections.abc import Collection, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .compaction.compact import Compaction, Progress, compact, make_room
from .compaction.settings import PolicySettings, check_settings, load_settings
from .entry import Entry as Entry
from .entry import load, without_userinfo
from .errors import ConfigError
from .saving import Save as Save
from .saving import save_all
from .store import edits, index
from .store.database import open_database
from .store.files import open_files
from .store.location import Location
from .store.migration import open_store
from .store.models import Head as Head
from .store.packing import DAMAGE
from .tracking.trace import Callback as Callback

if TYPE_CHECKING:
    from .importing import Import
    from .insight.listing import PageInfo, Read, StoredPage
    from .insight.stats import Stats
    from .monitoring.health import BrokenSelector
    from .monitoring.history import ItemChange, PageChange, PastCrawl
    from .store.checking import Check


class Policy:
    """A set of stored pages that share a budget.

    It is opened by its folder; with a shared database, the folder's name is the policy's. Several threads may use
    it at once. If its database or files fail, its methods raise StoreError.
    """

    def __init__(
        self, folder: str | PathLike[str], *, database_url: str | None = None, data_url: str | None = None
    ) -> None:
        self.store = open_store(_location(folder, database_url, data_url))

    @classmethod
    def create(
        cls, folder: str | PathLike[str], *, database_url: str | None = None, data_url: str | None = None
    ) -> "Policy":
        """Open a policy, making it first if there is none."""
        return cls.at(_location(folder, database_url, data_url), create=True)

    @classmethod
    def at(cls, location: Location, create: bool = False) -> "Policy":
        """Open the policy at a location. With `create`, make it first if there is none."""
        policy = cls.__new__(cls)
        policy.store = open_store(location, create)
        return policy

    @staticmethod
    def check_urls(location: Location) -> None:
        """Raise ConfigError if a location's URLs are malformed or lack their drivers. Nothing connects."""
        open_database(location)
        open_files(location)

    @property
    def name(self) -> str:
        return self.store.location.name

    @property
    def is_remote(self) -> bool:
        """Whether its methods wait for the network, so that a crawl must call them from a thread."""
        return self.store.is_remote

    def exists(self) -> bool:
        """Return False if the policy's folder has been deleted since it was opened."""
        return self.store.database.exists()

    def now(self) -> float:
        """Return the time by a clock that all the policy's users share."""
        return self.store.now()

    def version(self) -> int | None:
        """Return a number that changes with every write to the policy, or None if it is on a server."""
        with self.store.failures():
            return self.store.database.version()

    def key(self, identity: bytes) -> bytes:
        """Hash an identity, which may hold credentials, with the policy's salt."""
        return self.store.key(identity)

    def look_up(self, *keys: bytes) -> Entry | None:
        """Return the entry of the first of up to four keys that has a sound one."""
        store = self.store
        with store.failures():
            for stored, blob in index.find(store, keys):
                if entry := load(store, stored, blob):
                    return entry
        return None

    def heads_at(self, url: str, limit: int = 8) -> list[Head]:
        """Return the heads of the entries at a URL, newest first."""
        heads = []
        with self.store.failures():
            for packed in index.heads_at(self.store, without_userinfo(url), limit):
                with suppress(*DAMAGE):
                    heads.append(Head.decode(packed))
        return heads

    def entries(self, pattern: str | None = None) -> Iterator[Entry]:
        """Yield every sound entry, or those at a URL in which `*` stands for any text. Looking records no read."""
        from .insight.matching import matching

        pages = index.with_traces(self.store, matching(self.store, pattern))
        return (entry for page in pages if (entry := load(self.store, page)))

    def save(self, saves: Sequence[Save]) -> int:
        """Store entries and their traces. Return the bytes that all pages then count against the budget."""
        return save_all(self.store, saves)

    def restamp(self, restamps: Sequence[edits.Restamp]) -> None:
        """Note that stored traces have been made again. This is all that a replay writes."""
        edits.restamp(self.store, restamps)

    def forget(self, keys: Collection[bytes]) -> None:
        """Delete the entries with these keys. Their history stays."""
        edits.delete(self.store, keys)

    def recall(self, name: str) -> Any:
        """Return what `remember` was last given under this name, or None."""
        return index.recall(self.store, name)

    def remember(self, name: str, value: Any) -> None:
        """Keep a small JSON value with the policy."""
        index.remember(self.store, name, value)

    def make_room(self, settings: PolicySettings, since: float, in_use: Container[bytes]) -> Compaction:
        """Compact during a crawl that began at the time `since`, sparing the pages that it may yet reach."""
        return make_room(self.store, settings, int(since * 1e6), in_use)

    def fit_budget(self, settings: PolicySettings, in_use: Container[bytes]) -> Compaction:
        """Compact at the end of a crawl, with settings that are already loaded."""
        return compact(self.store, settings, in_flight=in_use)

    def compact(
        self,
        settings: Mapping[str, Any] | None = None,
        *,
        dry_run: bool = False,
        progress: Progress | None = None,
    ) -> Compaction:
        """Trim and evict pages. `settings` (max_bytes, strategy, priority) beat those in settings.yaml."""
        chosen = load_settings(self.store.location.folder, check_settings(settings or {}))
        return compact(self.store, chosen, dry_run=dry_run, progress=progress)

    def stats(self) -> "Stats":
        """Return the number of pages, their sizes, and the reasons for those that stay whole."""
        from .insight.stats import stats

        return stats(self.store)

    def pages(self, pattern: str | None = None) -> "Iterator[PageInfo]":
        """Describe every page, or those at a URL, in which `*` stands for any text."""
        from .insight import listing, matching

        return listing.describe_pages(self.store, matching.matching(self.store, pattern))

    def show(self, url: str, *, entry: int | None = None) -> "StoredPage":
        """Return what is stored for a URL. Looking records no read."""
        from .insight import listing

        return listing.stored_page(self.store, url, entry)

    def reads(self, url: str, *, entry: int | None = None) -> "list[Read]":
        """Return the records of a URL's entries, oldest first."""
        from .insight import listing

        return listing.reads(self.store, url, entry)

    def history(self) -> "list[PastCrawl]":
        """Return the last crawls that asked the server about pages, oldest first."""
        from .monitoring.history import history

        return history(self.store)

    def changes(self, crawl: int | None = None) -> "Iterator[PageChange]":
        """Yield the changed, gone and new pages of the last crawl, or of the one with this number."""
        from .monitoring.history import page_changes

        return page_changes(self.store, crawl)

    def item_changes(self, crawl: int | None = None) -> "Iterator[ItemChange]":
        """Like `changes`, for the items of a crawl that had BCACHE_ITEM_KEY."""
        from .monitoring.history import item_changes

        return item_changes(self.store, crawl)

    def health(self) -> "list[BrokenSelector]":
        """Return the selectors that have broken, each with a suggestion if there is a good one."""
        from .monitoring.health import broken_selectors

        return broken_selectors(self)

    def delete(self, pattern: str) -> int:
        """Delete the pages that match, of which there must be one, and return their number."""
        from .insight import deleting

        if not isinstance(pattern, str):  # None must not mean everything
            raise ConfigError(f"delete takes a URL or a pattern, not {pattern!r}")
        return deleting.delete_pages(self.store, pattern)

    def forget_raw_reads(self, pattern: str | None = None) -> int:
        """Let pages that have other reads be trimmed to those, and return their number."""
        from .insight import deleting, matching

        found = self.store.entry_rows() if pattern is None else matching.at_least_one(self.store, pattern)
        return deleting.forget_raw_reads(self.store, found)

    def check(self, *, fix: bool = False) -> "Check":
        """Read back every page and recount what they cost. With `fix`, damaged pages become misses."""
        from .store.checking import check

        return check(self.store, fix)

    def import_httpcache(
        self,
        folder: str | PathLike[str],
        *,
        ignore_headers: Iterable[str] = (),
        ignore_params: Iterable[str] = (),
        progress: Progress | None = None,
    ) -> "Import":
        """Take in a Scrapy filesystem cache, given the project's BCACHE_IGNORE_HEADERS and BCACHE_IGNORE_PARAMS."""
        from .importing import import_httpcache, spider_folder

        return import_httpcache(self, spider_folder(folder, self.name), ignore_headers, ignore_params, progress)

    def report(self, file: str | PathLike[str]) -> Path:
        """Write a self-contained HTML report, and return its path."""
        from .insight.report import write_report

        path = Path(file).expanduser()
        write_report(self, path)
        return path

    def copy_to(
        self, folder: str | PathLike[str], *, database_url: str | None = None, data_url: str | None = None
    ) -> int:
        """Copy the policy, reads included, and return the number of pages copied."""
        from .store.copying import copy_policy

        return copy_policy(self.store, _location(folder, database_url, data_url))

    def close(self) -> None:
        self.store.close()

    def __enter__(self) -> "Policy":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _location(folder: str | PathLike[str], database_url: str | None, data_url: str | None) -> Location:
    return Location(Path(folder).expanduser().absolute(), database_url, data_url)
