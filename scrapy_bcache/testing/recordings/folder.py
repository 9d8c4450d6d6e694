"""Replace a recording's files at one stroke, so that neither a kill nor a full disk leaves half of each.

The new files are written to a folder `.draft`. Renaming that to `.pending` is the moment at which they count. They are
then moved to their places, and until that is done a reader looks in `.pending` first.
"""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from ...errors import ConfigError

PAGES = "pages"
RESPONSE_SUFFIX = ".response.json"
BODY_SUFFIXES = (".html", ".xml", ".json", ".txt", ".bin")
DRAFT = ".draft"
PENDING = ".pending"


def path_to_read(folder: Path, name: str) -> Path:
    """Return where one of a recording's files is now."""
    pending = folder / PENDING / name
    return pending if pending.exists() else folder / name


def replace_files(folder: Path, files: Mapping[str, bytes]) -> None:
    """Write the files that have changed, and delete those of pages that have gone. Other files are left alone."""
    try:
        _move_pending(folder)
        changed = {name: content for name, content in files.items() if not _has(folder / name, content)}
        if changed:
            _write_draft(folder / DRAFT, changed)
            (folder / DRAFT).rename(folder / PENDING)
            _move_pending(folder)
        _delete_outdated(folder, files)
    except OSError as error:
        raise ConfigError(f"{folder} can't be written: {error.strerror}") from None
    finally:
        shutil.rmtree(folder / DRAFT, ignore_errors=True)


def _has(file: Path, content: bytes) -> bool:
    return file.is_file() and file.read_bytes() == content


def _write_draft(draft: Path, files: Mapping[str, bytes]) -> None:
    shutil.rmtree(draft, ignore_errors=True)
    (draft / PAGES).mkdir(parents=True)
    for name, content in files.items():
        with (draft / name).open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())


def _move_pending(folder: Path) -> None:
    pending = folder / PENDING
    if not pending.exists():
        return
    (folder / PAGES).mkdir(exist_ok=True)
    for file in [path for path in pending.rglob("*") if path.is_file()]:
        file.replace(folder / file.relative_to(pending))
    shutil.rmtree(pending)


def _delete_outdated(folder: Path, files: Mapping[str, bytes]) -> None:
    for response_file in sorted((folder / PAGES).glob(f"*{RESPONSE_SUFFIX}")):
        page = response_file.name.removesuffix(RESPONSE_SUFFIX)
        for suffix in *BODY_SUFFIXES, RESPONSE_SUFFIX:
            name = f"{PAGES}/{page}{suffix}"
            if name not in files:
                (folder / name).unlink(missing_ok=True)
