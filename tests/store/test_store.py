"""The store, on every back end."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import sqlalchemy as sa

from scrapy_bcache import ConfigError, NewerFormat, Transaction
from scrapy_bcache.compaction.compact import compact
from scrapy_bcache.compaction.settings import PolicySettings
from scrapy_bcache.pages import document_of, new_entry, save_pages, trace_of, use_of
from scrapy_bcache.store import evicting, history, schema
from scrapy_bcache.store.copying import copy_policy
from scrapy_bcache.store.location import Location
from scrapy_bcache.store.models import Head, Kind
from scrapy_bcache.store.saving import Save
from scrapy_bcache.store.store import Store
from scrapy_bcache.tracking import ids, xpath
from scrapy_bcache.tracking.page import Page
from scrapy_bcache.tracking.selector import TrackedSelector
from tests.support.pages import Names, Prices, product, shop

RECRAWL = {"BCACHE_REFRESH": True, "BCACHE_ONLY_CHANGED": True}


def ask(entry, body, query, uses=()):
    page = Page(document_of(entry, body), trace_of(uses).answers)
    value = TrackedSelector.on(page, ids.ROOT, "", xpath.NAMESPACES).css(query).get()
    return value, Save(entry, body, uses=[(Transaction(), use_of(page.trace))])


def download(store, url, html, query="h1::text"):
    body = html.encode()
    entry = new_entry(store.key(url.encode()), url, Head(200, [], "html", "utf-8"), body, store.now())
    return replace(ask(entry, body, query)[1], downloaded=True)


def save(store, *saves):
    return save_pages(store, saves)


def look_up(store, url, query="h1::text"):
    entry = store.find(store.key(url.encode()))
    return ask(entry, store.read(entry.file), query, store.uses_of(entry))


def assert_books_balance(store):
    names = {name.hex() for entry in store.all_entries() for name in entry.files}
    assert set(store.files.names()) == names
    assert store.total() == sum(len(store.files.read(name)) for name in names)


def test_urls_of_any_length_script_and_case_are_kept_apart(store):
    urls = [
        "http://h/a",
        "http://h/A",
        "http://h/a ",
        "http://h/日本語😀",
        "http://h/'; DROP TABLE %s;--",
        "http://h/" + "x" * 100_000,
    ]
    save(store, *(download(store, url, product(n)) for n, url in enumerate(urls)))
    assert [entry.url for entry in store.all_entries()] == urls
    assert [look_up(store, url)[0] for url in urls] == [f"Name {n}" for n in range(len(urls))]
    assert_books_balance(store)


def test_policies_in_one_database_do_not_mix(store, location):
    with Store(replace(location, folder=location.folder.with_name("TEST")), create=True) as other:
        save(store, download(store, "http://h/", product(0)))
        save(other, download(other, "http://h/", product(0)))
        assert compact(other, PolicySettings(max_bytes=1)).pages_deleted == 1
    assert look_up(store, "http://h/")[0] == "Name 0"
    assert_books_balance(store)


def test_many_pages_are_scanned_and_evicted_in_order(store, monkeypatch):
    monkeypatch.setattr("scrapy_bcache.store.store.BATCH", 7)
    save(store, *(download(store, f"http://h/{n}", product(n)) for n in range(10, 40)))
    done = compact(
        store,
        PolicySettings(max_bytes=len("<html><body><h1>Name 10</h1></body></html>") * 10, priority="root-first"),
    )
    assert [entry.url for entry in store.all_entries()] == [f"http://h/{n}" for n in range(30, 40)]
    assert (done.pages_trimmed, done.pages_deleted) == (10, 20)
    assert_books_balance(store)


def test_reads_carry_over_to_a_new_body_and_the_old_file_goes(store):
    save(store, download(store, "http://h/", product(0), "footer::text"))
    save(store, download(store, "http://h/", product(1)))
    compact(store, PolicySettings())
    assert [look_up(store, "http://h/", query)[0] for query in ("h1::text", "footer::text")] == [
        "Name 1",
        "Footer 1",
    ]
    assert_books_balance(store)


@pytest.mark.parametrize("meanwhile", ["trimmed", "deleted", "replaced", "replaced and trimmed"])
def test_a_read_is_not_lost_whatever_happens_before_it_is_saved(store, meanwhile):
    save(store, download(store, "http://h/", product(0)))
    _, late = look_up(store, "http://h/", "footer::text")
    if "replaced" in meanwhile:
        save(store, download(store, "http://h/", product(0, token="new")))
    if meanwhile != "replaced":
        compact(store, PolicySettings(max_bytes=1 if meanwhile == "deleted" else None))
    save(store, late)
    assert compact(store, PolicySettings()).pages_trimmed == 1
    assert look_up(store, "http://h/", "footer::text")[0] == "Footer 0"
    assert_books_balance(store)


def test_a_late_read_never_brings_back_a_page_that_has_really_changed(store):
    save(store, download(store, "http://h/", product(0)))
    _, late = look_up(store, "http://h/", "footer::text")
    save(store, download(store, "http://h/", product(1)))
    compact(store, PolicySettings())
    save(store, late)
    assert look_up(store, "http://h/")[0] == "Name 1"


def test_a_rewrite_is_called_off_if_the_page_has_been_used_since(store):
    save(store, download(store, "http://h/", product(0)))
    ((entry, uses),) = store.all_pages()
    save(store, look_up(store, "http://h/")[1])
    assert evicting.apply(store, [evicting.Rewrite(entry, uses, {use.id for use in uses}, None)]) == []
    assert look_up(store, "http://h/")[0] == "Name 0"


def test_timestamps_follow_the_order_of_writing_whatever_the_clocks_say(store, location, monkeypatch):
    with Store(location) as behind:
        monkeypatch.setattr(behind, "now", lambda: 1.0)
        for n, writer in enumerate([store, behind, store, behind]):
            save(writer, download(writer, f"http://h/{n}", product(n)))
    assert [record.entry for record in evicting.oldest(store, Kind.READS)] == [
        entry.id for entry in store.all_entries()
    ]
    assert len({use.ts for _, uses in store.all_pages() for use in uses}) == 8


def test_writers_and_compactions_at_once_lose_nothing(location):
    start = threading.Barrier(3)

    def work(query):
        start.wait()
        with Store(location, create=True) as store:
            for n in range(8):
                if query:
                    save(store, download(store, f"http://h/{n}", product(n, token=query), query))
                else:
                    compact(store, PolicySettings())

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, ["h1::text", "footer::text", None]))
    with Store(location) as store:
        compact(store, PolicySettings())
        for n in range(8):
            assert [look_up(store, f"http://h/{n}", q)[0] for q in ("h1::text", "footer::text")] == [
                f"Name {n}",
                f"Footer {n}",
            ]
        assert_books_balance(store)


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


def test_one_compaction_runs_at_a_time_and_a_dead_ones_lock_frees_itself(store, location):
    save(store, download(store, "http://h/", product(0)))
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
        assert compact(store, PolicySettings(), wait=False).pages_trimmed == 0
        save(store, download(store, "http://h/1", product(1)))
        holder.kill()
        assert compact(store, PolicySettings()).pages_trimmed == 2


def test_a_newer_format_is_refused(store, location):
    with store.database.engine.begin() as connection:
        connection.execute(sa.update(schema.policies).values(format=schema.FORMAT + 1))
    with pytest.raises(NewerFormat, match="upgrade"):
        Store(location, create=True)


def test_a_crawl_compacts_refetches_and_finds_changes(site, crawl, store, shared):
    urls = shop(site)
    budget = {"BCACHE_MAX_BYTES": 1000, "BCACHE_PRIORITY": "root-only", "start_urls": urls, **shared}
    assert crawl(Names, **budget).stats["bcache/pages_trimmed"] == 3
    edited = crawl(Prices, **budget)
    assert (len(edited.items), edited.stats["bcache/refetch"], edited.warnings) == (3, 3, [])
    site["/1"] = product(1, price=11)
    assert crawl(Prices, **budget, **RECRAWL).items == [{"name": "Name 1", "price": "11"}]
    assert [(change.url, change.status) for change in history.all_changes(store)] == [(urls[1], "changed")]
    assert_books_balance(store)


def test_a_policy_is_copied_there_and_back_with_its_reads(site, crawl, compact, location, policy):
    urls = shop(site)
    crawl(Prices, start_urls=urls[:2])
    compact()
    crawl(Prices, start_urls=urls)
    (policy / "settings.yaml").write_text("strategy: fat\n")
    there, back = replace(location, folder=policy.with_name("there")), Location(policy.with_name("back"))
    with Store(Location(policy)) as local:
        assert [copy_policy(local, there), copy_policy(local, there)] == [3, 0]
        with Store(there) as remote:
            assert copy_policy(remote, back) == 3
            assert_books_balance(remote)
        with Store(back) as returned:
            pages = [
                [(replace(e, id=0), [replace(u, id=0) for u in us]) for e, us in s.all_pages()]
                for s in (local, returned)
            ]
            assert pages[0] == pages[1]
    assert (back.folder / "settings.yaml").read_text() == "strategy: fat\n"
    done = crawl(Prices, start_urls=urls, BCACHE_POLICY="back", BCACHE_OFFLINE=True, BCACHE_ONLY_CHANGED=True)
    assert (done.stats["bcache/hit"], done.stats["bcache/item_unchanged"]) == (3, 3)


def test_copying_over_other_pages_is_refused(store, location, tmp_path):
    save(store, download(store, "http://h/", product(0)))
    with (
        Store(Location(tmp_path / "other"), create=True) as other,
        pytest.raises(ConfigError, match="already holds"),
    ):
        copy_policy(other, location)
    assert look_up(store, "http://h/")[0] == "Name 0"
