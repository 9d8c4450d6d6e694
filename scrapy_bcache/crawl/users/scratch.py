"""What a crawl notes about the requests that it has made."""

import sqlite3
from enum import Enum
from pathlib import Path
from typing import Any

NOTES_IN_MEMORY = 20_000


class Note(bytes, Enum):
    """The kinds of note. Unless it says otherwise, one is about some equal requests, named by the first one's key."""

    MARK = b"m"  # of the crawl itself, which a resumed run keeps
    COUNT = b"c"  # how many of them one parent has made
    FIRST = b"f"  # the key of the first one's entry in hexadecimal, a space, and that request's parent
    REPEATED = b"r"  # one of them has been a repeat
    UNSEEN = b"u"  # the first was a hit with cookies, so the server has yet to see it


class Scratch:
    """Notes on a crawl's requests. Older ones go to a scratch database, so that memory doesn't grow with the crawl.

    With a JOBDIR, that is a file there, and a pause loses nothing.
    """

    def __init__(self, job_folder: str | None) -> None:
        self._file = Path(job_folder, "bcache.db") if job_folder else None
        if self._file:
            self._file.parent.mkdir(parents=True, exist_ok=True)
        self._db = sqlite3.connect(self._file or "", check_same_thread=False)
        self._db.executescript(
            "PRAGMA journal_mode = MEMORY; PRAGMA synchronous = OFF;"
            "CREATE TABLE IF NOT EXISTS notes (name BLOB PRIMARY KEY, value) WITHOUT ROWID"
        )
        self._has_rows = self._db.execute("SELECT 1 FROM notes").fetchone() is not None
        self._recent: dict[bytes, int | str] = {}

    def get(self, kind: Note, subject: bytes = b"") -> Any:
        """Return the note of this kind about a subject, or None."""
        name = kind + subject
        if name in self._recent or not self._has_rows:
            return self._recent.get(name)
        row = self._db.execute("SELECT value FROM notes WHERE name = ?", [name]).fetchone()
        return row and row[0]

    def put(self, kind: Note, subject: bytes, value: int | str) -> None:
        """Add a note or replace it."""
        self._recent[kind + subject] = value
        if len(self._recent) >= NOTES_IN_MEMORY:
            self._write()

    def close(self, is_finished: bool) -> None:
        """Keep the notes for a crawl that will be resumed, and drop those of a finished one."""
        if self._file and not is_finished:
            self._write()
            self._db.commit()
        self._db.close()
        if self._file and is_finished:
            self._file.unlink(missing_ok=True)

    def _write(self) -> None:
        self._db.executemany("INSERT OR REPLACE INTO notes VALUES (?, ?)", sorted(self._recent.items()))
        self._recent, self._has_rows = {}, True
