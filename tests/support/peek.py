"""Look into a policy's folder as a user would, with no help from the package."""

import sqlite3
from contextlib import closing

import zstandard


def query(policy, sql, *parameters):
    with closing(sqlite3.connect(policy / "requests.db")) as db, db:
        return db.execute(sql, parameters).fetchall()


def record_ids(policy, url=None):
    return sorted(id for found, id in query(policy, "SELECT url, id FROM requests") if url in (None, found))


def urls(policy):
    return sorted({url for (url,) in query(policy, "SELECT url FROM requests")})


def bodies(policy):
    files = [file.read_bytes() for file in (policy / "data").iterdir()]
    return sorted(zstandard.decompress(data) if data.startswith(b"\x28\xb5\x2f\xfd") else data for data in files)


def data_bytes(policy):
    return sum(file.stat().st_size for file in (policy / "data").iterdir())


def contents(folder):
    return {str(file.relative_to(folder)): file.read_bytes() for file in folder.rglob("*") if file.is_file()}
