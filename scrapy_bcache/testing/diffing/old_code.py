"""See to it that the old side runs only the commit's code. If it ran the edit too, it would show no difference.

The import paths of the old side lead to the checkout. But `pip install -e` installs a finder that leads to the working
tree whatever they are, and code may add a path of its own. So each import is led back to the checkout, and in the end
every module that has been loaded is checked.
"""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from scrapy.crawler import Crawler

from ... import upstream
from ...tracking.callers import is_library_file
from ..replay.job import Attachment
from ..replay.results import Log


class NewCodeRun(NamedTuple):
    """The files of the working tree that the old side has loaded all the same."""

    files: list[Path]


class OldCode(Attachment):
    """The old side's finder of modules. `root` is the working tree, and `tree` the checkout."""

    def __init__(self, root: Path, tree: Path) -> None:
        self._root = root
        self._tree = tree

    @contextmanager
    def surround(self) -> Iterator[None]:
        with upstream.replaced(sys, "meta_path", [self, *sys.meta_path]):
            yield

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        """Find a module as Python would. If it is in the working tree, take the checkout's if there is one."""
        others = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        file = self._in_working_tree(spec.origin) if spec and spec.has_location else None
        if file is None:
            return spec
        old_file = self._tree / file.relative_to(self._root)
        if old_file.exists():
            return spec_from_file_location(name, old_file)
        # The module may have been a package then, or the package a module.
        folder = old_file.parent.parent if old_file.stem == "__init__" else old_file.parent
        return PathFinder.find_spec(name, [str(folder)]) or spec

    def open(self, crawler: Crawler, log: Log) -> None:
        self._log = log

    def close(self) -> None:
        # To ask a lazy module for its `__file__` would load it.
        modules = [module for module in list(sys.modules.values()) if type(module) is ModuleType]
        files = {self._in_working_tree(vars(module).get("__file__")) for module in modules}
        self._log.keep(NewCodeRun(sorted(file for file in files if file)))

    def _in_working_tree(self, file: str | None) -> Path | None:
        """Return a module's real file if that is the working tree's. A virtual environment in there doesn't count."""
        if not file or is_library_file(file):
            return None
        real = Path(file).resolve()
        is_new = real.is_relative_to(self._root) and not real.is_relative_to(self._tree)
        return real if is_new else None
