"""A Scrapy project in a git repository, used through its commands as its developer would."""

import json
import os
import runpy
import subprocess
import sys
import sysconfig
from textwrap import dedent

import pytest

import scrapy_bcache
from tests.support.crawling import ADDON, run_crawl
from tests.support.pages import filler

# `python -m scrapy` would put the project's folder before the standard library.
SCRAPY = os.path.join(sysconfig.get_path("scripts"), "scrapy")
SETTINGS = """
ADDONS = {"scrapy_bcache.Addon": 100}
SPIDER_MODULES = ["project.spiders"]
LOG_LEVEL = "WARNING"
TELNETCONSOLE_ENABLED = REMOTE_CONTROL_ENABLED = False
"""
SHOP = """
from datetime import datetime

import scrapy


class Shop(scrapy.Spider):
    name = "shop"
    start_urls = ["ORIGIN/shelf/0"]

    def parse(self, response):
        shelf = response.css("h1::text").get()
        yield from response.follow_all(css="li a", callback=self.parse_book, cb_kwargs={"shelf": shelf})
        yield from response.follow_all(css="a.next")

    def parse_book(self, response, shelf):
        yield {
            "title": response.css("h1::text").get(),
            "shelf": shelf,
            "price": response.css(".price::text").get().strip(),
            "stock": response.css("p.stock::text").get(),
            "seen": datetime.now(),
        }
"""


class Project:
    def __init__(self, folder, site, python):
        self.folder, self.site = folder, site
        self.python = python
        self.write("scrapy.cfg", "[settings]\ndefault = project.settings\n")
        self.write(".gitignore", ".scrapy\n__pycache__\nlocal.py\n")
        self.write("project/__init__.py", "")
        self.write("project/settings.py", SETTINGS)
        self.write("project/spiders/__init__.py", "")

    def write(self, name, text):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(dedent(text).replace("ORIGIN", self.site.origin), encoding="utf-8")

    def spider(self, source):
        self.write("project/spiders/shop.py", source)

    def edit(self, old, new, name="project/spiders/shop.py"):
        text = (self.folder / name).read_text(encoding="utf-8")
        assert old in text
        self.write(name, text.replace(old, new))

    def environment(self, **variables):
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(("PYTEST", "SCRAPY"))}
        return {**inherited, "PYTHONDONTWRITEBYTECODE": "1", "TLDEXTRACT_PUBLIC_SUFFIX_LIST_URLS": "", **variables}

    def run(self, *command, typed="", **variables):
        env = self.environment(**variables)
        if command[0] == SCRAPY and self.python != sys.executable:  # On Windows it is no script.
            command = self.python, *command
        return subprocess.run(
            command, cwd=self.folder, env=env, input=typed, capture_output=True, encoding="utf-8", timeout=120
        )

    def scrapy(self, *arguments, code=0, **variables):
        done = self.run(SCRAPY, *arguments, **variables)
        assert done.returncode == code, done.stdout + done.stderr
        return done.stdout or done.stderr

    def crawl(self, *arguments, **variables):
        self.scrapy("crawl", "shop", *arguments, **variables)
        self.site.take()

    def crawl_here(self, name="shop", **arguments):
        """Crawl without the time that it takes to start a process. The spider can't import from the project."""
        spider = runpy.run_path(str(self.folder / f"project/spiders/{name}.py"))["Shop"]
        run_crawl(spider, {**ADDON, "BCACHE_DIR": str(self.folder / ".scrapy/bcache")}, **arguments)
        self.site.take()

    def compact(self):
        scrapy_bcache.Compact(self.folder / ".scrapy/bcache/shop")

    def commit(self):
        for command in ["init"], ["add", "."], ["-c", "user.name=t", "-c", "user.email=t@t.test", "commit", "-m", "t"]:
            assert self.run("git", *command).returncode == 0

    def diff(self, *arguments, code, **variables):
        return json.loads(self.scrapy("bcache", "diff", "shop", "--json", *arguments, code=code, **variables))

    def record(self, *arguments, **variables):
        return self.scrapy("bcache", "record", "shop", "tests/shop", *arguments, **variables)

    def pytest(self, *arguments, code=0, remembers=False, **variables):
        no_cache = [] if remembers else ["-p", "no:cacheprovider"]
        # Without bytecode, pytest would rewrite the asserts of all its plugins each time. A recording has none.
        no_rewriting = [] if "PYTHONDONTWRITEBYTECODE" in variables else ["--assert=plain"]
        done = self.run(self.python, "-m", "pytest", "-vv", *no_cache, *no_rewriting, *arguments, **variables)
        assert done.returncode == code, done.stdout + done.stderr
        return done.stdout

    def files(self, below=""):
        found = (path for path in (self.folder / below).rglob("*") if path.is_file())
        return {path.relative_to(self.folder).as_posix(): path.read_bytes() for path in found}


@pytest.fixture
def project(tmp_path, site, python):
    return Project(tmp_path / "repository", site, python)


@pytest.fixture
def shop(project, site):
    """A committed spider, and the cache of three shelves with four books each. Book 5 is out of stock."""
    footer = f"<footer>{'Nobody reads this. ' * 50}{filler(0)}</footer>"
    for shelf in range(3):
        books = "".join(f'<li><a href="/book/{4 * shelf + place}">Book</a>' for place in range(4))
        site[f"/shelf/{shelf}"] = f"<h1>Shelf {shelf}</h1><ul>{books}</ul>{footer}" + (
            f'<a class="next" href="/shelf/{shelf + 1}">More</a>' if shelf < 2 else ""
        )
    for book in range(12):
        stock = '<p class="stock">3 left</p>' * (book != 5)
        site[f"/book/{book}"] = (
            f'<h1>Book {book}</h1><p class="price"> {book}.99 </p>{stock}<p class="colour">red</p>{footer}'
        )
    project.spider(SHOP)
    project.commit()
    project.crawl_here()
    return project
