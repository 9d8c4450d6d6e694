"""Where a policy lives, and its own folder."""

import hashlib
import os
import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote

from ..errors import ConfigError

DATABASE_FILE = "requests.db"
OWN_NAMES = (DATABASE_FILE, "data", "settings.yaml", ".lock")
MAX_NAME_LENGTH = 120


@dataclass(frozen=True)
class Location:
    """A policy's folder, and the shared database and files that it may use instead of its own."""

    folder: Path  # holds settings.yaml, and whatever the two URLs don't put elsewhere
    database_url: str | None = field(default=None, repr=False)
    data_url: str | None = field(default=None, repr=False)

    @property
    def name(self) -> str:
        return self.folder.name


def folder_name(policy: str) -> str:
    """Return a policy's name as one harmless path component. Different names stay different."""
    if not isinstance(policy, str) or not policy:
        raise ConfigError(f"a policy's name must be some text, not {policy!r}")
    name = re.sub(r"[^\w .@+=,-]", lambda found: quote(found[0], safe="", errors="surrogatepass"), policy)
    name = re.sub(r"^\.", "%2E", name)
    if len(name.encode()) > MAX_NAME_LENGTH:
        return f"{name[:20]}%-{hashlib.sha256(name.encode()).hexdigest()[:32]}"
    return name


def make_private_folder(path: Path) -> None:
    """Make a folder that only its owner can read, since pages may be private."""
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    # A folder that holds other things too is left as it is; what the policy puts there is private anyway.
    if path.stat().st_mode & 0o077 and all(name.startswith(OWN_NAMES) for name in os.listdir(path)):
        with suppress(PermissionError):  # it is somebody else's, who chose to share it
            path.chmod(0o700)
