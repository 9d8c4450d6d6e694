"""The `scrapy bcache-compact` and `scrapy bcache` entry points.

Every `scrapy` command imports this module, so the work is in others that load only when it is to be done.
"""

import argparse
from importlib import import_module

from scrapy.commands import ScrapyCommand


class _Command(ScrapyCommand):
    requires_crawler_process = False
    module: str

    def add_options(self, parser: argparse.ArgumentParser) -> None:
        super().add_options(parser)
        import_module(self.module, __name__).add_options(parser)

    def run(self, args: list[str], opts: argparse.Namespace) -> None:
        from .common import run_politely

        assert self.settings is not None
        self.exitcode = run_politely(import_module(self.module, __name__).run, self.settings, args, opts)


class CompactCommand(_Command):
    module = ".compact"

    def syntax(self) -> str:
        return "[POLICY ...] [options]"

    def short_desc(self) -> str:
        return "Compact scrapy-bcache policies down to what was read"


class BCacheCommand(_Command):
    module = ".bcache"

    def syntax(self) -> str:
        return "ACTION POLICY [options]"

    def short_desc(self) -> str:
        return "Look into, check, import or copy a scrapy-bcache policy"
