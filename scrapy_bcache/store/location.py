"""Where a policy lives."""

import hashlib
import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote

from ..errors import ConfigError

DATABASE_FILE = "requests.db"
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
    """A policy's name as one harmless path component. Different names stay different."""
    if not isinstance(policy, str) or not policy:
        raise ConfigError(f"a policy's name must be some text, not {policy!r}")
    name = re.sub(r"[^\w .@+=,-]", lambda found: quote(found[0], safe="", errors="surrogatepass"), policy)
    name = re.sub(r"^\.", "%2E", name)
    if len(name.encode()) > MAX_NAME_LENGTH:
        return f"{name[:20]}%-{hashlib.sha256(name.encode()).hexdigest()[:32]}"
    return name
