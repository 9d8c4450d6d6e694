"""`Policy`, the Python API for what the commands do with a cache folder.

Commands must start quickly, so the methods that few of them need import their modules when they are called.
"""

from collections.abc import Iterable, Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .compaction.compact import Compaction, Progress, compact
from .compaction.settings import check_settings, load_settings
from .errors import ConfigError
from .store import index
from .store.cache import Cache
from .store.entry import Entry, load
from .store.location import Location
from .store.opening import open_store

if TYPE_CHECKING:
    from scrapy.http import Response

    from .commands.pages import PageInfo, Read, StoredPage
    from .commands.stats import Stats
    from .importer import Import
    from .monitoring.health import Alarm
    from .monitoring.history import ItemChange, PageChange, PastCrawl
    from .store.checking import Check


class Policy(Cache):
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

    def entries(self, pattern: str | None = None) -> Iterator[Entry]:
        """Yield every sound entry, or those at a URL in which `*` stands for any text. Looking records no read."""
        from .commands.pages import matching

        pages = index.with_traces(self.store, matching(self.store, pattern))
        return (entry for page in pages if (entry := load(self.store, page)))

    def responses(self, pattern: str | None = None) -> "Iterator[Response]":
        """Yield the entries as Scrapy responses, to try selectors on. Looking records no read.

        A trimmed page gives the whole page's answer, or else raises TrimmedPageMiss.
        """
        return map(response_of, self.entries(pattern))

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
        from .commands.stats import stats

        return stats(self.store)

    def pages(self, pattern: str | None = None) -> "Iterator[PageInfo]":
        """Describe every page, or those at a URL, in which `*` stands for any text."""
        from .commands import pages

        return pages.describe_pages(self.store, pages.matching(self.store, pattern))

    def show(self, url: str, *, entry: int | None = None) -> "StoredPage":
        """Return what is stored for a URL, which of a trimmed page is only a part. To select, use `responses`."""
        from .commands import pages

        return pages.stored_page(self.store, url, entry)

    def reads(self, url: str, *, entry: int | None = None) -> "list[Read]":
        """Return the records of a URL's entries, oldest first."""
        from .commands import pages

        return pages.reads(self.store, url, entry)

    def history(self, *, spider: str | None = None) -> "list[PastCrawl]":
        """Return the last crawls that asked the server about pages, oldest first."""
        from .monitoring.history import history

        return history(self.store, spider)

    def changes(
        self, crawl: int | None = None, *, spider: str | None = None, unused: bool = False
    ) -> "Iterator[PageChange]":
        """Yield the changed, gone and new pages of the last crawl, or of the one with this number."""
        from .monitoring.history import page_changes

        return page_changes(self.store, crawl, spider, unused)

    def item_changes(self, crawl: int | None = None, *, spider: str | None = None) -> "Iterator[ItemChange]":
        """Like `changes`, for the items of a crawl that had BCACHE_ITEM_KEY."""
        from .monitoring.history import item_changes

        return item_changes(self.store, crawl, spider)

    def health(self, *, spider: str | None = None) -> "list[Alarm]":
        """Return what has broken, such as selectors and fields, each with a suggestion if there is a good one."""
        from .monitoring.health import alarms

        return alarms(self, spider)

    def delete(self, pattern: str) -> int:
        """Delete the pages that match, of which there must be one, and return their number."""
        from .commands import pages

        if not isinstance(pattern, str):  # None must not mean everything
            raise ConfigError(f"delete takes a URL or a pattern, not {pattern!r}")
        return pages.delete_pages(self.store, pattern)

    def delete_unused(self, seconds: float, pattern: str | None = None) -> int:
        """Delete the pages that have been neither fetched nor read for so long, and return their number."""
        from .commands import pages

        return pages.delete_unused(self.store, seconds, pattern)

    def forget_raw_reads(self, pattern: str | None = None) -> int:
        """Let pages that have other reads be trimmed to those, and return their number."""
        from .commands import pages

        found = self.store.entry_rows() if pattern is None else pages.at_least_one(self.store, pattern)
        return pages.forget_raw_reads(self.store, found)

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
        from .importer import import_httpcache, spider_folder

        return import_httpcache(self, spider_folder(folder, self.name), ignore_headers, ignore_params, progress)

    def report(self, file: str | PathLike[str], *, ignore_params: Iterable[str] = ()) -> Path:
        """Write a self-contained HTML report without the values of these parameters, and return its path."""
        from .monitoring.report import write_report

        path = Path(file).expanduser()
        write_report(self, path, set(ignore_params))
        return path

    def copy_to(
        self, folder: str | PathLike[str], *, database_url: str | None = None, data_url: str | None = None
    ) -> int:
        """Copy the policy, reads included, and return the number of pages copied."""
        from .store.copying import copy_policy

        return copy_policy(self.store, _location(folder, database_url, data_url))


def response_of(entry: Entry) -> "Response":
    """Return an entry as the response that a spider would get."""
    from scrapy import Request

    from .runtime.response import replay

    return replay(Request(entry.url, method=entry.head.method), entry, entry.page(entry.url))


def _location(folder: str | PathLike[str], database_url: str | None, data_url: str | None) -> Location:
    return Location(Path(folder).expanduser().absolute(), database_url, data_url)
