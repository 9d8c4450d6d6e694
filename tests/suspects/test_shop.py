"""A shop's own word is believed, and no page speaks for another."""

import json
import re

import pytest
import scrapy

from tests.support.pages import spider
from tests.support.site import Reply

COUNT = 10
REFRESH, OFFLINE = {"BCACHE_REFRESH": True}, {"BCACHE_OFFLINE": True}
NAMES = ["Assam", "Bancha", "Ceylon", "Darjeeling", "Earl", "Fukamushi", "Genmaicha", "Hojicha", "Keemun", "Lapsang"]
CAPTCHA = "<title>Un instant</title><form class=defi><p>Recopiez ces lettres</p><input name=lettres></form>"


def framed(content):
    menu = "".join(f"<li class='menu-{name} entry'>{name}</li>" for name in ("home", "shop", "cart", "help", "news"))
    return f"<body class='shop wide'><nav class=top><ul class=menu>{menu}</ul></nav><main class=page>{content}</main>"


def product(number):
    return framed(f"<h1 class=name>{NAMES[number]}</h1><p class=price>{100 + number}</p>")


class Teas(scrapy.Spider):
    name = "teas"
    more = ()  # paths that each product leads to

    def parse(self, response):
        yield from response.follow_all(css="a.product", callback=self.product)

    def product(self, response):
        if name := self.name_in(response):
            yield {"name": name, "price": response.css(".price::text").get()}
        for path in self.more:
            yield response.follow(path.format(response.url.rpartition("/")[2]), self.reviews)

    def name_in(self, response):
        return response.css("h1.name::text").get()

    def reviews(self, response):
        yield {"name": "reviews", "stars": response.css(".stars::text").get()}


@pytest.fixture
def run(site, crawl):
    """Serve the shop. Each crawl's outcome has its `requests`, and the `names` of its items."""
    site["/"] = framed("".join(f"<a class=product href=/{number}></a>" for number in range(COUNT)))
    site.pages |= {f"/{number}": product(number) for number in range(COUNT)}

    def run(cls=Teas, **options):
        site.take()
        done = crawl(cls, start_urls=[site.url()], **options)
        done.requests, done.names = site.take(), [item["name"] for item in done.items]
        return done

    return run


def replace_products(site, numbers, page):
    site.pages |= {f"/{number}": page for number in numbers}


GONE = {
    "no longer available": framed("<p class=notice>This product is no longer available.</p>"),
    "redirect to the home page": Reply("", 302, {"Location": "/"}),
    "404": Reply("", 404),
}


@pytest.mark.parametrize("page", GONE.values(), ids=GONE)
def test_three_products_are_gone_after_the_second_night_in_silence(site, run, page):
    run()
    replace_products(site, range(3), page)
    first_night = run(**REFRESH)
    assert run(**OFFLINE).names == NAMES
    second_night = run(**REFRESH)
    assert (first_night.warnings, second_night.warnings) == ([], [])
    for done in run(**OFFLINE), run():
        assert (done.names, done.requests) == (NAMES[3:], [])


def test_one_real_404_does_not_speak_for_three_passing_ones(site, run):
    run()
    replace_products(site, range(4), Reply("", 404))
    run(**REFRESH)
    site.pages |= {f"/{number}": product(number) for number in (1, 2, 3)}
    assert (run().names, run(**OFFLINE).names) == (NAMES[1:], NAMES[1:])


def test_a_product_that_always_raises_does_not_speak_for_two_captchas(site, run):
    class Strict(Teas):
        def name_in(self, response):
            return response.css("h1.name::text").get().strip()

    site["/0"] = framed("<h2 class=bundle>A box of samples</h2>")
    replace_products(site, [1, 2], CAPTCHA)
    run(Strict)
    site.pages |= {f"/{number}": product(number) for number in (1, 2)}
    for requests in ["/1", "/2"], []:
        done = run(Strict)
        assert (done.names, done.requests) == (NAMES[1:], requests)


def test_pages_that_say_only_loading_cost_nothing(site, run):
    class FromScripts(Teas):
        def name_in(self, response):
            return json.loads(response.css("script::text").get())["name"]

    site.pages |= {f"/{n}": f'<div id=app>Loading</div><script>{{"name": "{NAMES[n]}"}}</script>' for n in range(COUNT)}
    first, second = run(FromScripts), run(FromScripts)
    assert (second.names, second.requests, first.warnings, second.warnings) == (NAMES, [], [], [])


