"""Finding and opening the policy that a command line names."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from ..crawl.options import Options
from ..policy import Policy
from ..store.checking import advice_on_damage
from ..store.location import DATABASE_FILE, Location


def locate(options: Options, policy: str) -> Location:
    """Find a policy by its name under BCACHE_DIR or, failing that, by its path."""
    named = options.location(policy)
    path = Path(policy).expanduser()
    is_path = (path / DATABASE_FILE).exists() or os.sep in policy or policy in (".", "..")
    if (named.folder / DATABASE_FILE).exists() or not is_path:
        return named
    return replace(named, folder=Path(os.path.abspath(path)))


def open_policy(location: Location) -> Policy:
    """Open the existing policy at a location."""
    return Policy(location.folder, database_url=location.database_url, data_url=location.data_url)


@contextmanager
def opened(options: Options, name: str) -> Iterator[Policy]:
    """Open the policy that the user named. If it turns out damaged, the error says what to do."""
    with advice_on_damage(), open_policy(locate(options, name)) as policy:
        yield policy
