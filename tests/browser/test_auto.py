"""BCACHE_RENDER = "auto", and the driver of a stored page, in real crawls."""

import gzip

import pytest
from scrapy_selenium import SeleniumRequest

from tests.browser.support import redirect
from tests.support.pages import spider
from tests.support.site import Reply

NO_BROWSER = {"SELENIUM_DRIVER_EXECUTABLE_PATH": "/nowhere/driver"}


def product(number, plain_price=None, extra=""):
    """A page whose price is its number once its script has run."""
    price = number if plain_price is None else plain_price
    return (
        f"<h1>Product {number}</h1><p id=price>{price}</p><p id=stock></p>{extra}"
        f"<script>price.textContent = {number}; stock.textContent = 'many'</script>"
    )


def parse(self, response):
    yield {"name": response.css("h1::text").get(), "price": response.css("#price::text").get()}


def items(count, **more):
    found = [{"name": f"Product {number}", "price": str(number), **more} for number in range(count)]
    return sorted(found, key=lambda item: item["name"] + '"')


def said(outcome):
    return "\n".join(record.getMessage() for record in outcome.records)


@pytest.fixture
def shop(site, crawl, chromium):
    """Serve some pages, and return a function that crawls them in order."""

    def shop(pages, **settings):
        site.pages.update({f"/{number}": page for number, page in enumerate(pages)})
        ours = {"BCACHE_RENDER": "auto", "SELENIUM_DRIVER_NAME": chromium, "BCACHE_BROWSERS": 1, **settings}
        urls = [site.url(f"/{number}") for number in range(len(pages))]
        return lambda callback, **more: crawl(spider(callback), start_urls=urls, **{**ours, **more})

    return shop


def test_only_pages_that_need_it_are_rendered_until_a_new_selector_does(site, shop, compact):
    pages = [product(number, "" if number in (1, 17) else None) for number in range(24)]
    pages[18] = Reply(gzip.compress(pages[18].encode()), headers={"Content-Encoding": "gzip"})
    pages[19], site["/moved"] = redirect("/moved"), pages[19]
    run = shop(pages, CONCURRENT_REQUESTS=3)

    first = run(parse)
    assert (first.items, first.errors, first.warnings) == (items(24), [], [])
    # Page 17 fails the check. So does page 1, unless it got to the browser in time to be a sample.
    assert first.stats["bcache/auto/plain"] >= 14 and first.stats["bcache/auto/browser"] in (1, 2)
    assert "uses plain HTTP" in said(first) and 'lack of css("#price::text")' in said(first)
    assert first.stats["response_received_count"] == 24

    site.take()
    compact(strategy="thin")
    assert (run(parse, **NO_BROWSER).items, site.take()) == (items(24), [])

    def with_stock(self, response):
        name, price = response.css("h1::text").get(), response.css("#price::text").get()
        yield {"name": name, "price": price, "stock": response.css("#stock::text").get()}

    with_stock.__name__ = "parse"
    edited = run(with_stock)
    assert (edited.items, edited.errors) == (items(24, stock="many"), [])
    assert "uses the browser" in said(edited) and 'css("#stock::text")' in said(edited)
    site.take()
    assert (run(with_stock, **NO_BROWSER).items, site.take()) == (edited.items, [])


def test_a_spot_check_that_disagrees_is_reported_and_the_next_crawl_is_right(shop, monkeypatch):
    monkeypatch.setattr("scrapy_bcache.rendering.auto.SPOT_CHECK_EVERY", 4)
    run = shop([product(number, "loading" if number > 8 else None) for number in range(14)], CONCURRENT_REQUESTS=1)

    (warning,) = run(parse).warnings

    assert 'needs the browser, as css("#price::text") gives something else' in warning
    again = run(parse)
    assert (again.items, again.warnings) == (items(14), [])


def test_a_selector_that_no_sample_saw_is_never_trusted_in_silence(shop):
    def parse(self, response):
        yield {"stock": response.css(self.query).get() if response.css(".sale") else None}

    run = shop(
        [product(number, extra="<i class=sale></i>" * (number == 9)) for number in range(10)], CONCURRENT_REQUESTS=1
    )

    (in_a_rare_branch,) = run(parse, query="#stock::text", BCACHE_POLICY="other").warnings
    assert 'css("#stock::text") gives something else' in in_a_rare_branch
    assert run(parse, query="h1::text").warnings == []
    (from_outside_the_code,) = run(parse, query="#stock::text").warnings
    assert "run the crawl again" in from_outside_the_code
    assert {"stock": "many"} in run(parse, query="#stock::text").items


def test_a_callback_that_reads_the_whole_page_is_always_rendered(shop):
    run = shop([product(number) for number in range(7)])

    done = run(lambda self, response: {"rendered": ">many<" in response.text})

    assert done.items == [{"rendered": True}] * 7
    assert "uses the browser, as it reads the whole page (response.text)" in said(done)


def test_what_is_not_html_needs_no_browser(shop):
    run = shop([Reply(f'{{"n": {number}}}', headers={"Content-Type": "application/json"}) for number in range(3)])

    assert run(lambda self, response: response.json(), **NO_BROWSER).items == [{"n": 0}, {"n": 1}, {"n": 2}]


def test_the_driver_works_on_a_hit_and_is_then_kept_ready(site, crawl, chromium):
    site.pages.update({f"/{number}": product(number) for number in range(4)})

    async def start(self):
        for path in list(site.pages):
            yield SeleniumRequest(url=site.url(path))

    def parse(self, response):
        price = response.meta["driver"].find_element("id", "price").text if self.drives else None
        yield {"name": response.css("h1::text").get(), "price": price}

    def run(drives):
        done = crawl(spider(parse, start=start), drives=drives, SELENIUM_DRIVER_NAME=chromium, BCACHE_BROWSERS=1)
        return done.items, [path for path in site.take() if path != "/favicon.ico"], done.stats.get("bcache/hit", 0)

    run(drives=False)
    found, asked, hits = run(drives=True)
    assert (found, asked) == (items(4), list(site.pages)) and hits > 0
    assert run(drives=True) == (items(4), list(site.pages), 0)
