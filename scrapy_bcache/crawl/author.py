"""Tell whether a spider is the same, in code and arguments, as the one that made a trace."""

import hashlib
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from scrapy import Spider
from scrapy.settings import SETTINGS_PRIORITIES

from ..tracking.callers import is_library_module

# Settings that are changed from run to run, and that no callback's queries depend on.
INCIDENTAL_SETTINGS = ("BCACHE_", "LOG_", "FEED", "JOBDIR", "CLOSESPIDER_", "EDITOR")


def is_users_module(name: str, spider: Spider) -> bool:
    """A deployed project sits among the libraries, so the spider's own package counts wherever it is."""
    package = type(spider).__module__.partition(".")[0]
    return not is_library_module(name) or (name.partition(".")[0] == package and package != "scrapy")


def author_of(spider: Spider) -> bytes:
    digest = hashlib.blake2b(type(spider).__qualname__.encode(), digest_size=8)
    for name, module in sorted(sys.modules.copy().items()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if isinstance(file, str) and is_users_module(name, spider):
            with suppress(OSError):
                digest.update(Path(file).read_bytes())
    settings = spider.crawler.settings
    chosen = {
        name: settings[name]
        for name in map(str, settings)
        if (settings.getpriority(name) or 0) > SETTINGS_PRIORITIES["addon"] and not name.startswith(INCIDENTAL_SETTINGS)
    }
    # Scrapyd gives each run a `_job` of its own.
    for values in ({**vars(spider), "_job": None}, chosen):
        digest.update(ascii(sorted((name, value) for name, value in values.items() if _is_simple(value))).encode())
    return digest.digest()


def _is_simple(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_simple, value))
    if isinstance(value, dict):
        return _is_simple(list(value.items()))
    return value is None or isinstance(value, str | bytes | int | float)
