"""A policy from Python: what the commands do, as methods.

Compaction starts through this module, so every other method imports what it needs when it is called.
"""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .compaction.compact import Compaction, Progress, compact
from .compaction.settings import check_settings, load_settings
from .entry import Callback as Callback
from .entry import Entry as Entry
from .entry import Save as Save
from .errors import ConfigError
from .pages import save_pages, without_userinfo
from .store import evicting
from .store.location import Location
from .store.models import Head as Head
from .store.schema import deliveries, entries
from .store.store import Store

if TYPE_CHECKING:
    from .crawl.importing import Import
    from .insight.listing import PageChange, PageInfo, Read, StoredPage
    from .insight.stats import Stats
    from .store.checking import Check


class Policy:
    """An existing policy, by its folder. With a shared database, the folder's name is the policy's."""

    def __init__(
        self, folder: str | PathLike[str], *, database_url: str | None = None, data_url: str | None = None
    ) -> None:
        self.store = Store(_location(folder, database_url, data_url))

    @classmethod
    def create(
        cls, folder: str | PathLike[str], *, database_url: str | None = None, data_url: str | None = None
    ) -> "Policy":
        """Open a policy, making it first if there is none."""
        Store(_location(folder, database_url, data_url), create=True).close()
        return cls(folder, database_url=database_url, data_url=data_url)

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

    def key(self, identity: bytes) -> bytes:
        """Hash an identity, which may hold credentials, with the policy's salt."""
        return self.store.key(identity)

    def look_up(self, *keys: bytes) -> Entry | None:
        """Return the entry of the first key that has a sound one."""
        store = self.store
        for row in filter(None, map(store.find, keys)):
            body = store.read(row.file)
            screenshot = store.read(row.screenshot) if row.screenshot else None
            if body is not None and (screenshot is not None or not row.screenshot):
                return Entry(row, body, screenshot, store.uses_of(row))
        return None

    def heads_at(self, url: str, limit: int = 8) -> list[Head]:
        """Return the heads of the entries at a URL, newest first."""
        mine = entries.select().where(entries.c.policy == self.store.id, entries.c.url == without_userinfo(url))
        return [Head.decode(row.head) for row in self.store.rows(mine.order_by(entries.c.id.desc()).limit(limit))]

    def save(self, saves: Sequence[Save]) -> int:
        """Store entries and their traces. Return the bytes that count against the budget afterwards."""
        return save_pages(self.store, [save.lowered() for save in saves])

    def forget(self, keys: Collection[bytes]) -> None:
        """Delete the entries with these keys. Their history stays."""
        evicting.delete(self.store, list(keys))

    def recall(self, name: str) -> Any:
        """Return what `remember` was last given under this name, or None."""
        rows = self.store.rows(deliveries.select().where(*self._value(name)))
        return json.loads(rows[0].delivered) if rows else None

    def remember(self, name: str, value: Any) -> None:
        """Keep a small JSON value with the policy."""
        row = {"key": self.key(name.encode()), "spider": b"value", "pending": b"", "run": 0}
        with self.store.writing() as ledger:
            ledger.connection.execute(deliveries.delete().where(*self._value(name)))
            ledger.insert(deliveries, [{**row, "delivered": json.dumps(value).encode()}])

    def _value(self, name: str) -> list[Any]:
        return [deliveries.c.policy == self.store.id, deliveries.c.key == self.key(name.encode())]

    def compact(
        self,
        settings: Mapping[str, Any] | None = None,
        *,
        dry_run: bool = False,
        progress: Progress | None = None,
    ) -> Compaction:
        """`settings` (max_bytes, strategy, priority) beat those in the policy's settings.yaml."""
        chosen = load_settings(self.store.location.folder, check_settings(settings or {}))
        return compact(self.store, chosen, dry_run=dry_run, progress=progress)

    def stats(self) -> "Stats":
        """Counts, sizes, and the reasons for pages staying whole."""
        from .insight.stats import stats

        return stats(self.store)

    def pages(self, pattern: str | None = None) -> "Iterator[PageInfo]":
        """Every page, or those at a URL, in which `*` stands for any text."""
        from .insight import listing, matching

        return listing.describe_pages(self.store, matching.matching(self.store, pattern))

    def show(self, url: str, *, entry: int | None = None) -> "StoredPage":
        """What is stored for a URL. Looking records no read."""
        from .insight import listing

        return listing.stored_page(self.store, url, entry)

    def reads(self, url: str, *, entry: int | None = None) -> "list[Read]":
        """The records of a URL's entries, oldest first."""
        from .insight import listing

        return listing.reads(self.store, url, entry)

    def changes(self) -> "Iterator[PageChange]":
        """The last crawl's changed, gone and new pages."""
        from .insight import listing

        return listing.changes(self.store)

    def delete(self, pattern: str) -> int:
        """Delete the pages that match, of which there must be one, and return their number."""
        from .insight import deleting, matching

        if not isinstance(pattern, str):  # None must not mean everything
            raise ConfigError(f"delete takes a URL or a pattern, not {pattern!r}")
        return deleting.delete_pages(self.store, matching.at_least_one(self.store, pattern))

    def forget_raw_reads(self, pattern: str | None = None) -> int:
        """Let pages that have other reads be trimmed to those, and return their number."""
        from .insight import deleting, matching

        found = self.store.all_entries() if pattern is None else matching.at_least_one(self.store, pattern)
        return deleting.forget_raw_reads(self.store, found)

    def check(self, *, fix: bool = False) -> "Check":
        """Verify every file and the books. With `fix`, damaged pages become misses."""
        from .store.checking import check

        return check(self.store, fix)

    def import_httpcache(
        self,
        folder: str | PathLike[str],
        *,
        ignore_headers: Iterable[str] = (),
        progress: Progress | None = None,
    ) -> "Import":
        """Take in a Scrapy filesystem cache. `ignore_headers` is the project's BCACHE_IGNORE_HEADERS."""
        from .crawl.importing import import_httpcache, spider_folder

        ignored = frozenset(name.strip().lower().encode() for name in ignore_headers)
        return import_httpcache(self.store, spider_folder(folder, self.store.location.name), ignored, progress)

    def report(self, file: str | PathLike[str]) -> Path:
        """Write a self-contained HTML report, and return its path."""
        from .insight.report import write_report

        path = Path(file).expanduser()
        write_report(self.store, path)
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
