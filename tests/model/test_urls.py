"""Remembering the work on URLs changes no URL."""

import random
from urllib.parse import urljoin

from scrapy_bcache.model.urls import join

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


def result_of(function, base, link):
    try:
        return function(base, link)
    except ValueError:
        return ValueError


def test_join_gives_what_urljoin_does():
    rng = random.Random(1)
    for _ in range(30_000):
        base = rng.choice(STARTS) + "".join(rng.choices(PARTS, k=rng.randint(0, 5)))
        link = "".join(rng.choices(PARTS, k=rng.randint(0, 4)))
        assert result_of(join, base, link) == result_of(urljoin, base, link), (base, link)
