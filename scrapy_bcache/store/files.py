"""The `data/` of a policy."""

import os
import secrets
import shutil
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Protocol

from .location import Location, make_private_folder, path_in
from .models import BLOCK_BYTES

READ_BYTES = 2**16
DRAFT_SUFFIX = ".tmp"  # of a file that is still being written
IN_USE = (5, 32)  # the codes with which Windows refuses to delete or replace a file that somebody has open


class Files(Protocol):
    """A flat folder of files that are written in one step, and never changed in place."""

    label: str  # equal for the same place

    def read(self, name: str) -> bytes | None:
        """Return a file's content, or None if there is no such file."""

    def write(self, files: Mapping[str, bytes]) -> None:
        """Write files, each so that it is either whole or absent."""

    def missing(self, names: Collection[str]) -> list[str]:
        """Return those of these names that have no file."""

    def delete(self, names: Collection[str]) -> None:
        """Delete those of these files that exist."""

    def names(self) -> Iterator[str]:
        """Yield the name of every file."""


class Folder:
    """Files on a file system, local or shared, that only their owner can read."""

    def __init__(self, path: Path) -> None:
        self.label = os.path.realpath(path)
        self._path = path
        self._prefix = f"{path}{os.sep}"

    def create(self) -> None:
        """Make the folder, and the policy's folder above it."""
        make_private_folder(self._path.parent)
        make_private_folder(self._path)

    def read(self, name: str) -> bytes | None:
        try:
            file = os.open(self._prefix + name, os.O_RDONLY | getattr(os, "O_BINARY", 0))
        except FileNotFoundError:
            return None
        try:
            # Most files take one read. A file object would make twice as many system calls.
            parts = [os.read(file, READ_BYTES)]
            while len(parts[-1]) == READ_BYTES:
                parts.append(os.read(file, READ_BYTES))
            return b"".join(parts)
        finally:
            os.close(file)

    def write(self, files: Mapping[str, bytes]) -> None:
        for name, data in files.items():
            try:
                self._write(name, data)
            except FileNotFoundError:  # the folder is new, or `shrink` has just replaced it
                self.create()
                self._write(name, data)

    def _write(self, name: str, data: bytes) -> None:
        draft = f"{self._prefix}.{secrets.token_hex(8)}{DRAFT_SUFFIX}"
        try:
            with open(draft, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                file.write(data)
            with _unless_in_use():  # the file that is there has the same content, or will be found damaged
                os.replace(draft, self._prefix + name)
                return
            os.unlink(draft)
        except BaseException:
            with suppress(OSError):
                os.unlink(draft)
            raise

    def missing(self, names: Collection[str]) -> list[str]:
        return [name for name in names if not os.path.exists(self._prefix + name)]

    def delete(self, names: Collection[str]) -> None:
        for name in names:
            with suppress(FileNotFoundError), _unless_in_use():  # it stays as an orphan, for `check --fix`
                os.unlink(self._prefix + name)

    def own_size(self) -> int:
        """Return the disk that the list of names takes, which most file systems never shrink."""
        return self._path.stat().st_size if self._path.is_dir() else 0

    def shrink(self) -> None:
        """Put a new folder in the place of one that has grown and is now empty. The rename fails unless it is."""
        if self.own_size() <= BLOCK_BYTES or next(self.names(), None) is not None:
            return
        fresh = self._path.with_name("data.new")
        with suppress(OSError):
            fresh.mkdir(exist_ok=True)
            shutil.copymode(self._path, fresh)
            old, new = self._path.stat(), fresh.stat()
            if old.st_uid == new.st_uid and old.st_gid == new.st_gid:  # or its owner might lose the folder
                fresh.rename(self._path)
        with suppress(OSError):
            fresh.rmdir()

    def age(self, name: str) -> float:
        """Return the seconds since a file was last written to, or 0 if it has gone."""
        try:
            return time.time() - os.stat(self._prefix + name).st_mtime
        except FileNotFoundError:
            return 0

    def names(self) -> Iterator[str]:
        with suppress(FileNotFoundError), os.scandir(self._path) as found:
            yield from (file.name for file in found if not file.is_dir())


@contextmanager
def _unless_in_use() -> Iterator[None]:
    try:
        yield
    except PermissionError as error:
        if getattr(error, "winerror", None) not in IN_USE:
            raise


def open_files(location: Location) -> Files:
    """Return the files of a location: in its own folder, in a shared one, or in a bucket."""
    if not location.data_url:
        return Folder(location.folder / "data")
    is_file_url = location.data_url.lower().startswith("file:")
    if is_file_url or "://" not in location.data_url:
        shared = Path(path_in(location.data_url) if is_file_url else location.data_url)
        return Folder(shared.expanduser() / location.name / "data")
    from .bucket import Bucket

    return Bucket(location.data_url, location.name, location.s3_options)
