import pytest

from scrapy_bcache.store.location import Location
from tests.support import servers
from tests.support.door import open_at


def _server_fixture(cls):
    @pytest.fixture(scope="session", name=cls.__name__.lower())
    def fixture():
        with cls() as server:
            yield server

    return fixture


mariadb, postgresql, redis, s3 = map(_server_fixture, (servers.MariaDB, servers.PostgreSQL, servers.Redis, servers.S3))


@pytest.fixture(params=["sqlite", "mariadb", "postgresql", "postgresql+s3"])
def location(request, policy, tmp_path):
    """One policy on each back end."""
    if request.param == "sqlite":
        return Location(policy)
    urls = [request.getfixturevalue(name).new_url() for name in request.param.split("+")]
    return Location(policy, urls[0], urls[1] if urls[1:] else str(tmp_path / "shared"))


@pytest.fixture
def opened(location):
    with open_at(location, create=True) as policy:
        yield policy


@pytest.fixture
def store(opened):
    return opened.store


@pytest.fixture
def shared(location):
    """The settings that send a crawl there."""
    return {"BCACHE_DATABASE_URL": location.database_url, "BCACHE_DATA_URL": location.data_url}
