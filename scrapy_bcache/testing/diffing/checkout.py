"""Write a commit's files into a folder, so that a replay can run them. Nothing in the repository changes."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

from ...errors import ConfigError
from ..git import GitFailed, git, top_folder
from ..replay.job import Job
from .old_code import OldCode

SUBMODULE_MODE = "160000"
USE_A_FEED = "give a feed of an earlier crawl with --against"


@dataclass(frozen=True)
class Checkout:
    """A commit's files in the folder `tree`, with links to the untracked files of the repository at `root`.

    Those links let both sides use local settings, a `.env` or a list of URLs that git doesn't have.
    """

    root: Path
    tree: Path

    @classmethod
    def make(cls, project: Path, revision: str, tree: Path) -> "Checkout":
        root = top_folder(project)
        if root is None:
            raise ConfigError(f"the project is in no git repository, or git isn't installed; {USE_A_FEED}")
        try:
            commit = git(root, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}").strip()
        except GitFailed:
            raise ConfigError(f'"{revision}" is neither a git revision nor a file') from None
        tree.mkdir()
        _write_commit(root, commit, tree, index=tree.with_name("index"))
        return cls(root, tree)

    def job_for(self, job: Job) -> Job:
        """Return the job that runs the commit's version of a job's spider."""
        return replace(
            job,
            project=Path(self._moved(str(job.project))),
            import_paths=[self._moved(path) for path in job.import_paths],
            # An untracked spider may import something that the commit lacks, which must not stop this one.
            defaults={**job.defaults, "SPIDER_LOADER_WARN_ONLY": True},
            attachments=[*job.attachments, OldCode(self.root, self.tree)],
        )

    def is_ignored(self, file: Path) -> bool:
        """Return whether git ignores a file of the working tree, which therefore has no old version."""
        try:
            git(file.parent, "check-ignore", "--quiet", "--", file.name)
        except GitFailed:
            return False
        return True

    def _moved(self, path: str) -> str:
        real = Path(path).resolve()
        if not real.is_relative_to(self.root):
            return path
        return str((self.tree / real.relative_to(self.root)).resolve())


def _write_commit(root: Path, commit: str, tree: Path, index: Path) -> None:
    """Write the files of a commit and of its submodules. Git is given an index file of its own."""
    git(root, "read-tree", commit, index=index)
    git(root, "checkout-index", "--all", f"--prefix={tree.as_posix()}/", index=index)
    for entry in git(root, "ls-files", "-z", "--stage", index=index).split("\0"):
        if entry.startswith(SUBMODULE_MODE):
            details, _, name = entry.partition("\t")
            _, submodule_commit, _ = details.split()
            if (root / name / ".git").exists():
                _write_commit(root / name, submodule_commit, tree / name, index)

    for name in git(root, "ls-files", "-z", "--others", "--directory").split("\0"):
        if name:
            _link(root / name, tree / name)


def _link(untracked: Path, link: Path) -> None:
    if os.path.lexists(link) or link.name == "__pycache__" or _would_hide_a_module(link):
        return
    try:
        link.parent.mkdir(parents=True, exist_ok=True)
    except (FileExistsError, NotADirectoryError):  # The commit has a file where the folder now is.
        return
    link.symlink_to(untracked, target_is_directory=untracked.is_dir())


def _would_hide_a_module(link: Path) -> bool:
    """Return whether Python would import this in the place of a module of the commit, as `util/` for `util.py`."""
    is_package_name = link.name.isidentifier()
    return is_package_name and link.with_name(f"{link.name}.py").exists()
