"""report: what it shows, what it hides, and that a browser finds nothing in it to run."""

import os

import parsel
import pytest
from humanfriendly import parse_size
from selenium import webdriver

from scrapy_bcache import Policy
from scrapy_bcache.browser import installed_browsers
from scrapy_bcache.browser.config import BrowserConfig
from scrapy_bcache.browser.installed import locate
from scrapy_bcache.model.secrets import mask
from tests.support import peek
from tests.support.needs import need
from tests.support.pages import Bodies, Prices, product, shop, spider
from tests.support.site import Reply


@pytest.fixture
def report(bcache, tmp_path):
    def report():
        assert bcache("report", "test", "-o", tmp_path / "report.html").code == 0
        return (tmp_path / "report.html").read_text()

    return report


def chart(html):
    rows = parsel.Selector(html).css(".chart tr")
    return dict(row.css("td::text").getall() for row in rows)


def test_the_chart_foretells_compaction(site, crawl, compact, report, policy):
    for number in range(3):
        page = product(number, size=600).replace("<h1>", "<p>menu</p><main><hr><h1>")
        site[f"/{number}"] = page.replace("<div", "</main><div")
    crawl(Prices, start_urls=[site.url(f"/{number}") for number in range(3)])
    sizes = {name: 3 * parse_size(label) for name, label in chart(report()).items()}
    assert sizes["all"] == sum(map(len, peek.bodies(policy)))
    for strategy in ("fat", "thin"):
        compact(strategy=strategy)
        assert sum(map(len, peek.bodies(policy))) == sizes[strategy]
    assert sizes["thin"] < sizes["fat"] < sizes["all"]
    assert chart(report())["fat"].startswith("at least")


def test_what_was_read_is_highlighted_on_whole_and_trimmed_pages(site, crawl, compact, report):
    urls = shop(site, 2)
    crawl(Prices, start_urls=urls[:1])
    compact()
    crawl(Prices, start_urls=urls[1:])
    whole, trimmed = parsel.Selector(report()).css("pre")
    assert whole.css("mark::text").getall() == ["Name 1", "10"]
    assert "<footer>Footer 1</footer>" in "".join(whole.css(".drop::text").getall())
    assert trimmed.css("mark::text").getall() == ["Name 0", "10"]
    assert trimmed.xpath("string()").get() == "<html><body><h1>Name 0</h1><p>10</p></body></html>"


def test_empty_and_untrimmable_policies_have_reports(site, crawl, report, policy):
    Policy.create(policy).close()
    assert "no page to measure" in report()
    crawl(Bodies, start_urls=shop(site, 1))
    html = report()
    assert "response.text" in html and "pages.py:" in html and os.path.dirname(os.path.dirname(__file__)) not in html


def test_no_key_token_or_cookie_is_shared(site, crawl, report):
    def parse(self, response):
        yield {"link": response.css("a::attr(href)").get()}

    url = site.url("/?page=2&api_key=SECRETone")
    for version in "ab":
        page = (
            f"<a href='/next?page=3&amp;access_token=SECRET{version}&amp;v={version}'>next</a>"
            "<img src='//me:SECRETtwo@cdn.example/i?X-Amz-Signature=SECRETfour'><p>SECRETone, SECRETfive</p>"
        )
        site["/"] = Reply(product(0, size=10, extra=page), headers={"Set-Cookie": "sid=SECRETfive"})
        crawl(spider(parse), start_urls=[url], BCACHE_REFRESH=True)
    html = report()
    assert "SECRET" not in html
    assert "?page=2&amp;api_key=***" in html and "cdn.example" in html
    assert parsel.Selector(html).css("ins::text").get() == "/next?page=3&access_token=***&v=b"


def test_no_value_of_a_form_and_no_half_of_a_cookie_is_shared(site, crawl, compact, report):
    def parse(self, response):
        response.css("input::attr(value), meta::attr(content), textarea::text").getall()
        yield {"name": response.css("h1::text").get()}

    read = (
        '<meta name="csrf-token" content="SECRETa"><meta name=description content=Leaves><h1>Tea</h1>'
        "<input name=csrf value=SECRETb><input type=password value=SECRETc><textarea name=key>SECRETd</textarea>"
    )
    for padding in range(180, 196, 5):  # The long paragraph is cut somewhere in the cookie's value.
        page = f"{read}<p>{'.' * padding}SECRETcookie{' and more' * 100}"
        site[f"/{padding}"] = Reply(page, headers={"Set-Cookie": "sid=SECRETcookie"})
    crawl(spider(parse), start_urls=list(map(site.url, site.pages)), COOKIES_ENABLED=False)
    whole = report()
    assert compact().pages_trimmed == len(site.pages)
    assert "Leaves" in whole
    for html in whole, report():
        assert "<mark>Tea</mark>" in html and "SECR" not in html


