"""Whether a night's crawls can be trusted, as the one command says it each morning."""

import subprocess
import time
from pathlib import Path

import parsel
import pytest
import scrapy
from scrapy.exceptions import CloseSpider

from scrapy_bcache import Policy
from scrapy_bcache.monitoring.health.block_pages import reads_like_a_challenge
from scrapy_bcache.monitoring.health.verdicts import verdict_on
from scrapy_bcache.monitoring.storage.crawls import Counts, CrawlRecord
from tests.monitoring.api import Catalogue, Products, renamed
from tests.monitoring.shop import REFRESH, Books, Shop
from tests.support.crawling import ADDON, scrapy_command
from tests.support.pages import filler
from tests.support.pages import shop as products
from tests.support.pages import spider as spider_with
from tests.support.site import Reply

CAPTCHA = "<html><title>One more step</title><h1>Please verify that you are human</h1><div class=g-recaptcha></div>"
KEYS_OF_AN_ALARM = {
    *("kind", "query", "field", "problem", "advice", "file", "line", "spider", "callback", "pages", "broken"),
    *("examples", "pages_before", "matched_before", "until", "old_path", "suggestion"),
    *("suggestion_checked", "suggestion_agrees", "verdict"),
}


class Paper:
    """A chain of listings, each with links to three stories and to the next listing."""

    def __init__(self, site, listings=4):
        self.story_link, self.next_link = "story", "next"
        self.listings = listings
        site["/news"] = self.listing
        site["/story"] = lambda seen: f"<h1>The story at {seen.path}</h1><time>today</time>"

    def listing(self, seen):
        number = int(seen.path.partition("=")[2])
        links = [f"<a class={self.story_link} href=/story?n={number}{n}>Story {number}{n}</a>" for n in range(3)]
        if number + 1 < self.listings:
            links.append(f"<a class={self.next_link} href=/news?page={number + 1}>Older stories</a>")
        return f"<html><title>The Paper</title><body class=paper>{filler(1, 400)}<main>{''.join(links)}</main>"


class Stories(scrapy.Spider):
    name = "stories"

    def parse(self, response):
        yield from response.follow_all(response.css("a.story::attr(href)").getall(), self.story)
        yield from response.follow_all(response.css("a.next::attr(href)").getall())

    def story(self, response):
        yield {"title": response.css("h1::text").get(), "date": response.css("time::text").get()}


def table(said):
    """Return the cells of a printed table's rows, by the first of each."""
    rows = [[cell.strip() for cell in line.strip("|").split("|")] for line in said.out.splitlines() if line[:1] == "|"]
    return {row[0]: row[1:] for row in rows[1:]}


def verdict(bcache):
    said = bcache("health")
    ((*_, found),) = table(said).values()
    assert said.code == (found != "sound")
    return found


