"""The `scrapy bcache-compact` and `scrapy bcache` entry points.

Every `scrapy` command imports this module, so the work is in others that load only when it is to be done.
`main` parses the command line and runs a module of `actions/`, which calls a method of `Policy` and prints the result.
"""

import argparse

from scrapy.commands import ScrapyCommand


class _Command(ScrapyCommand):
    """Scrapy parses its global options, such as `-s`, and leaves the rest of the command line to us."""

    requires_crawler_process = False
    is_compact = False

    def add_options(self, parser: argparse.ArgumentParser) -> None:
        super().add_options(parser)
        # Scrapy's own help would know nothing of our options.
        parser.add_argument("-h", "--help", action="store_true")

    def run(self, args: list[str], opts: argparse.Namespace) -> None:
        from . import main

        assert self.settings is not None
        parse = main.parse_compact if self.is_compact else main.parse_action
        self.exitcode = main.run(parse, [*args, "--help"] if opts.help else args, self.settings)


class CompactCommand(_Command):
    """`scrapy bcache-compact`."""

    is_compact = True

    def syntax(self) -> str:
        return "[POLICY ...] [options]"

    def short_desc(self) -> str:
        return "Compact scrapy-bcache policies down to what was read"


class BCacheCommand(_Command):
    """`scrapy bcache`, whose actions are the modules in `actions/`."""

    def syntax(self) -> str:
        return "ACTION POLICY [options]"

    def short_desc(self) -> str:
        return "Look into, check, import or copy a scrapy-bcache policy"