def test_nor_is_half_of_a_cookie_in_a_changed_value(site, crawl, report):
    for version in "ab":
        for padding in range(146, 158, 5):  # The excerpt ends somewhere in the cookie's value.
            page = f"<h1>{version}{'.' * padding}SECRETcookie{' and more' * 20}</h1>"
            site[f"/{padding}"] = Reply(page, headers={"Set-Cookie": "sid=SECRETcookie"})
        crawl(Prices, start_urls=list(map(site.url, site.pages)), COOKIES_ENABLED=False, BCACHE_REFRESH=True)
    html = report()
    assert "<ins>b..." in html and "SECR" not in html


def test_a_first_crawl_is_not_called_sound_without_a_remark(site, crawl, report):
    crawl(Prices, start_urls=shop(site, 1))
    assert "No earlier crawl with these arguments" in report()


@pytest.mark.parametrize(
    "text",
    [
        "https://h/?apiKey=SECRET",
        "https://h/?a=1&amp;sig=SECRET",
        "https://h/p;jsessionid=SECRET",
        "https://h/#access_token=SECRET",
        "https://h/?user[password]=SECRET",
        "https://h/?next=%2Fa%3Ftoken%3DSECRET",
        "https://h/?next=/a?key=SECRET",
        r'"https:\/\/h\/?a=1\u0026key=SECRET"',
        "ftp://me:SECRET@h/",
        "https://h/reset/9f86d081884c7d659SECRETa2feaa0c55ad015",
        "https://h/?x=eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxMjM0SECRETNTY3ODkwIn0",
        'document.cookie = "a=SECRET"',
    ],
)
def test_secrets_are_masked(text):
    assert "SECRET" not in mask(text)


def test_ordinary_urls_stay_readable():
    url = "https://h/catalogue/a-light-in-the-attic_1000/index.html?page=2&author=Austen&keyword=tea"
    assert mask(url) == url


@pytest.fixture
def chromium():
    need({"chromium", "chrome"} & set(installed_browsers()), "needs Chromium and chromedriver")
    _, browser, program = locate(BrowserConfig(name="chromium"))
    options = webdriver.ChromeOptions()
    options.binary_location = browser
    for argument in (
        "--headless=new",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-dev-shm-usage",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        *["--no-sandbox"] * (os.geteuid() == 0),
    ):
        options.add_argument(argument)
    with webdriver.Chrome(options, webdriver.ChromeService(program)) as driver:
        yield driver


def test_hostile_markup_neither_runs_nor_loads(site, crawl, report, chromium, tmp_path):
    def parse(self, response):
        yield {"markup": response.css("main").get(), "text": response.css("h2::text").get()}

    bait = site.url("/bait")
    hostile = (
        f"</pre></mark></td><script>window.ran = 1</script><img src='{bait}' onerror='window.ran = 1'>"
        f"<link rel=stylesheet href='{bait}'><iframe src='{bait}'></iframe>"
        "<svg onload='window.ran = 1'></svg>"
    )
    for version in "ab":
        escaped = hostile.replace("<", "&lt;")
        site["/"] = f'<h2>{version}{escaped}</h2><main title="{hostile}">{version}{hostile}</main>{hostile}'
        crawl(spider(parse), start_urls=[site.url("/?q='><img src=x>")], BCACHE_REFRESH=True)
    html, file = report(), tmp_path / "opened.html"
    site.take()

    def outcome(page):
        file.write_text(page)
        chromium.get(file.as_uri())
        return chromium.execute_script("return window.ran"), set(site.take())

    # Escaping and the content security policy each suffice, and with neither the bait is taken.
    unguarded = html.replace("Content-Security-Policy", "nothing")
    assert outcome(html) == (None, set())
    assert "<script>window.ran = 1</script>" in chromium.find_element("tag name", "pre").text
    assert chromium.find_elements("css selector", "script, img, iframe, link, a, [onload]") == []
    assert chromium.find_element("tag name", "section").value_of_css_property("border-radius") == "8px"
    assert outcome(unguarded) == (None, set())
    assert outcome(html + hostile) == (None, set())
    assert outcome(unguarded + hostile) == (1, {"/bait"})
