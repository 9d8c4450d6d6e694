"""The store, on every back end."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import sqlalchemy as sa

from scrapy_bcache import ConfigError, NewerFormat
from scrapy_bcache.compaction.compact import make_room
from scrapy_bcache.compaction.settings import PolicySettings
from scrapy_bcache.store import edits, index, schema
from scrapy_bcache.store.location import Location
from scrapy_bcache.store.models import FORMAT, Kind
from tests.support.door import assert_sound, download, entry_at, look_up, open_at
from tests.support.pages import Names, Prices, product, shop

RECRAWL = {"BCACHE_REFRESH": True, "BCACHE_ONLY_CHANGED": True}


def save(policy, *saves):
    return policy.save(saves)


def stored(policy):
    return list(index.with_traces(policy.store, policy.store.entry_rows()))


def copy(policy, location):
    return policy.copy_to(location.folder, database_url=location.database_url, data_url=location.data_url)


def test_urls_of_any_length_script_and_case_are_kept_apart(opened):
    urls = [
        "http://h/a",
        "http://h/A",
        "http://h/a ",
        "http://h/日本語😀",
        "http://h/'; DROP TABLE %s;--",
        "http://h/" + "x" * 100_000,
    ]
    save(opened, *(download(opened, url, product(n)) for n, url in enumerate(urls)))
    assert [entry.url for entry in opened.entries()] == urls
    assert [look_up(opened, url)[0] for url in urls] == [f"Name {n}" for n in range(len(urls))]
    assert_sound(opened)


def test_heads_are_found_by_their_url_newest_first(opened):
    for number in range(3):
        made = download(opened, "http://h/", product(number), extras={"n": number})
        save(opened, replace(made, entry=replace(made.entry, key=bytes([number]))))
    assert [notes.extras["n"] for _, notes in opened.descriptions_at("http://h/", limit=2)] == [2, 1]
    assert opened.descriptions_at("http://h/other") == []


def test_a_deleted_base_leaves_the_others_whole(opened):
    pages = {f"http://h/{n}": product(n, extra=product(9, size=20_000)) for n in range(4)}
    save(opened, *(download(opened, url, html) for url, html in pages.items()))
    assert opened.delete("http://h/0") == 1
    assert [entry_at(opened, url).body.decode() for url in list(pages)[1:]] == list(pages.values())[1:]
    assert_sound(opened)


def test_policies_in_one_database_do_not_mix(opened, location):
    with open_at(replace(location, folder=location.folder.with_name("TEST")), create=True) as other:
        save(opened, download(opened, "http://h/", product(0)))
        save(other, download(other, "http://h/", product(0)))
        assert other.compact({"max_bytes": 1}).pages_deleted == 1
    assert look_up(opened, "http://h/")[0] == "Name 0"
    assert_sound(opened)


def test_many_pages_are_scanned_and_evicted_in_order(opened, monkeypatch):
    monkeypatch.setattr("scrapy_bcache.store.store.BATCH", 7)
    save(opened, *(download(opened, f"http://h/{n}", product(n)) for n in range(10, 40)))
    thin = opened.compact(dry_run=True).bytes_after
    done = opened.compact({"max_bytes": thin * 10 // 30 + 300})
    assert [entry.url for entry in opened.entries()] == [f"http://h/{n}" for n in range(30, 40)]
    assert (done.pages_trimmed, done.pages_deleted) == (10, 20)
    assert_sound(opened)


def test_reads_carry_over_to_a_new_body_and_the_old_file_goes(opened):
    save(opened, download(opened, "http://h/", product(0), "footer::text"))
    save(opened, download(opened, "http://h/", product(1)))
    opened.compact()
    assert [look_up(opened, "http://h/", query)[0] for query in ("h1::text", "footer::text")] == [
        "Name 1",
        "Footer 1",
    ]
    assert_sound(opened)


@pytest.mark.parametrize("meanwhile", ["trimmed", "deleted", "replaced", "replaced and trimmed"])
def test_a_read_is_not_lost_whatever_happens_before_it_is_saved(opened, meanwhile):
    save(opened, download(opened, "http://h/", product(0)))
    _, late = look_up(opened, "http://h/", "footer::text")
    if "replaced" in meanwhile:
        save(opened, download(opened, "http://h/", product(0, token="new")))
    if meanwhile != "replaced":
        opened.compact({"max_bytes": 1 if meanwhile == "deleted" else None})
    save(opened, late)
    assert opened.compact().pages_trimmed == 1
    assert look_up(opened, "http://h/", "footer::text")[0] == "Footer 0"
    assert_sound(opened)


def test_a_read_is_not_lost_if_a_newer_version_is_trimmed_while_it_is_being_saved(opened, monkeypatch):
    save(opened, download(opened, "http://h/", product(0)))
    _, late = look_up(opened, "http://h/", "footer::text")
    save(opened, download(opened, "http://h/", product(0, token="new")))
    by_key = opened.store.entries_by_key
    monkeypatch.setattr(opened.store, "entries_by_key", lambda keys: (by_key(keys), opened.compact())[0])
    save(opened, late)
    opened.compact()
    assert look_up(opened, "http://h/", "footer::text")[0] == "Footer 0"


def test_a_late_read_never_brings_back_a_page_that_has_really_changed(opened):
    save(opened, download(opened, "http://h/", product(0)))
    _, late = look_up(opened, "http://h/", "footer::text")
    save(opened, download(opened, "http://h/", product(1)))
    opened.compact()
    save(opened, late)
    assert look_up(opened, "http://h/")[0] == "Name 1"


def test_a_rewrite_is_called_off_if_the_page_has_been_used_since(opened):
    save(opened, download(opened, "http://h/", product(0)))
    (page,) = stored(opened)
    save(opened, look_up(opened, "http://h/")[1])
    assert edits.rewrite(opened.store, [edits.Rewrite(page, None)]) == []
    assert look_up(opened, "http://h/")[0] == "Name 0"


def test_timestamps_follow_the_order_of_writing_whatever_the_clocks_say(opened, location, monkeypatch):
    with open_at(location) as behind:
        monkeypatch.setattr(behind.store, "now", lambda: 1.0)
        for n, writer in enumerate([opened, behind, opened, behind]):
            save(writer, download(writer, f"http://h/{n}", product(n)))
    oldest_first = [record.entry for record in index.oldest(opened.store, Kind.READS)]
    assert oldest_first == [page.entry for page in opened.pages()]
    assert len({row.ts for page in stored(opened) for row in page.traces}) == 8


def test_writers_and_compactions_at_once_lose_nothing(location):
    start = threading.Barrier(3)

    def work(query):
        start.wait()
        with open_at(location, create=True) as opened:
            for n in range(8):
                if query:
                    save(opened, download(opened, f"http://h/{n}", product(n, token=query), query))
                else:
                    opened.compact()

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, ["h1::text", "footer::text", None]))
    with open_at(location) as opened:
        opened.compact()
        for n in range(8):
            assert [look_up(opened, f"http://h/{n}", q)[0] for q in ("h1::text", "footer::text")] == [
                f"Name {n}",
                f"Footer {n}",
            ]
        assert_sound(opened)


HOLD_LOCK = """
import sys
from pathlib import Path
from scrapy_bcache.store.location import Location
from scrapy_bcache.store.store import Store
store = Store(Location(Path(sys.argv[1]), *(url or None for url in sys.argv[2:])))
with store.database.lock(f"compact {store.id}") as held:
    print(held, flush=True)
    sys.stdin.read()
