"""Find the project's code that a class is made of, without importing it: a pipeline's module may open a database.

That is the class's own statement, and those that define the names which it uses, also in other modules. So an edit of
a helper that it calls changes its digest, and one of a comment, or of another class in its file, doesn't.
"""

import ast
import hashlib
from collections.abc import Iterator
from importlib.util import find_spec, resolve_name
from pathlib import Path

from ...tracking.callers import is_library_file

EVERY_NAME = "*"


class Definition:
    """The code behind an import path, such as `shop.pipelines.Vat`."""

    def __init__(self, path: str) -> None:
        self.strings: set[str] = set()  # that are written in it
        self._statements: set[str] = set()
        self._followed: set[tuple[str, str]] = set()
        self._modules: dict[Path, list[ast.stmt]] = {}
        module, _, name = path.rpartition(".")
        self._follow(module, name)

    @property
    def digest(self) -> str:
        return hashlib.sha256(ascii(sorted(self._statements)).encode()).hexdigest()

    def _follow(self, module: str, name: str) -> None:
        if (module, name) in self._followed:
            return
        self._followed.add((module, name))
        file = _file_of(module)
        if file is None:
            return
        package = module if file.stem == "__init__" else module.rpartition(".")[0]
        for statement in self._statements_in(file):
            if isinstance(statement, ast.Import | ast.ImportFrom):
                self._follow_import(statement, package, name)
            elif name == EVERY_NAME or name in _names_set_by(statement):
                self._add(statement, module, package)

    def _statements_in(self, file: Path) -> list[ast.stmt]:
        if file not in self._modules:
            try:
                self._modules[file] = ast.parse(file.read_bytes()).body
            except (SyntaxError, ValueError):
                self._modules[file] = []
                self._statements.add(repr(file.read_bytes()))
        return self._modules[file]

    def _add(self, statement: ast.stmt, module: str, package: str) -> None:
        self._statements.add(ast.dump(statement))
        for node in ast.walk(statement):
            if isinstance(node, ast.Name):
                self._follow(module, node.id)
            elif isinstance(node, ast.Import | ast.ImportFrom):
                self._follow_import(node, package, EVERY_NAME)
            elif isinstance(node, ast.Constant) and isinstance(node.value, str):
                self.strings.add(node.value)

    def _follow_import(self, statement: ast.Import | ast.ImportFrom, package: str, name: str) -> None:
        for alias in statement.names:
            own_name = alias.asname or alias.name.partition(".")[0]
            if name not in (own_name, EVERY_NAME) and alias.name != EVERY_NAME:
                continue
            if isinstance(statement, ast.Import):
                self._statements.add(f"import {alias.name} as {own_name}")
                self._follow(alias.name, EVERY_NAME)
                continue
            try:
                source = resolve_name("." * statement.level + (statement.module or ""), package)
            except ImportError:
                continue
            self._statements.add(f"from {source} import {alias.name} as {own_name}")
            self._follow(source, name if alias.name == EVERY_NAME else alias.name)
            self._follow(f"{source}.{alias.name}", EVERY_NAME)  # It may be a module.


def _names_set_by(statement: ast.stmt) -> Iterator[str]:
    """Yield those that it may define or change, as `RATES["de"] = 19` or `RATES.update(...)` does."""
    if isinstance(statement, ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
        yield statement.name
        return
    parts: list[ast.AST] = [*statement.targets] if isinstance(statement, ast.Assign) else [statement]
    for node in (node for part in parts for node in ast.walk(part)):
        if isinstance(node, ast.Name):
            yield node.id
        elif isinstance(node, ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
            yield node.name
        elif isinstance(node, ast.alias):
            yield node.asname or node.name.partition(".")[0]


def _file_of(module: str) -> Path | None:
    """Return a module's file if it is the project's. To find a dotted name, Python would import its packages."""
    top, *below = module.split(".")
    try:
        spec = find_spec(top)
    except (ImportError, ValueError):
        return None
    if spec is None:
        return None
    places = [Path(folder, *below) for folder in spec.submodule_search_locations or ()]
    files = [file for place in places for file in (place / "__init__.py", place.with_suffix(".py"))]
    if spec.origin and not below:
        files = [Path(spec.origin)]
    sources = (file for file in files if file.suffix == ".py" and file.is_file())
    return next((file for file in sources if not is_library_file(str(file))), None)
