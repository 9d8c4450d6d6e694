"""Every action on database servers, with files in a shared folder or an object store."""

from contextlib import ExitStack

import pytest
import sqlalchemy as sa

from scrapy_bcache import Policy
from scrapy_bcache.store.schema import blobs, entries, policies
from tests.support import servers
from tests.support.pages import Bodies, Names, product, shop


@pytest.fixture(params=[[servers.MariaDB], [servers.PostgreSQL, servers.S3]], ids=["mariadb", "postgresql+s3"])
def storage(request, tmp_path):
    """A database URL and a data URL."""
    with ExitStack() as stack:
        urls = [stack.enter_context(server()).new_url() for server in request.param]
        yield [*urls, str(tmp_path / "files")][:2]


def test_every_action(site, crawl, bcache, policy, tmp_path, storage):
    database, data = storage
    printed = []

    def run(action, *arguments):
        ran = bcache(action, "test", *arguments, "--database-url", database, "--data-url", data)
        printed.append(ran.out + ran.err)
        return ran

    urls, folder = [*shop(site, 3), site.url("/Case"), site.url("/case")], tmp_path / "httpcache"
    crawl(Names, cache=False, start_urls=urls[1:], HTTPCACHE_ENABLED=True, HTTPCACHE_DIR=str(folder))
    assert run("import", folder, "--json").json["imported"] == 4
    for reader in (Bodies, Names):
        crawl(reader, start_urls=urls[:2], BCACHE_DATABASE_URL=database, BCACHE_DATA_URL=data)
        if reader is Bodies:
            assert [change["url"] for change in run("changes", "--json").json] == urls[:1]
    assert run("stats", "--json").json["database_bytes"] is None
    assert run("delete", "--raw-reads", "--json").json["pages_freed"] == 2
    assert run("delete", site.url("/case"), "--json").json["pages_deleted"] == 1
    assert run("show", urls[0]).out == product(0)
    assert run("report", "-o", tmp_path / "report.html").code == 0

    with Policy(policy, database_url=database, data_url=data) as opened:
        (victim,) = opened.entries(urls[0])  # the last to be stored, so that it is no base
        opened.store.files.write({"0" * 64: b"orphan"})
        with opened.store.database.engine.begin() as connection:
            connection.execute(sa.update(entries).where(entries.c.key == victim.key).values(data=b"damaged"))
            connection.execute(sa.update(blobs).values(refs=50))
            connection.execute(sa.update(policies).values(total=1))
    found = {problem["kind"] for problem in run("check", "--fix", "--json").json["problems"]}
    assert found == {"bad row", "orphan file", "wrong byte total", "wrong reference count"}
    assert run("check").code == 0
    assert sorted(page["url"] for page in run("list", "--json").json) == urls[1:4]
    assert bcache("stats", "other", "--database-url", database).failed_with("***")
    assert servers.PASSWORD not in "".join([*printed, (tmp_path / "report.html").read_text()])
