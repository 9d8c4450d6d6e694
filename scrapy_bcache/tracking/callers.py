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
    return file.startswith(_LIBRARY_FOLDERS) or "site-packages" in file or "dist-packages" in file


def is_library_module(name: str) -> bool:
    """Like `is_library_file`, for a module that has been imported."""
    module = sys.modules.get(name)
    file = getattr(module, "__file__", None)
    return is_library_file(file) if file else module is not None and name != "__main__"


def asking_line() -> tuple[str, int]:
    """Return the file and line that `blame` would. This is called for every query, so it is kept quick."""
    frame: FrameType | None = sys._getframe(1)
    for _ in range(NEARBY_FRAMES):
        if frame is None:
            break
        if not is_library_file(file := frame.f_code.co_filename):
            return file, frame.f_lineno
        frame = frame.f_back
    reason = blame("")
    return reason.file, reason.line


def blame(cause: str) -> WholeReason:
    """Return a reason that names the line of the user's code that is running, and the helper that it called."""
    frame: FrameType | None = sys._getframe(1)
    library = None
    while frame is not None and is_library_file(frame.f_code.co_filename):
        module = frame.f_globals.get("__name__", "")
        if module.startswith(("asyncio", "twisted", "scrapy.core")):
            break
        cause = next((helper for start, helper in HELPERS.items() if module.startswith(start)), cause)
        if not module.startswith("scrapy_bcache"):
            library = frame
        frame = frame.f_back
    # A CrawlSpider's rules run with none of the user's code on the stack.
    culprit = library if frame is None or is_library_file(frame.f_code.co_filename) else frame
    return WholeReason(cause, culprit.f_code.co_filename, culprit.f_lineno) if culprit else WholeReason(cause)
