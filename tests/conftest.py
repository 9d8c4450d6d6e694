import compileall

import pytest

import scrapy_bcache
from tests.support import warm_python
from tests.support.crawling import ADDON, run_crawl
from tests.support.site import Site


def pytest_configure():
    """Many tests start a Python that writes no bytecode. Each would compile the package anew."""
    compileall.compile_dir(scrapy_bcache.__path__[0], quiet=2)


@pytest.fixture(scope="session")
def python():
    """The path of a Python that starts quickly."""
    with warm_python.started() as program, pytest.MonkeyPatch.context() as patch:
        patch.delenv("PYTHONHASHSEED", raising=False)  # tox sets one, which a fork can't take on
        yield program


@pytest.fixture
def site():
    site = Site()
    yield site
    site.close()


@pytest.fixture
def policy(tmp_path):
    """The folder of the policy that `crawl` uses."""
    return tmp_path / "cache" / "test"


@pytest.fixture
def crawl(policy):
    """Run a spider. Upper-case keywords are settings, and the others are spider arguments."""

    def crawl(spider_class, cache=True, **keywords):
        ours = {**ADDON, "BCACHE_DIR": str(policy.parent), "BCACHE_POLICY": policy.name} if cache else {}
        settings = {name: value for name, value in keywords.items() if name.isupper()}
        arguments = {name: value for name, value in keywords.items() if not name.isupper()}
        return run_crawl(spider_class, {**ours, **settings}, **arguments)

    return crawl


@pytest.fixture
def compact(policy):
    def compact(dry_run=False, **settings):
        return scrapy_bcache.Compact(policy, settings, dry_run=dry_run)

    return compact