def test_one_command_tells_the_truth_each_morning(site, crawl, bcache, policy, tmp_path):
    shop, api, paper = Shop(site, 24), Catalogue(site, pages=4), Paper(site)
    starts = {Books: "/", Products: "/products?page=0", Stories: "/news?page=0"}
    usual_pages = dict(site.pages)

    def night(*spiders):
        """Run some spiders, or all. Return each one's items and verdict, on which all that give one must agree."""
        in_stats = {}
        for spider in spiders or starts:
            done = crawl(spider, start_urls=[site.url(starts[spider])], BCACHE_POLICY=spider.name, **REFRESH)
            in_stats[spider.name] = done.stats["bcache/verdict"]
        site.pages.update(usual_pages)
        site.down = False

        said = bcache("health")
        verdicts = {name: row[-1] for name, row in table(said).items()}
        assert in_stats.items() <= verdicts.items()
        assert {row["policy"]: row["verdict"] for row in bcache("stats", "--json").json} == verdicts
        assert {name: row[-1] for name, row in table(bcache("stats")).items() if name != "Total"} == verdicts
        alarms = bcache("health", "--json")
        unsound = {name: found for name, found in verdicts.items() if found != "sound"}
        assert {alarm["spider"]: alarm["verdict"] for alarm in alarms.json} == unsound
        assert all(set(alarm) == KEYS_OF_AN_ALARM for alarm in alarms.json)
        assert said.code == alarms.code == bool(unsound)
        return [" ".join(row[1:]).strip() for row in table(said).values()]

    quiet = ["24 24 sound", "20 20 sound", "12 12 sound"]
    assert night() == ["24  sound", "20  sound", "12  sound"]
    site["/book/3"] = Reply("not now", 503)
    assert night() == ["23 24 sound", *quiet[1:]]
    assert "books is sound. 1 page couldn't be checked, such as" in bcache("health").out
    assert night(Books) == quiet

    site.pages.update(dict.fromkeys(site.pages, Reply("no", 403)))
    assert night() == ["0 24 blocked", "0 20 blocked", "0 12 blocked"]
    assert f"books is blocked: 1 page couldn't be checked, such as {site.url()} (status 403)." in bcache("health").out
    assert night() == quiet

    for _ in range(3):
        site.pages.update({f"/book/{number}": CAPTCHA for number in range(8, 24)})
        site.pages.update({"/products": CAPTCHA, "/news": CAPTCHA})
        assert night() == ["24 24 blocked", "0 20 blocked", "0 12 blocked"]
    assert night() == quiet

    site.down = True
    assert night() == ["0 24 down", "0 20 down", "0 12 down"]
    assert night() == quiet

    kill_while_it_waits(site, policy.parent, tmp_path)
    assert night(Products) == ["24 unfinished", *quiet[1:]]
    assert "books is unfinished: it is running, or was killed." in bcache("health").out
    assert night(Books) == quiet

    shop.redesigned.update(range(24))
    api.edit = renamed("price", "cost")
    paper.story_link = "headline"
    assert night() == ["24 24 broken", "20 20 broken", "0 12 broken"]
    suggested = {alarm["suggestion"] for alarm in bcache("health", "--json").json}
    assert suggested >= {"span.amount::text", "data.products[*].cost", "a.headline::attr(href)"}

    bcache("report", "stories", "-o", tmp_path / "report.html")
    report = parsel.Selector((tmp_path / "report.html").read_text())
    assert report.css(".verdicts td:last-child ::text").getall() == ["broken"]
    history = [
        " ".join(row.css("td:nth-child(n+5):nth-child(-n+6) ::text").getall()) for row in report.css(".history tr")
    ]
    assert history[1:5] == ["broken 0", "sound 12", "down 0", "sound 12"]

    shop.redesigned.clear()
    api.edit = dict
    paper.story_link = "story"
    assert night() == quiet


def kill_while_it_waits(site, folder, tmp_path):
    """Kill a crawl of the shop before the server has given it a single page."""
    start_page = site.pages["/"]
    site["/"] = lambda seen: process.wait() and None
    (tmp_path / "killed.py").write_text(
        f"from tests.monitoring import shop\nclass Killed(shop.Books):\n    start_urls = [{site.url()!r}]\n"
    )
    command = scrapy_command("runspider", tmp_path / "killed.py", settings={**ADDON, **REFRESH, "BCACHE_DIR": folder})
    process = subprocess.Popen(command, cwd=Path(__file__).parents[2], stderr=subprocess.DEVNULL)
    try:
        with Policy(folder / "books") as books:
            while books.history()[-1].ended and process.poll() is None:
                time.sleep(0.05)
    finally:
        process.kill()
        process.wait()
    site["/"] = start_page


@pytest.mark.parametrize("listings", [4, 12])
def test_a_listing_that_has_lost_both_its_links_is_named_on_the_first_night(site, crawl, compact, bcache, listings):
    def night():
        crawl(Stories, start_urls=[site.url("/news?page=0")], **REFRESH)
        alarms = bcache("health", "--json").json
        return {(alarm["query"], alarm["suggestion"], *alarm["examples"]) for alarm in alarms}

    paper = Paper(site, listings)
    night()
    compact()
    paper.story_link, paper.next_link = "headline", "older"
    page = site.url("/news?page=0")
    for _ in range(2):
        assert night() == {
            ('css("a.story::attr(href)")', "a.headline::attr(href)", page),
            ('css("a.next::attr(href)")', "a.older::attr(href)", page),
            (None, None, page),
        }
    paper.story_link, paper.next_link = "story", "next"
    assert night() == set()


