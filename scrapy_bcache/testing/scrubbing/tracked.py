"""Say what the project's files in git hold already. To hide that in a recording would protect nothing."""

from collections.abc import Iterable
from pathlib import Path

from ...model.secrets import WORD
from .. import MANIFEST
from ..git import GitFailed, git, top_folder
from . import looks


class Tracked:
    """The lines of git's index that hold any of some values. Recordings don't count, nor do edits that aren't added."""

    def __init__(self, project: Path, values: Iterable[str]) -> None:
        patterns = {value for value in values if value.strip() and value.isprintable()}
        self._lines = _lines_with(project, patterns) if patterns else []
        self._words = {word for line in self._lines for word in WORD.findall(line)}

    def has_literal(self, value: str) -> bool:
        """Return whether a value is written in the code. A short one has to be a whole string there."""
        if looks.is_distinctive(value) and value in self._words:  # as for each of a long list of URLs
            return True
        spellings = [value] if looks.is_distinctive(value) else [f'"{value}"', f"'{value}'"]
        return any(spelling in line for line in self._lines for spelling in spellings)

    def has_as_value_of(self, name: str, value: str) -> bool:
        """Return whether a value is given away. A path `/admin` in git doesn't say that the password is `admin`."""
        if looks.is_distinctive(value):
            return self.has_literal(value)
        spellings = f'"{value}"', f"'{value}'", f"={value}", f":{value}@"
        return any(name in line and spelling in line for line in self._lines for spelling in spellings)


def _lines_with(project: Path, patterns: set[str]) -> list[str]:
    top = top_folder(project)
    if top is None:
        return []
    manifests = git(top, "ls-files", "-z", "--", f":(glob)**/{MANIFEST}").split("\0")
    recorded = [path for manifest in manifests if manifest for path in (manifest, Path(manifest).with_name("pages"))]
    exclusions = [f":(exclude,literal){Path(path).as_posix()}" for path in recorded]
    search = "grep", "--cached", "--no-color", "-I", "-h", "-F", "-f", "-"
    try:
        return git(top, *search, "--", ".", *exclusions, given="\n".join(patterns)).splitlines()
    except GitFailed:  # as when no line matches
        return []
