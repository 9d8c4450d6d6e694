"""`scrapy shell`, `fetch` and `parse` get the stored page, although they don't come to it by its route."""

import pytest

from tests.support.crawling import ADDON, QUIET, run_scrapy
from tests.support.pages import Names, shop
from tests.support.stateful import Shop, Walker

SPIDER = "import scrapy\nclass S(scrapy.Spider):\n name = 'test'\n def parse(self, r): yield {'h1': r.css('h1').get()}"


@pytest.mark.parametrize(
    "arguments",
    [["shell", "-c", "response.text"], ["fetch"], ["fetch", "--spider", "test"], ["parse", "--spider", "test"]],
    ids=" ".join,
)
def test_a_page_behind_a_login_is_served_and_its_policy_is_named(site, crawl, policy, tmp_path, arguments):
    Shop(site)
    crawl(Walker, origin=site.origin, path=["/", "/entrar usuario=ann&senha=x", "/ver?account"])
    site.take()
    (tmp_path / "scrapy.cfg").write_text("[settings]\ndefault = project")
    (tmp_path / "project.py").write_text("SPIDER_MODULES = ['spiders']")
    (tmp_path / "spiders.py").write_text(SPIDER)
    settings = {**QUIET, **ADDON, "BCACHE_DIR": policy.parent}
    done = run_scrapy(*arguments, site.url("/ver?account"), settings=settings, cwd=tmp_path)
    assert ("<h1>ann</h1>" in done.stdout, site.take()) == (True, [])
    assert "is the copy in the policy 'test'" in done.stderr
    assert [folder.name for folder in policy.parent.iterdir()] == ["test"]


def test_the_policy_of_a_plain_page_is_named_too(site, crawl, policy, tmp_path):
    (url,) = shop(site, 1)
    crawl(Names, start_urls=[url])
    done = run_scrapy("fetch", url, settings={**QUIET, **ADDON, "BCACHE_DIR": policy.parent}, cwd=tmp_path)
    assert "is the copy in the policy 'test'" in done.stderr and len(site.take()) == 1