@pytest.mark.parametrize("is_first_night", [True, False])
def test_a_captcha_in_the_sites_own_frame_is_a_block(site, shop, crawl, bcache, is_first_night):
    if not is_first_night:
        crawl(Books, start_urls=[site.url()], **REFRESH)
    blocked = ["/"] if is_first_night else [f"/book/{number}" for number in range(12)]
    usual_pages = dict(site.pages)
    site.pages.update(dict.fromkeys(blocked, lambda seen: shop.page(seen, "<p>Are you a robot?</p>")))
    for _ in range(3):
        crawl(Books, start_urls=[site.url()], **REFRESH)
        assert verdict(bcache) == "blocked"
    site.pages.update(usual_pages)
    crawl(Books, start_urls=[site.url()], **REFRESH)
    assert verdict(bcache) == "sound"


@pytest.mark.parametrize("target", [CAPTCHA, Reply("no", 403)], ids=["captcha", "403"])
def test_redirects_to_one_block_page_are_a_block(site, shop, crawl, bcache, target):
    crawl(Books, start_urls=[site.url()])
    site["/blocked"] = target
    site.pages.update({f"/book/{number}": Reply("", 302, {"Location": "/blocked"}) for number in range(12)})
    crawl(Books, start_urls=[site.url()], **REFRESH)
    assert verdict(bcache) == "blocked"


def test_a_robots_txt_that_now_forbids_everything_is_a_block(site, shop, crawl, bcache):
    for rules, expected in ("", "sound"), ("Disallow: /", "blocked"):
        site["/robots.txt"] = Reply(f"User-agent: *\n{rules}\n", headers={"Content-Type": "text/plain"})
        crawl(Books, start_urls=[site.url()], ROBOTSTXT_OBEY=True, **REFRESH)
        assert verdict(bcache) == expected


def test_links_that_always_fail_can_be_accepted_but_a_block_cannot(site, shop, crawl, bcache):
    def night():
        crawl(Books, start_urls=[site.url()], **REFRESH)
        return verdict(bcache)

    shop.failing = {f"/book/{number}": 403 for number in range(4)}
    assert crawl(Books, start_urls=[site.url()]).warnings == []
    assert night() == "blocked"
    assert bcache("health", "test", "--accept").out == "Accepted 4 failing pages.\n"
    assert (verdict(bcache), night()) == ("sound", "sound")
    shop.failing = {"*": 403}
    assert night() == "blocked"
    assert (bcache("health", "test", "--accept").out, verdict(bcache)) == ("Accepted nothing.\n", "blocked")


def test_the_items_of_hits_count_and_a_replay_changes_no_verdict(site, shop, crawl, bcache, policy):
    crawl(Books, start_urls=[site.url()])
    bcache("delete", "test", "*/book/0")
    crawl(Books, start_urls=[site.url()], CONCURRENT_REQUESTS=1)
    assert table(bcache("health"))["books (in test)"][1:] == ["12", "12", "sound"]
    site.down = True
    crawl(Books, start_urls=[site.url()], **REFRESH)
    assert "bcache/verdict" not in crawl(Books, start_urls=[site.url()]).stats
    with Policy(policy) as opened:
        (row,) = opened.verdicts()
    assert (row.spider, row.items, row.usual_items, row.verdict) == ("books", 0, 12, "down")
    assert bcache("health", "--spider", "boks").failed_with("only of books")


def test_the_verdict_is_there_when_the_spider_closes(site, shop, crawl):
    class Watching(Books):
        def closed(self, reason):
            self.verdict = self.crawler.stats.get_value("bcache/verdict")

    assert crawl(Watching, start_urls=[site.url()]).spider.verdict == "sound"
    shop.failing["*"] = 429
    assert crawl(Watching, start_urls=[site.url()], **REFRESH).spider.verdict == "blocked"