@pytest.mark.parametrize("page", [framed("<p class=notice>No results</p>"), product(9)], ids=["empty", "one page"])
@pytest.mark.parametrize("numbers", [range(3), range(6, 9)], ids=["first", "last"])
def test_three_urls_with_one_page_of_the_shops_cost_nothing(site, run, page, numbers):
    replace_products(site, numbers, page)
    first, second = run(CONCURRENT_REQUESTS=1), run()
    assert (second.items, second.requests, first.warnings, second.warnings) == (first.items, [], [], [])


@pytest.mark.parametrize("cookie", [None, "sid=0123456789abcdef"])
def test_a_captcha_on_the_start_page_of_a_first_crawl(site, run, cookie):
    home, site["/"] = site.pages["/"], Reply(CAPTCHA, headers={"Set-Cookie": cookie})
    assert (run().warnings, run().requests) == ([], ["/"])
    site["/"] = home
    assert run().names == NAMES


@pytest.mark.parametrize(
    ("page", "count", "warning"),
    [(CAPTCHA, 2, "unlike the stored one"), (framed("<p class=notice>Please slow down</p>"), 8, "Most pages")],
    ids=["a captcha", "slow down in the shop's frame"],
)
def test_a_block_for_two_nights_leaves_the_good_copies(site, run, page, count, warning):
    run()
    replace_products(site, range(count), page)
    for _ in range(2):
        assert any(warning in line for line in run(**REFRESH).warnings)
    assert run(**OFFLINE).names == NAMES


class TeasWithMenu(Teas):
    """Reads the links of the frame on each product's page."""

    def product(self, response):
        yield from super().product(response)
        yield from response.follow_all(css="aside a", callback=self.product)


class TeasByPattern(Teas):
    """Nobody knows what it reads."""

    def product(self, response):
        for name in re.findall("<h1 class=name>(.*?)</h1>", response.text):
            yield {"name": name}


# A spider, and something that every page of the shop has beside its content.
LARGE_FRAMES = {
    "the words of each name": (Teas, f"<p>Tea of the day, fine and loose: {', '.join(NAMES)}"),
    "each name in a menu": (Teas, "".join(f"<li>Fine {name} tea, loose</li>" for name in NAMES)),
    "links that the spider follows": (TeasWithMenu, "".join(f"<a href=/{n}#top-of-page-{n}></a>" for n in range(10))),
    "most of the text": (TeasByPattern, "<p>We ship to all the world, and take any parcel back within a month."),
}


@pytest.mark.parametrize(("cls", "aside"), LARGE_FRAMES.values(), ids=LARGE_FRAMES)
def test_what_the_frame_has_anyway_does_not_pass_a_notice_for_a_redesign(site, run, cls, aside):
    for number, name in enumerate(NAMES):
        site[f"/{number}"] = framed(f"<h1 class=name>Fine {name} tea, loose</h1><aside>{aside}</aside>")
    good = run(cls).items
    assert len(good) == COUNT
    replace_products(site, range(COUNT), framed(f"<p>Bitte warten</p><aside>{aside}</aside>"))
    for _ in range(2):
        assert any("Most pages" in line for line in run(cls, **REFRESH).warnings)
    assert run(cls, **OFFLINE).items == good


@pytest.mark.parametrize(("titles", "requests"), [(1, 0), (0, COUNT)], ids=["at once", "with fewer mentions"])
def test_a_redesign_is_the_good_copy_by_the_time_that_the_spider_is_mended(site, run, titles, requests):
    class Mended(Teas):
        def name_in(self, response):
            return response.css("h2.title::text").get()

    for number, name in enumerate(NAMES):
        site[f"/{number}"] = f"<title>{name}</title>" + framed(f"<h1 class=name>{name}</h1>")
    run()
    for number, name in enumerate(NAMES):
        site[f"/{number}"] = f"<title>{name}</title>" * titles + framed(f"<h2 class=title>{name}</h2>")
    assert run(**REFRESH).names == []
    mended = run(Mended)
    assert (mended.names, len(mended.requests)) == (NAMES, requests)
    assert (run(Mended, **OFFLINE).names, run(Mended).requests) == (NAMES, [])


def test_a_digit_in_the_tags_of_a_notice_is_no_old_value(site, crawl):
    Counting = spider(lambda self, response: {"count": response.css(".count::text").get()}, start_urls=[site.url()])
    site["/"] = framed("<b class=count>1</b>")
    crawl(Counting)
    site["/"] = "<meta name=viewport content='initial-scale=1'><div>Bitte warten</div>"
    crawl(Counting, **REFRESH)
    assert crawl(Counting, **OFFLINE).items == [{"count": "1"}]


