"""A policy from Python: what the commands do, as methods."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from .compaction.compact import Compaction, Progress, compact
from .compaction.settings import check_settings, load_settings
from .store.location import Location
from .store.store import Store


class Policy:
    """An existing policy, by its folder. With a shared database, the folder's name is the policy's."""

    def __init__(
        self, folder: str | PathLike[str], *, database_url: str | None = None, data_url: str | None = None
    ) -> None:
        self.store = Store(Location(Path(folder).expanduser().absolute(), database_url, data_url))

    def compact(
        self,
        settings: Mapping[str, Any] | None = None,
        *,
        dry_run: bool = False,
        progress: Progress | None = None,
    ) -> Compaction:
        """`settings` (max_bytes, strategy, priority) beat those in the policy's settings.yaml."""
        chosen = load_settings(self.store.location.folder, check_settings(settings or {}))
        return compact(self.store, chosen, dry_run=dry_run, progress=progress)

    def close(self) -> None:
        self.store.close()

    def __enter__(self) -> "Policy":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