@pytest.mark.parametrize(
    ("expected", "counts"),
    [
        ("sound", Counts(items=99, checked=100, failed=1, refused=1)),
        ("sound", Counts(items=91, checked=91, failed=9, refused=9)),
        ("blocked", Counts(items=90, checked=90, failed=10, refused=6, unanswered=4)),
        ("down", Counts(items=90, checked=90, failed=10, refused=4, unanswered=6)),
        ("sound", Counts(items=100, checked=8, failed=2, unanswered=2)),
        ("down", Counts(items=100, checked=3, failed=1, unanswered=1)),
        ("blocked", Counts(items=60, checked=600, failed=1, refused=1, failed_listings=1)),
        ("sound", Counts(items=90, checked=900, failed=1, refused=1, failed_listings=1)),
        ("sound", Counts(items=100, checked=1, replayed=100, failed=3, unanswered=3)),  # dead links, asked for again
        ("down", Counts(items=100, replayed=100, failed=3, unanswered=3, failed_known=3, stale=3)),
        ("sound", Counts(items=100, checked=100, parsed=100, barren=100)),  # nothing is worse than usual
        ("blocked", Counts(checked=1, parsed=1, barren=1)),
    ],
)
def test_the_verdict_on_a_crawl_that_usually_gives_100_items(expected, counts):
    crawl = CrawlRecord(2, 2, "shop", 0, usual_items=100, reason="finished", counts=counts)
    assert verdict_on(crawl, has_broken_checks=False) == expected


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("<title>Just a moment...</title>", True),
        ("<p>Enter the <b>characters you\n see</b> below</p>", True),
        ("<h1>Access Denied</h1>", True),
        ('<script>messages = {denied: "Access denied"}</script><h1>Emma</h1>', False),
        ('<form><div class="g-recaptcha"></div></form><h1>A Human History</h1>', False),
    ],
)
def test_only_visible_words_make_a_challenge(body, expected):
    assert reads_like_a_challenge(body.encode()) is expected


def test_a_crawl_that_an_earlier_release_recorded_has_a_verdict():
    older = {"number": 2, "since": 2, "spider": "shop", "started": 0, "job": "", "ended": 1, "reason": "finished"}
    for cause, expected in ("status 403", "blocked"), ("status 503", "down"), ("TimeoutError: too slow", "down"):
        counts = {"checked": 0, "items": 0, "failed": 1, "broken": 0, "broken_outputs": 0, "shrunk": 1}
        crawl = CrawlRecord.from_json({**older, "counts": counts, "failures": [["http://shop.example/", cause]]})
        assert verdict_on(crawl, has_broken_checks=False) == expected


@pytest.mark.parametrize(
    ("count", "notice", "expected"),
    [(4, "This book is no longer available.", "sound"), (10, "Please slow down.", "blocked")],
)
def test_a_few_books_may_go_but_not_most(site, shop, crawl, bcache, count, notice, expected):
    crawl(Books, start_urls=[site.url()])
    site.pages.update({f"/book/{n}": lambda seen: shop.page(seen, f"<p>{notice}</p>") for n in range(count)})
    for _ in range(3):
        crawl(Books, start_urls=[site.url()], **REFRESH)
        assert verdict(bcache) == expected


def test_fresh_listings_over_products_that_never_expire_get_a_verdict(site, shop, crawl, bcache):
    def hour():
        expiry = {"*/book/*": 0, "*": 1e-6}
        crawl(Books, start_urls=[site.url()], BCACHE_EXPIRATION_SECS=expiry, RETRY_ENABLED=False)
        return table(bcache("health"))["books (in test)"][1:]

    hour()
    shop.add(12)
    assert hour() == ["13", "12", "sound"]
    shop.failing["/shelf/0"] = 503
    assert hour() == ["6", "13", "down"]


def test_a_spider_that_closes_itself_is_unfinished_and_not_broken(site, crawl):
    def parse(self, response):
        self.count += 1
        if self.count > 3:
            raise CloseSpider("enough")
        yield {"name": response.css("h1::text").get()}

    done = crawl(spider_with(parse, count=0), start_urls=products(site, 12))
    assert done.stats["bcache/store"] > 6
    assert (done.stats["bcache/verdict"], done.warnings) == ("unfinished", [])
    assert not done.stats.get("bcache/broken")