"""


def test_one_compaction_runs_at_a_time_and_a_dead_ones_lock_frees_itself(opened, location):
    save(opened, download(opened, "http://h/", product(0)))
    command = [
        sys.executable,
        "-c",
        HOLD_LOCK,
        location.folder,
        location.database_url or "",
        location.data_url or "",
    ]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"True\n"
        assert make_room(opened.store, PolicySettings(1), 0, ()).pages_trimmed == 0
        save(opened, download(opened, "http://h/1", product(1)))
        holder.kill()
        assert opened.compact().pages_trimmed == 2


def test_a_newer_format_is_refused(opened, location):
    with opened.store.database.engine.begin() as connection:
        connection.execute(sa.update(schema.policies).values(format=FORMAT + 1))
    with pytest.raises(NewerFormat, match="upgrade"):
        open_at(location, create=True)


def test_a_crawl_compacts_refetches_and_finds_changes(site, crawl, opened, shared):
    urls = shop(site)
    budget = {"BCACHE_MAX_BYTES": 3000, "BCACHE_PRIORITY": "root-only", "start_urls": urls, **shared}
    assert crawl(Names, **budget).stats["bcache/pages_trimmed"] == 3
    edited = crawl(Prices, **budget)
    assert (len(edited.items), edited.stats["bcache/refetch"], edited.warnings) == (3, 3, [])
    site["/1"] = product(1, price=11)
    assert crawl(Prices, **budget, **RECRAWL).items == [{"name": "Name 1", "price": "11"}]
    assert [(change.url, change.status) for change in opened.changes()] == [(urls[1], "changed")]
    assert_sound(opened)


def test_a_policy_is_copied_there_and_back_with_its_reads(site, crawl, compact, location, policy):
    urls = shop(site)
    crawl(Prices, start_urls=urls[:2])
    compact()
    crawl(Prices, start_urls=urls)
    (policy / "settings.yaml").write_text("strategy: fat\n")
    there, back = replace(location, folder=policy.with_name("there")), Location(policy.with_name("back"))
    with open_at(Location(policy)) as local:
        local.remember("note", [1])
        assert [copy(local, there), copy(local, there)] == [3, 0]
        with open_at(there) as remote:
            assert copy(remote, back) == 3
            assert_sound(remote)
        with open_at(back) as returned:
            pages = [
                [(page.row._replace(id=0, data=each.store.read(page.row)), page.traces) for page in stored(each)]
                for each in (local, returned)
            ]
            assert returned.recall("note") == [1]
            assert pages[0] == pages[1]
    assert (back.folder / "settings.yaml").read_text() == "strategy: fat\n"
    done = crawl(Prices, start_urls=urls, BCACHE_POLICY="back", BCACHE_OFFLINE=True, BCACHE_ONLY_CHANGED=True)
    assert (done.stats["bcache/hit"], done.stats["bcache/item_unchanged"]) == (3, 3)


def test_copying_over_other_pages_is_refused(opened, location, tmp_path):
    save(opened, download(opened, "http://h/", product(0)))
    with (
        open_at(Location(tmp_path / "other"), create=True) as other,
        pytest.raises(ConfigError, match="already holds"),
    ):
        copy(other, location)
    assert look_up(opened, "http://h/")[0] == "Name 0"
