"""Run two versions of a spider on the same cached pages: the working tree's, and a commit's or a feed's."""

import csv
import json
import os
import sqlite3
import subprocess
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import IO, Any

from ..errors import ConfigError
from .comparison import Diff, compare
from .runner import SCHEMA, START, Job, Progress, ReplayFailed, Results, Runner

FEED_FORMATS = {
    ".json": "json",
    ".jsonl": "jsonl",
    ".jl": "jsonl",
    ".jsonlines": "jsonl",
    ".ndjson": "jsonl",
    ".csv": "csv",
}


def diff(job: Job, against: str, fetch: bool = False, progress: Progress = None) -> Diff:
    """Compare a job's spider with that of a git revision or, if `against` is a file, with the items in that feed."""
    job = replace(job, time=datetime.now().astimezone().isoformat())
    feed = Path(against).expanduser()
    with Runner() as runner:
        if feed.is_file() or feed.suffix.lower() in FEED_FORMATS:
            return _against_feed(runner, job, feed, fetch, progress)
        old_job = _check_out(job, against, runner.folder / "old")
        try:
            new, old = _run(runner, [job, old_job], fetch, progress)
        except ReplayFailed as error:
            raise ConfigError(
                f"in {against}, {error}" if error.job.project == old_job.project else str(error)
            ) from None
        if Path(old.facts["file"]).resolve() == Path(new.facts["file"]).resolve():
            raise ConfigError(f"{against} doesn't have {new.facts['file']}; commit it, or give a feed with --against")
        return compare(old, new)


def _run(runner: Runner, jobs: list[Job], fetch: bool, progress: Progress) -> list[Results]:
    results = runner.run(*jobs, progress=progress)
    lacking = [job for job, result in zip(jobs, results, strict=True) if result.has_unanswered]
    if not (fetch and lacking):
        return results
    for job in lacking:  # in turn, so that no page is downloaded twice
        runner.run(replace(job, source="fill", time=None, pipelines=False, feed=None), progress=progress)
    # A download may have replaced a page that one side had answered, so both run again.
    return runner.run(*jobs, progress=progress)


def _check_out(job: Job, revision: str, tree: Path) -> Job:
    """Write a commit's files into a folder, with links to the untracked ones. Return the job for that copy.

    Git is given an index file of its own, so nothing in the repository changes.
    """

    def git(*arguments: str, failure: str = "", **environment: str) -> str:
        try:
            done = subprocess.run(["git", *arguments], cwd=root, env=os.environ | environment, capture_output=True)
        except FileNotFoundError:
            raise ConfigError("git isn't installed; give a feed of an earlier crawl with --against") from None
        if done.returncode:
            raise ConfigError(failure or f"git failed: {os.fsdecode(done.stderr).strip()}")
        return os.fsdecode(done.stdout).removesuffix("\n")

    root = Path(job.project)
    outside = "the project is in no git repository; give a feed of an earlier crawl with --against"
    root = Path(git("rev-parse", "--show-toplevel", failure=outside)).resolve()
    unknown = f'"{revision}" is neither a git revision nor a file'
    commit = git("rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}", failure=unknown)
    index = str(tree.with_name("index"))
    git("read-tree", commit, GIT_INDEX_FILE=index)
    git("checkout-index", "--all", f"--prefix={tree.as_posix()}/", GIT_INDEX_FILE=index)

    staged = git("ls-files", "-z", "--stage").split("\0")
    submodules = [line.partition("\t")[2] for line in staged if line.startswith("160000")]
    for name in filter(None, [*git("ls-files", "-z", "--others", "--directory").split("\0"), *submodules]):
        link = tree / name
        with suppress(OSError):
            link.rmdir()  # git leaves an empty folder in the place of a submodule
        if not os.path.lexists(link) and link.name != "__pycache__":
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(root / name, target_is_directory=(root / name).is_dir())

    def moved(path: str) -> str:
        real = Path(path).resolve()
        return str((tree / real.relative_to(root)).resolve()) if real.is_relative_to(root) else path

    # An untracked spider may import something that the commit lacks, which must not stop this one.
    defaults = {**job.defaults, "SPIDER_LOADER_WARN_ONLY": True}
    return replace(job, project=moved(job.project), import_paths=[*map(moved, job.import_paths)], defaults=defaults)


def _against_feed(runner: Runner, job: Job, feed: Path, fetch: bool, progress: Progress) -> Diff:
    """Have Scrapy export the replay's items in the feed's format, so that both sides are serialized alike."""
    if feed.suffix.lower() not in FEED_FORMATS:
        raise ConfigError(f"{feed} is no feed that can be compared; use .jsonl, .json or .csv")
    old_path = runner.folder / "feed.db"
    with closing(sqlite3.connect(old_path)) as database:
        database.executescript(f"{SCHEMA}; INSERT INTO pages VALUES ({START}, NULL, 0, '', '', '');")
    _load_feed(feed, old_path)
    exported = runner.folder / ("feed.csv" if feed.suffix.lower() == ".csv" else "feed.jsonl")
    (new,) = _run(runner, [replace(job, feed=str(exported))], fetch, progress)
    _load_feed(exported, new.path)
    return compare(Results(old_path), new, are_feeds=True)


def _load_feed(feed: Path, results: Path) -> None:
    with closing(sqlite3.connect(results)) as database, database:
        database.execute("DELETE FROM items")
        try:
            database.executemany(
                f"INSERT INTO items VALUES ({START}, ?)", ([json.dumps(item)] for item in _items(feed))
            )
        except OSError as error:
            raise ConfigError(f"{feed} can't be read: {error.strerror}") from None
        except (ValueError, csv.Error) as error:
            raise ConfigError(f"{feed} isn't one crawl's feed in UTF-8: {error}") from None


def _items(feed: Path) -> Iterator[dict[str, Any]]:
    csv.field_size_limit(2**31 - 1)
    with feed.open(encoding="utf-8-sig", newline="") as file:
        kind = FEED_FORMATS[feed.suffix.lower()]
        lines = (json.loads(line) for line in file if line.strip())
        for item in _rows(file) if kind == "csv" else json.load(file) if kind == "json" else lines:
            if not isinstance(item, dict):
                raise ValueError("it holds something other than items")
            yield item


def _rows(file: IO[str]) -> Iterator[dict[str, Any]]:
    """Yield the rows of a CSV file that aren't blank. A spreadsheet may have saved it with another separator."""
    separator = max(",;\t", key=file.readline().count)
    file.seek(0)
    rows = csv.DictReader(file, delimiter=separator)
    return (row for row in rows if any(str(cell or "").strip() for cell in row.values()))
