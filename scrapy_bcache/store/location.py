"""Where a policy lives, and its own folder."""

import hashlib
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

from ..errors import ConfigError

DATABASE_FILE = "requests.db"
SETTINGS_FILE = "settings.yaml"
OWN_NAMES = (DATABASE_FILE, "data", SETTINGS_FILE, ".lock")
MAX_NAME_LENGTH = 120
_UNSAFE = re.compile(r"[^\w .@+=,-]")
# Windows takes the first kind for devices, and drops a dot or a space at the end.
_RESERVED = re.compile(r"(con|prn|aux|nul|(com|lpt)[0-9¹²³]) *(\..*)?|.*[. ]", re.IGNORECASE)


@dataclass(frozen=True)
class Location:
    """A policy's folder, and the shared database and files that it may use instead of its own."""

    folder: Path  # holds settings.yaml, and whatever the two URLs don't put elsewhere
    database_url: str | None = field(default=None, repr=False)
    data_url: str | None = field(default=None, repr=False)
    # Scrapy's AWS_* settings by their names, for whatever an s3:// data URL leaves unsaid.
    s3_options: Mapping[str, str] = field(default_factory=dict, repr=False, compare=False)

    @property
    def name(self) -> str:
        return self.folder.name


def folder_name(policy: str) -> str:
    """Return a policy's name as one harmless path component. Different names stay different."""
    if not isinstance(policy, str) or not policy:
        raise ConfigError(f"a policy's name must be some text, not {policy!r}")
    name = _UNSAFE.sub(lambda found: quote(found[0], safe="", errors="surrogatepass"), policy)
    if name.startswith("."):  # it would be hidden, or with `..` lead out of the cache's folder
        name = "%2E" + name[1:]
    if len(name.encode()) > MAX_NAME_LENGTH:  # no short name has "%-", since a "%" is itself escaped
        return f"{name[:20]}%-{hashlib.sha256(name.encode()).hexdigest()[:32]}"
    return name


def policy_folder(parent: Path, policy: str) -> Path:
    """Return the folder for a local policy with this name, which is safe on every file system.

    That is `folder_name`, unless Windows reserves the name or a neighbour has it in another case, as `Shop` does for
    `shop`. Then it gets a prefix. A folder that exists is always found, whichever way it was named.
    """
    name = folder_name(policy)
    prefixed = f"%{hashlib.sha256(name.encode()).hexdigest()[:8]}-{name}%"
    try:
        neighbours = os.listdir(parent)
    except OSError:
        neighbours = []
    if prefixed in neighbours:
        return parent / prefixed
    if name in neighbours:
        return parent / name
    differs_only_in_case = name.casefold() in map(str.casefold, neighbours)
    if differs_only_in_case or _RESERVED.fullmatch(name):
        return parent / prefixed
    return parent / name


def path_in(file_url: str, on_windows: bool = os.name == "nt") -> str:
    """Return the path that a `file:` URL names. On Windows it may have a drive, or a host for a UNC path."""
    parts = urlsplit(file_url)
    host = parts.netloc
    path = unquote(parts.path)
    if host.lower() in ("", "localhost"):
        return re.sub("^/(?=[A-Za-z]:)", "", path) if on_windows else path
    if not on_windows:
        raise ConfigError("a file:// data URL can't name a host here; write file:///FOLDER, with three slashes")
    is_a_drive = host.endswith(":")  # as in file://C:/cache
    return host + path if is_a_drive else f"//{host}{path}"


def make_private_folder(path: Path) -> None:
    """Make a folder that only its owner can read, since pages may be private."""
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    # A folder that holds other things too is left as it is; what the policy puts there is private anyway.
    is_open_to_others = path.stat().st_mode & 0o077
    if is_open_to_others and all(name.startswith(OWN_NAMES) for name in os.listdir(path)):
        with suppress(PermissionError):  # it is somebody else's, who chose to share it
            path.chmod(0o700)
