"""A policy from Python: what the commands do, as methods.

Compaction starts through this module, so every other method imports what it needs when it is called.
"""

from collections.abc import Iterable, Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .compaction.compact import Compaction, Progress, compact
from .compaction.settings import check_settings, load_settings
from .errors import ConfigError
from .store.location import Location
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
