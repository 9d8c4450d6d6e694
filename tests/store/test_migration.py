"""A policy of an earlier format opens whole, wherever it lives and whenever its migration is cut short."""

import itertools
import shutil
from dataclasses import replace

import pytest
import sqlalchemy as sa

from scrapy_bcache import Policy, StoreError
from scrapy_bcache.older import migration, moving
from scrapy_bcache.store.database import open_database
from scrapy_bcache.store.files import open_files
from scrapy_bcache.store.location import Location
from tests.store import old_formats
from tests.support import peek
from tests.support.door import assert_sound, open_at
from tests.test_formats import ITEMS, Shop


def facts(opened):
    """All that a policy holds, as its methods show it."""
    entries = sorted(opened.entries(), key=lambda entry: entry.url)
    return (
        [(entry.url, entry.head, entry.body, entry.layout, entry.fetched, entry.traces) for entry in entries],
        sorted((read.url, read.id, read.ts) for entry in entries for read in opened.reads(entry.url)),
        sorted((change.url, change.status) for change in opened.changes()),
    )


@pytest.fixture(scope="module", params=old_formats.FIXTURES, ids=lambda path: path.name)
def fixture(request):
    return request.param


@pytest.fixture
def old(policy, fixture):
    shutil.copytree(fixture, policy)
    return policy


@pytest.fixture(scope="module")
def expected(tmp_path_factory, fixture):
    with Policy(shutil.copytree(fixture, tmp_path_factory.mktemp("migrated") / "test")) as opened:
        return facts(opened)


def test_records_keep_their_ids_and_times(old):
    records = "SELECT url, id, ts FROM requests ORDER BY url, id"
    before = peek.query(old, records)
    with Policy(old) as opened:
        assert [page.trimmed for page in opened.pages()].count(True) == 2
    assert peek.query(old, records) == before
    assert not set(migration.OLD_TABLES) & {name for (name,) in peek.query(old, "SELECT name FROM sqlite_master")}


def test_a_shared_policy_replays_and_its_neighbour_waits_for_its_turn(location, shared, crawl, fixture, expected):
    if not location.database_url:
        location = replace(location, database_url=f"sqlite:///{location.folder.parent.parent / 'shared.db'}")
    neighbour = replace(location, folder=location.folder.with_name("neighbour"))
    old_formats.install(fixture, location)
    old_formats.install(fixture, neighbour, 2)
    settings = {**shared, "BCACHE_DATABASE_URL": location.database_url, "BCACHE_OFFLINE": True}
    with open_at(location) as opened:
        assert facts(opened) == expected
    assert crawl(Shop, **settings, BCACHE_ONLY_CHANGED=True).stats["bcache/item_unchanged"] == 5
    assert crawl(Shop, **settings).items == ITEMS
    with open_at(neighbour) as opened:
        assert facts(opened) == expected
        assert_sound(opened)


class Killed(BaseException):
    pass


def test_a_migration_that_stops_at_any_commit_loses_nothing(location, fixture, expected, monkeypatch):
    """Each attempt gets one commit further. `test_faults.py` has real kills, at every statement."""
    monkeypatch.setattr(moving, "PAGES_AT_ONCE", 2)
    if location.database_url:
        old_formats.install(fixture, location)
    else:
        shutil.copytree(fixture, location.folder)
    for allowed in itertools.count():
        commits = iter(range(allowed))

        def commit(connection, commits=commits):
            if next(commits, None) is None:
                connection.connection.rollback()
                raise Killed

        sa.event.listen(sa.Engine, "commit", commit)
        try:
            open_at(location).close()
            break
        except Killed:
            continue
        finally:
            sa.event.remove(sa.Engine, "commit", commit)
    assert allowed > (0 if fixture.name == "format-3" else 3)
    with open_at(location) as opened:
        assert facts(opened) == expected
        assert_sound(opened)


def test_files_that_are_out_of_reach_meanwhile_are_not_lost(old, expected, tmp_path):
    Policy(old, data_url=str(tmp_path / "typo")).close()
    with Policy(old) as opened:
        assert facts(opened) == expected
        assert_sound(opened)


def test_a_long_migration_shows_its_progress(policy, monkeypatch, capsys):
    old = shutil.copytree(old_formats.FIXTURES[0], policy)
    monkeypatch.setattr(moving, "QUIET_SECONDS", 0)
    Policy(old).close()
    assert "6/6" in capsys.readouterr().err
    Policy(old).close()
    assert capsys.readouterr().err == ""


def test_only_a_policy_of_format_3_and_its_copies_say_that_they_have_such_pages(old, fixture, tmp_path):
    is_format_3 = fixture.name == "format-3"
    for copy, read_only in (tmp_path / "copy of the old", True), (tmp_path / "copy of the migrated", False):
        with Policy.at(Location(old), read_only=read_only) as opened:
            assert opened.has_pages_of_format_3() == is_format_3
            assert opened.has_older_pages() != is_format_3
            opened.copy_to(copy)
        with Policy(copy) as opened:
            assert opened.has_pages_of_format_3() == is_format_3
    with Policy.create(tmp_path / "new") as opened:
        assert not opened.has_pages_of_format_3()


def test_a_read_only_crawl_replays_an_older_policy_and_leaves_every_byte(old, fixture, crawl):
    assert crawl(Shop, BCACHE_READ_ONLY=True, BCACHE_OFFLINE=True).items == ITEMS
    assert peek.contents(old) == peek.contents(fixture)


def test_reading_only_leaves_a_shared_policy_as_it_is(location, fixture, expected):
    if not location.database_url:
        location = replace(location, database_url=f"sqlite:///{location.folder.parent.parent / 'shared.db'}")
    old_formats.install(fixture, replace(location, folder=location.folder.with_name("neighbour")), 2)
    old_formats.install(fixture, location)
    before = all_rows_and_files(location)
    with Policy.at(location, read_only=True) as opened:
        assert facts(opened) == expected
        with pytest.raises(StoreError, match="only for reading"):
            opened.delete("*")
    assert all_rows_and_files(location) == before


def all_rows_and_files(location):
    database, found = open_database(location), sa.MetaData()
    with database.engine.connect() as connection:
        found.reflect(connection)
        rows = {name: connection.execute(sa.select(table)).all() for name, table in found.tables.items()}
    database.close()
    return rows, sorted(open_files(location).names())
