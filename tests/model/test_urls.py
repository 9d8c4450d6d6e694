"""Sparing the work on URLs changes no URL."""

import gc
import random
import weakref
from urllib.parse import urljoin

import w3lib.url

from scrapy_bcache.model import urls

STARTS = ["http://h", "https://u:p@h:1", "http://", "HTTP://h", "file://", ""]
PARTS = [
    "/",
    "/",
    "//",
    "a",
    "b.html",
    ".",
    "..",
    "?q",
    "#f",
    "#",
    "?",
    ";p",
    ":",
    "http:",
    "https://o",
    " ",
    "\t",
    "é",
    "[",
    "%2F",
]


def result_of(function, *arguments, **options):
    try:
        return function(*arguments, **options)
    except ValueError:
        return ValueError


def test_join_gives_what_urljoin_does():
    rng = random.Random(1)
    for _ in range(30_000):
        base = rng.choice(STARTS) + "".join(rng.choices(PARTS, k=rng.randint(0, 5)))
        link = "".join(rng.choices(PARTS, k=rng.randint(0, 4)))
        assert result_of(urls.join, base, link) == result_of(urljoin, base, link), (base, link)


def random_url(rng):
    """Nearly plain: most parts are, and now and then one has what some function treats in a way of its own."""

    def part(usual, *odd):
        return rng.choice(odd) if rng.random() < 0.08 else rng.choice(usual)

    words = ["a", "b", "ab", "a-b", "a.b", "a_b", "B", "10", "9", "a..", "-"]
    odd_words = ["", ".", "..", "%7e", "%2F", "~", "é", "a b", "a+b", "a;b", "a=b", "\n", "|", "[", "\\"]
    hosts = ["shop.example", "a-b.c", "127.0.0.1", "10.255.0.99", "1-a.b2", "x" * 70 + ".example"]
    odd_names = ["Shop.example", "u:p@shop.example", "xn--a.example", "shop.example.", "é.example", ""]
    host = part(hosts, *odd_names, "[::1]", "0x7f.1", "010.0.0.1", "1.2.3.256", "a.1")
    port = part(["", "", ":8080", ":59999"], ":80", ":443", ":", ":0080", ":70000")
    path = "".join("/" + part(words, *odd_words) for _ in range(rng.randrange(4)))
    pairs = [part(words, *odd_words) + part("=", "") + part(words, *odd_words) for _ in range(rng.randrange(4))]
    query = "?" + "&".join(pairs) if pairs else part([""], "?")
    fragment = part(["", "#" + part(words, *odd_words)], "#a#b")
    return f"{part(['http', 'https'], 'HTTP', 'ftp')}://{host}{port}{path}{query}{fragment}"


def test_safe_and_canonical_urls_are_w3libs():
    rng = random.Random(0)
    all_urls = [random_url(rng) for _ in range(5000)]
    assert 1000 < sum(1 for url in all_urls if urls.PLAIN.fullmatch(url)) < 4000
    for url in all_urls:
        encoding = rng.choice(["utf-8", "utf-8", "cp1252", "utf-16"])
        expected = result_of(w3lib.url.safe_url_string, url, encoding)
        assert result_of(urls.safe_url_string, url, encoding) == expected, url
        options = {"keep_fragments": rng.random() < 0.5}
        expected = result_of(w3lib.url.canonicalize_url, url, **options)
        assert result_of(urls.canonicalize_url, url, **options) == expected, url


def test_strings_that_know_their_pages_dont_pile_up():
    class Tracked(str):
        pass

    text = Tracked("http://shop.example/a b")
    alive = weakref.ref(text)
    assert urls.safe_url_string(text) == "http://shop.example/a%20b"
    del text
    urls.safe_url_string(Tracked("http://shop.example/c d"))
    gc.collect()
    assert alive() is None
