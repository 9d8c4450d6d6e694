"""What all the parts of one crawl share."""

import secrets
from functools import cached_property

from scrapy import Spider
from scrapy.crawler import Crawler

from ..model.keys import KeyRules, ignored_pairs, swap_pairs, without_userinfo
from .options import Options
from .scratch import Scratch
from .summary import Summary


class Crawl:
    """The settings and the notes of one crawl. The driver makes it, and others get it with `Crawl.of(crawler)`."""

    def __init__(self, crawler: Crawler) -> None:
        assert crawler.stats is not None
        self.crawler = crawler
        self.options = Options.from_settings(crawler.settings)
        self.id = secrets.token_hex(4)  # tells this run from those before a pause, and from other workers
        self.command: str | None = None  # "shell", "fetch", "parse", "check" or, for a real crawl, ""
        self.arguments: dict[str, str] = {}  # the spider's, as it was opened
        self.summary = Summary(crawler.stats)
        self.scratch = Scratch(self.options.job_folder)
        vars(crawler)["_bcache_crawl"] = self

    @staticmethod
    def of(crawler: Crawler) -> "Crawl":
        """Return the crawler's own, which goes when the crawler does."""
        crawl: Crawl = vars(crawler)["_bcache_crawl"]
        return crawl

    @property
    def spider(self) -> Spider:
        assert self.crawler.spider is not None
        return self.crawler.spider

    @cached_property
    def key_rules(self) -> KeyRules:
        assert self.crawler.request_fingerprinter is not None
        options, fingerprint = self.options, self.crawler.request_fingerprinter.fingerprint
        return KeyRules(fingerprint, options.ignored_headers, options.ignored_params, options.key_meta)

    def shown(self, url: str) -> str:
        """Return a URL as it may be stored or logged: without a password or the values of ignored parameters."""
        return swap_pairs(without_userinfo(url), ignored_pairs(url, self.options.ignored_params), hide=True)
