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
from .management import deleting, matching, pages, stats
from .management.pages import PageInfo, Read, StoredPage
from .management.stats import Overview, Stats
from .store import index
from .store.cache import Cache
from .store.entry import Entry, load
from .store.location import Location
from .store.opening import open_store

if TYPE_CHECKING:
    from scrapy.http import Response

    from .importer import Import
    from .management.export import Export
    from .monitoring.health.alarms import Alarm
    from .monitoring.health.spiders import SpiderHealth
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

    @staticmethod
    def remove_at(location: Location) -> None:
        """Remove a policy, even one that is too damaged to open. Files in its folder that aren't its own are left."""
        deleting.delete_policy(location)

    def entries(self, pattern: str | None = None) -> Iterator[Entry]:
        """Yield every sound entry, or those at a URL in which `*` stands for any text. Looking records no read.

        A suspect, such as a block page, is left out if there is a good copy of its page.
        """
        for page in index.with_traces(self.store, matching.matching(self.store, pattern)):
            entry = load(self.store, page)
            if entry is not None and not pages.has_good_copy_beside_it(self.store, entry):
                yield entry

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

    def stats(self, *, called: str | None = None) -> Stats:
        """Return the number of pages, their sizes, and the reasons for those that stay whole.

        `called` is how the commands in the reasons' cures are to name the policy, if not by its name.
        """
        return stats.stats(self.store, called)

    def overview(self) -> Overview:
        """Return the policy's row in the table of all policies. Unlike `stats`, it doesn't look at each page."""
        return stats.overview(self.store)

    def pages(self, pattern: str | None = None) -> Iterator[PageInfo]:
        """Describe every page, or those at a URL, in which `*` stands for any text."""
        return pages.describe_pages(self.store, matching.matching(self.store, pattern))

    def show(self, url: str, *, entry: int | None = None) -> StoredPage:
        """Return what is stored for a URL, which of a trimmed page is only a part. To select, use `responses`."""
        return pages.stored_page(self.store, url, entry)

    def reads(self, url: str, *, entry: int | None = None) -> list[Read]:
        """Return the records of a URL's entries, oldest first."""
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
        """Return all that isn't sound, such as a blocked crawl or a broken selector, with any good suggestion."""
        from .monitoring.health.alarms import alarms

        return alarms(self, spider)

    def verdicts(self, *, spider: str | None = None) -> "list[SpiderHealth]":
        """Return for each spider whether its last crawl can be trusted, as in the table of `scrapy bcache health`."""
        from .monitoring.health.spiders import spider_states

        return [state.summary() for state in spider_states(self.store, spider)]

    def delete(self, pattern: str) -> int:
        """Delete the pages that match, of which there must be one, and return their number."""
        if not isinstance(pattern, str):  # None must not mean everything
            raise ConfigError(f"delete takes a URL or a pattern, not {pattern!r}")
        return deleting.delete_pages(self.store, pattern)

    def delete_unused(self, seconds: float, pattern: str | None = None) -> int:
        """Delete the pages that have been neither fetched nor read for so long, and return their number."""
        if not isinstance(seconds, int | float) or seconds < 0:  # a negative time would mean every page
            raise ConfigError(f"delete_unused takes a number of seconds, from 0 on, not {seconds!r}")
        return deleting.delete_unused(self.store, seconds, pattern)

    def forget_raw_reads(self, pattern: str | None = None) -> int:
        """Let pages that have other reads be trimmed to those, and return their number."""
        return deleting.forget_raw_reads(self.store, pattern)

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

        source = spider_folder(folder, self.name)
        return import_httpcache(self, source, _names(ignore_headers), _names(ignore_params), progress)

    def export(
        self,
        file: str | PathLike[str],
        pattern: str | None = None,
        *,
        private: bool = False,
        ignore_params: Iterable[str] = (),
    ) -> "Export":
        """Write the whole pages to a WARC file. With `private`, include those that belong to a user or a session."""
        from .management.export import export

        return export(self.store, Path(file).expanduser(), pattern, private, _names(ignore_params))

    def report(self, file: str | PathLike[str], *, ignore_params: Iterable[str] = ()) -> Path:
        """Write a self-contained HTML report without the values of these parameters, and return its path."""
        from .monitoring.report import write_report

        path = Path(file).expanduser()
        write_report(self, path, _names(ignore_params))
        return path

    def copy_to(
        self, folder: str | PathLike[str], *, database_url: str | None = None, data_url: str | None = None
    ) -> int:
        """Copy the policy, reads included, and return the number of pages copied."""
        return self.copy_to_location(_location(folder, database_url, data_url))

    def copy_to_location(self, target: Location) -> int:
        """Like `copy_to`, for a location that may carry a project's AWS_* settings."""
        from .store.copying import copy_policy

        return copy_policy(self.store, target)


def response_of(entry: Entry) -> "Response":
    """Return an entry as the response that a spider would get."""
    from scrapy import Request

    from .runtime.response import replay

    return replay(Request(entry.url, method=entry.head.method), entry, entry.page(entry.url))


def _names(given: Iterable[str]) -> set[str]:
    """Return some names. As in a Scrapy setting, a string is a list with commas, and not one of letters."""
    return set(given.split(",") if isinstance(given, str) else given)


def _location(folder: str | PathLike[str], database_url: str | None, data_url: str | None) -> Location:
    return Location(Path(folder).expanduser().absolute(), database_url, data_url)
