"""What a crawl notes about the requests that it has made."""

import sqlite3
from contextlib import suppress
from pathlib import Path
from typing import Any

NOTES_IN_MEMORY = 50_000


class Scratch:
    """A dict whose older notes go to a scratch database, so that memory doesn't grow with the crawl.

    With a JOBDIR, that is a file there, and a pause loses nothing. If the disk fails, the notes stay in memory.
    """

    def __init__(self, job_folder: str | None) -> None:
        self._file = Path(job_folder, "bcache.db") if job_folder else None
        self._recent: dict[bytes, int | str] = {}
        self._limit = NOTES_IN_MEMORY
        self._db: sqlite3.Connection | None = None
        if self._file and self._file.exists():
            self._write()

    def get(self, name: bytes) -> Any:
        """Return the note with this name, or None."""
        if self._db is None or name in self._recent:
            return self._recent.get(name)
        with suppress(sqlite3.Error):
            row = self._db.execute("SELECT value FROM notes WHERE name = ?", [name]).fetchone()
            return None if row is None else row[0]
        return None

    def put(self, name: bytes, value: int | str) -> None:
        """Add a note or replace it."""
        self._recent[name] = value
        if len(self._recent) >= self._limit:
            self._write()

    def close(self, is_finished: bool) -> None:
        """Keep the notes for a crawl that will be resumed, and drop those of a finished one."""
        if self._file and not is_finished:
            self._write()
        if self._db is not None:
            self._db.close()
        self._db, self._recent = None, {}
        if self._file and is_finished:
            self._file.unlink(missing_ok=True)

    def _write(self) -> None:
        try:
            if self._db is None:
                if self._file:
                    self._file.parent.mkdir(parents=True, exist_ok=True)
                # With no name, SQLite makes a temporary file, and deletes it itself.
                self._db = sqlite3.connect(self._file or "", check_same_thread=False)
                # The journal stays on disk. Names are hashes, so one write changes nearly every page of the file.
                self._db.execute("PRAGMA synchronous = OFF")
            with self._db:
                self._db.execute("CREATE TABLE IF NOT EXISTS notes (name BLOB PRIMARY KEY, value) WITHOUT ROWID")
                self._db.executemany("INSERT OR REPLACE INTO notes VALUES (?, ?)", sorted(self._recent.items()))
            self._recent, self._limit = {}, NOTES_IN_MEMORY
        except (sqlite3.Error, OSError):
            self._limit *= 2
