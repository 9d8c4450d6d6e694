"""Run git."""

import os
import subprocess
from pathlib import Path

from ..errors import ConfigError

# Git gives these to a hook. They would make every command act on the hook's repository and index, wherever it is run.
HOOK_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_COMMON_DIR", "GIT_INDEX_FILE", "GIT_PREFIX", "GIT_OBJECT_DIRECTORY")


class GitFailed(ConfigError):
    """Git has exited with another code than 0, or isn't installed."""


def git(folder: Path, *arguments: str, index: Path | None = None, given: str = "") -> str:
    """Return what a command of git prints. `index` is an index file other than the repository's; `given` its input."""
    environment = {name: value for name, value in os.environ.items() if name not in HOOK_VARIABLES}
    if index:
        environment["GIT_INDEX_FILE"] = str(index)
    try:
        done = subprocess.run(
            ["git", *arguments], cwd=folder, env=environment, input=given.encode(errors="replace"), capture_output=True
        )
    except FileNotFoundError:
        raise GitFailed("git isn't installed") from None
    if done.returncode:
        raise GitFailed(f"git failed: {os.fsdecode(done.stderr).strip()}")
    return os.fsdecode(done.stdout)


def top_folder(folder: Path) -> Path | None:
    """Return the top of the working tree that a folder is in, or None if it is in none."""
    try:
        return Path(git(folder, "rev-parse", "--show-toplevel").removesuffix("\n")).resolve()
    except GitFailed:
        return None
