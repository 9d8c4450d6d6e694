"""Make an empty policy."""

import secrets
from contextlib import closing

import sqlalchemy as sa

from . import history
from .database import SQLite, exclusively, open_database
from .location import Location, make_private_folder
from .models import FORMAT
from .schema import policies
from .store import Failures, policy_row

SALT_BYTES = 16


def create_policy(location: Location) -> None:
    """Make an empty policy, unless somebody else just has."""
    with closing(open_database(location)) as database, Failures(database):
        if isinstance(database, SQLite) or not location.data_url:
            make_private_folder(location.folder)
        if not location.data_url:
            make_private_folder(location.folder / "data")

        with exclusively(database, "create"):
            if policy_row(database) is not None:
                return
            insert = sa.insert(policies).values(
                name=database.policy_name,
                salt=secrets.token_bytes(SALT_BYTES),
                format=FORMAT,
                total=0,
                clock=0,
                sweeps=0,
            )
            with database.engine.begin() as connection:
                database.create(connection)
                history.create_tables(connection)
                connection.execute(insert)
