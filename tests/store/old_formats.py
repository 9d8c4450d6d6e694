"""Put the fixture of an earlier format on any back end, in the tables that its release made."""

from pathlib import Path

import sqlalchemy as sa

from scrapy_bcache.store import schema
from scrapy_bcache.store.database import open_database
from scrapy_bcache.store.files import open_files
from scrapy_bcache.store.models import FORMAT

FIXTURES = [Path(__file__).parent.parent / "fixtures" / f"format-{number}" for number in range(1, FORMAT)]


def install(fixture, location, policy_id=1):
    source = sa.create_engine(f"sqlite:///file:{fixture / 'requests.db'}?immutable=1&uri=true")
    target = open_database(location)
    found, made = sa.MetaData(), sa.MetaData()
    found.reflect(source, only=lambda name, _: name.startswith("bcache_"))
    for table in found.tables.values():
        sa.Table(table.name, made, *map(_column, table.columns))
    with source.connect() as reading, target.engine.begin() as writing:
        made.create_all(writing)
        for name, table in found.tables.items():
            rows = [_moved(row._asdict(), policy_id) for row in reading.execute(sa.select(table))]
            if name == "bcache_policies":
                rows = [{**row, "id": policy_id, "name": target.policy_name} for row in rows]
            if rows:
                writing.execute(sa.insert(made.tables[name]), rows)
    source.dispose()
    target.close()
    open_files(location).write({file.name: file.read_bytes() for file in (fixture / "data").iterdir()})


def _column(column):
    kind = column.type.as_generic()
    if isinstance(kind, sa.LargeBinary):
        kind = schema.Digest() if column.primary_key or column.name in ("name", "key", "serves") else schema.Blob()
    elif column.name == "fetched":
        kind = sa.Double()
    elif column.name == "id":
        kind = sa.Integer()
    return sa.Column(
        column.name,
        kind,
        primary_key=column.primary_key,
        autoincrement=column.table.name == "bcache_blobs" and column.primary_key,
    )


def _moved(row, policy_id):
    """The rows of one policy after another's have other ids."""
    changed = {name: row[name] + 100 * policy_id for name in ("id", "entry") if name in row}
    return {**row, **changed, **({"policy": policy_id} if "policy" in row else {})}