class TeasWithSource(Teas):
    """Its items are never empty."""

    def product(self, response):
        known = {"sku": response.url.rpartition("/")[2], "shop": "Teas", "currency": "EUR", "country": "IE"}
        yield {**known, "name": self.name_in(response), "price": response.css(".price::text").get()}


@pytest.mark.parametrize("has_good_copies", [True, False], ids=["a refresh", "a first crawl"])
def test_a_captcha_in_the_shops_frame_is_asked_for_again_though_the_items_have_values(site, run, has_good_copies):
    if has_good_copies:
        run(TeasWithSource)
    numbers_in_menu = " ".join(map(str, range(100, 110)))
    replace_products(site, range(COUNT), framed(f"<p>{numbers_in_menu}<h2>Please verify that you are human</h2>"))
    assert any("10 URLs gave the same page" in line for line in run(TeasWithSource, **REFRESH).warnings)
    if has_good_copies:
        assert run(TeasWithSource, **OFFLINE).names == NAMES

    site.pages |= {f"/{number}": product(number) for number in range(COUNT)}
    assert run(TeasWithSource).names == NAMES


def test_a_footer_that_names_a_captcha_costs_nothing(site, run):
    for number, name in enumerate(NAMES):  # none has a price
        site[f"/{number}"] = framed(f"<h1 class=name>{name}</h1><footer>Protected by reCAPTCHA</footer>")
    assert run(TeasWithSource).warnings == []
    assert run(TeasWithSource).requests == []


@pytest.mark.parametrize("page", [Reply("", 404), framed("<p class=notice>Back soon</p>")], ids=["404", "framed"])
def test_an_outage_of_the_start_page_for_two_crawls_leaves_its_good_copy(site, run, page):
    run()
    home, site["/"] = site.pages["/"], page
    run(**REFRESH)
    assert any("Most pages" in line for line in run().warnings)
    site["/"] = home
    assert (run(**OFFLINE).names, run().names) == (NAMES, NAMES)


def test_one_empty_answer_of_an_api_leaves_its_good_copy(site, crawl):
    def answer(teas):
        return Reply(json.dumps({"teas": teas, "more": False}), headers={"Content-Type": "application/json"})

    Api = spider(lambda self, response: response.json()["teas"], start_urls=[site.url()])
    site["/"] = good = answer([{"name": name, "note": None} for name in NAMES[:2]])
    expected = crawl(Api).items
    site["/"] = answer([])
    crawl(Api, **REFRESH)
    site["/"] = good
    assert (crawl(Api, **OFFLINE).items, crawl(Api).items) == (expected, expected)


def test_graphql_errors_in_a_first_crawl_are_asked_for_again(site, crawl):
    def answer(data):
        return Reply(json.dumps(data), headers={"Content-Type": "application/json"})

    Api = spider(
        lambda self, response: {"data": response.json()["data"]}, start_urls=[site.url(f"/?{n}") for n in range(5)]
    )
    site["/"] = lambda seen: answer(
        {"errors": [{"message": f"no shard for {NAMES[int(seen.path[-1])]}"}], "data": None}
    )
    crawl(Api)
    site["/"] = answer({"data": "tea"})
    assert crawl(Api).items == [{"data": "tea"}] * 5


@pytest.mark.parametrize("path", ["/admin", "/reviews/{}"], ids=["one 403", "half are 404"])
@pytest.mark.parametrize("is_edit", [False, True], ids=["from the first crawl", "after an edit"])
def test_dead_links_cast_no_doubt_on_the_pages_above(site, run, path, is_edit):
    site["/admin"] = Reply("", 403)
    site.pages |= {f"/reviews/{number}": framed("<p class=stars>5</p>") for number in range(0, COUNT, 2)}
    if is_edit:
        run()
    first, second = run(more=[path]), run(more=[path])
    assert (first.warnings, second.warnings) == ([], [])
    assert (second.items, second.requests) == (first.items, ["/admin"] if path == "/admin" else [])


def test_retry_after_0_is_an_ordinary_page(site, run):
    site["/0"] = Reply(product(0), headers={"Retry-After": "0"})
    run()
    assert run().requests == []


def test_a_callback_that_has_never_found_anything_is_no_reason_to_warn(run):
    class Mistaken(Teas):
        def name_in(self, response):
            return response.css("h1.title::text").get()

    first, second = run(Mistaken), run(Mistaken)
    assert (first.warnings, second.warnings, second.requests) == ([], [], [])
