"""Tell the user's code from libraries'."""

import os
import sys
import sysconfig
from functools import lru_cache
from pathlib import Path
from types import FrameType

from . import causes
from .trace import WholeReason

_PATHS = sysconfig.get_paths()
_LIBRARY_FOLDERS = (
    _PATHS["stdlib"],
    _PATHS["platstdlib"],
    f"{Path(__file__).parent.parent}{os.sep}",
    "<frozen",
)

NEARBY_FRAMES = 8  # enough to get from a page, through a selector and a response, to a callback

# What calls callbacks. Beyond its frames, the stack says nothing about who asked.
_ENGINES = ("asyncio", "twisted", "scrapy.core")

# Helpers that read the whole page for the user, by the start of their module's name.
HELPERS = {
    "scrapy.loader": "ItemLoader(response=)",
    "scrapy.linkextractors": causes.LINK_EXTRACTOR,
    "scrapy.http.request.form": causes.FORM_HELPER,
    "form2request": causes.FORM_HELPER,
    "scrapy.selector": "Selector(response)",
}


@lru_cache(maxsize=4096)
def is_library_file(file: str) -> bool:
    """Return whether a source file is Python's, ours or an installed package's."""
    is_installed = "site-packages" in file or "dist-packages" in file
    return is_installed or file.startswith(_LIBRARY_FOLDERS)


def is_library_module(name: str) -> bool:
    """Like `is_library_file`, for a module that has been imported."""
    module = sys.modules.get(name)
    file = getattr(module, "__file__", None)
    if file:
        return is_library_file(file)
    # With no file it is built into Python, unless it is what the user has typed at a prompt.
    return module is not None and name != "__main__"


def asking_line() -> tuple[str, int]:
    """Return the file and line that `blame` would. This is called for every query, so it is kept quick."""
    frame: FrameType | None = sys._getframe(1)
    for _ in range(NEARBY_FRAMES):
        if frame is None:
            break
        file = frame.f_code.co_filename
        if not is_library_file(file):
            return file, frame.f_lineno
        frame = frame.f_back
    reason = blame("")
    return reason.file, reason.line


def blame(cause: str) -> WholeReason:
    """Return a reason that names the line of the user's code that is running, and the helper that it called.

    `ItemLoader(response=response)` reads `response.text` deep inside Scrapy. The user can do nothing with that line,
    so the reason names the loader, and the line of the callback that made it.
    """
    frame: FrameType | None = sys._getframe(1)
    # A CrawlSpider's rules run with none of the user's code on the stack. Then the outermost library is named.
    outermost_library = None
    while frame is not None:
        if not is_library_file(frame.f_code.co_filename):
            return WholeReason(cause, frame.f_code.co_filename, frame.f_lineno)
        module = frame.f_globals.get("__name__", "")
        if module.startswith(_ENGINES):
            break
        cause = _helper_in(module) or cause
        if not module.startswith("scrapy_bcache"):
            outermost_library = frame
        frame = frame.f_back
    if outermost_library is None:
        return WholeReason(cause)
    return WholeReason(cause, outermost_library.f_code.co_filename, outermost_library.f_lineno)


def _helper_in(module: str) -> str | None:
    for start, helper in HELPERS.items():
        if module.startswith(start):
            return helper
    return None
