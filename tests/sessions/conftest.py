import pytest

from tests.sessions.support import Tree, Visitors


@pytest.fixture
def visitors(site):
    return Visitors(site)


@pytest.fixture
def grow(site, crawl):
    """Crawl a tree of requests. Afterwards the site has seen only this crawl's."""

    def grow(tree, **options):
        site.take()
        return crawl(Tree, origin=site.origin, tree=tree, **options)

    return grow


@pytest.fixture
def each_gets_its_own(site, grow):
    """Assert that some crawls, in turn on one policy, give what they would with no cache, and then replay."""

    def check(*trees, **options):
        expected = [grow(tree, cache=False, **options).items for tree in trees]
        assert all(expected) and expected[0] != expected[1]
        assert [grow(tree, **options).items for tree in trees] == expected
        assert [(grow(tree, **options).items, site.take()) for tree in trees] == [(items, []) for items in expected]

    return check
