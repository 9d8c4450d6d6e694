"""How often a real page is taken for a block page, and how often a block page is missed.

    python -m benchmarks.blocks SITES

The real pages are those under SITES/SET/HOST. The block pages and the redesigns are made up.
"""

import argparse
import asyncio
import logging
import secrets
import shutil
import threading
from collections import Counter
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import lxml.html
import scrapy
from scrapy.crawler import AsyncCrawlerRunner

from benchmarks.running import table

UTF8 = lxml.html.HTMLParser(encoding="utf-8")
MAX_BLOCKED_PAGES = 3  # of a site, in the trials with block pages
# The trials: how many refreshes are blocked (with none, the first crawl is), and whether all of a site's pages are.
NIGHTS = {
    "One page, first crawl": (0, False),
    "One page, one refresh": (1, False),
    "One page, two refreshes": (2, False),
    "All pages, two refreshes": (2, True),
}


class Site(NamedTuple):
    name: str
    pages: list[bytes]
    field: str  # a class that has text on the site's first page


def read_sites(folder: Path) -> list[Site]:
    sites = []
    for host in sorted(folder.glob("*/*/")):
        pages = [file.read_bytes() for file in sorted(host.glob("*.html"))]
        sites.append(Site(f"{host.parent.name}-{host.name}", pages, class_of_longest_text(pages[0])))
    return sites


def class_of_longest_text(page: bytes) -> str:
    """Return the class attribute of the element round a page's longest paragraph, as a spider's author might choose."""
    texts = lxml.html.fromstring(page).xpath(
        "//body//text()[ancestor::*/@class][not(ancestor::script or ancestor::style)]"
    )
    longest = max(texts, key=lambda text: len(text.strip()), default=None)
    classes = [] if longest is None else longest.getparent().xpath("ancestor-or-self::*/@class")
    return str(classes[-1]) if classes else ""


def framed(site: Site, content: str) -> bytes:
    """Return the site's first page with its title, headings and content gone, and something else in their place."""
    tree = lxml.html.fromstring(site.pages[0])
    content_parts = "//title | //h1 | //main | //article | //script | //body//*[@class = $field]"
    for element in tree.xpath(content_parts, field=site.field):
        element.drop_tree()
    tree.body.append(lxml.html.fromstring(f"<div>{content}</div>"))
    return lxml.html.tostring(tree)


def bare(title: str, content: str) -> bytes:
    return (
        f"<html><head><title>{title}</title></head><body>{content}<p>{secrets.token_hex(8)}</p></body></html>".encode()
    )


BLOCK_PAGES: dict[str, Callable[[Site], bytes]] = {
    "a captcha's widget": lambda site: bare("One more step", '<form><div class="g-recaptcha"></div></form>'),
    "a challenge": lambda site: bare("Just a moment...", "<h1>Checking your browser</h1>"),
    "a notice with no telling word": lambda site: bare("Hinweis", "<h1>Bitte warten</h1><p>Gleich geht es weiter.</p>"),
    "a captcha in the site's frame": lambda site: framed(site, '<div class="h-captcha"></div>'),
    "a notice in the site's frame": lambda site: framed(site, "<p>Please slow down.</p>"),
}


def with_classes_renamed(page: bytes, field: str) -> bytes:
    tree = lxml.html.fromstring(page, parser=UTF8)
    for element in tree.xpath("//*[@class]"):
        element.set("class", " ".join(f"new-{name}" for name in element.get("class").split()))
    return lxml.html.tostring(tree, encoding="utf-8")


def in_new_frame(page: bytes, field: str) -> bytes:
    """Return a page with its classes renamed, and without the metadata, scripts, menus and footers round its field."""
    tree = lxml.html.fromstring(page, parser=UTF8)
    frame = "(//meta | //script | //nav | //footer)[not((ancestor::* | descendant-or-self::*)[@class = $field])]"
    for element in tree.xpath(frame, field=field):
        element.drop_tree()
    return with_classes_renamed(lxml.html.tostring(tree, encoding="utf-8"), field)


REDESIGNS = {"all classes renamed": with_classes_renamed, "the same, without the old frame": in_new_frame}


class Reading(scrapy.Spider):
    """Reads the text of one class from each page. Each site has a policy of its own."""

    name = "reading"

    async def start(self):
        for site in self.sites:
            for number in range(len(site.pages)):
                arguments = {"path": f"/{site.name}/{number}", "field": "no such class" if self.has_bug else site.field}
                yield scrapy.Request(
                    self.origin + arguments["path"], meta={"bcache_policy": site.name}, cb_kwargs=arguments
                )

    def parse(self, response, path, field):
        text = response.xpath("normalize-space(//body//*[@class = $field])", field=field).get()
        self.texts[path] = text
        yield {"url": response.url, "text": text}


class Trials:
    """Serves some sites on loopback, and crawls them."""

    def __init__(self) -> None:
        self.blocked: dict[str, bytes] = {}  # by path
        self.requested: list[str] = []
        self._pages: dict[str, bytes] = {}
        trials = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                trials.requested.append(self.path)
                self.send_response(200)
                self.send_header("Content-Type", "text/html; charset=utf-8")
                self.send_header("Content-Length", str(len(body := trials.page_at(self.path))))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_: object) -> None:
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def page_at(self, path: str) -> bytes:
        return self.blocked.get(path) or self._pages[path]

    def crawl(self, sites: list[Site], folder: Path, has_bug: bool = False, **settings: object) -> dict[str, str]:
        """Return the text that the spider has found at each path."""
        self._pages = {f"/{site.name}/{number}": page for site in sites for number, page in enumerate(site.pages)}
        self.requested, texts = [], {}
        ours = {"ADDONS": {"scrapy_bcache.Addon": 100}, "BCACHE_DIR": str(folder), "TWISTED_REACTOR_ENABLED": False}
        quiet = {"TELNETCONSOLE_ENABLED": False, "REMOTE_CONTROL_ENABLED": False, "CONCURRENT_REQUESTS": 4}

        async def run() -> None:
            origin = f"http://127.0.0.1:{self._server.server_port}"
            runner = AsyncCrawlerRunner({**ours, **quiet, **settings})
            await runner.crawl(Reading, sites=sites, origin=origin, has_bug=has_bug, texts=texts)

        asyncio.run(run())
        return texts


def false_alarms(trials: Trials, sites: list[Site], scratch: Path) -> str:
    """A real page has been taken for a block page if the second crawl asks for it again."""
    rows = []
    for has_bug, spider in (False, "reads a class from the site's first page"), (True, "finds nothing on any page"):
        folder = scratch / f"real {has_bug}"
        texts = trials.crawl(sites, folder, has_bug)
        trials.crawl(sites, folder, has_bug)
        rows.append([spider, len(texts), list(texts.values()).count(""), len(trials.requested)])
    return table(["The spider", "Real pages", "It fails on", "Taken for block pages"], rows)


def readable_sites(trials: Trials, sites: list[Site], folder: Path) -> tuple[list[Site], dict[str, str]]:
    """Cache each site's first pages. Return the sites on all of which the spider finds its text, and those texts."""
    sites = [site._replace(pages=site.pages[:MAX_BLOCKED_PAGES]) for site in sites]
    good = {path: text for path, text in trials.crawl(sites, folder).items() if text}
    pages_by_site = Counter(path.split("/")[1] for path in good)
    return [site for site in sites if pages_by_site[site.name] == len(site.pages) > 1], good


def misses(trials: Trials, sites: list[Site], scratch: Path) -> str:
    """A block page has been missed if it is served once the block is over, where the spider used to find its text."""
    sites, good = readable_sites(trials, sites, scratch / "good")

    def trial(block: Callable[[Site], bytes], nights: int, blocks_all: bool) -> str:
        folder = scratch / "blocked"
        shutil.rmtree(folder, ignore_errors=True)
        if nights:
            shutil.copytree(scratch / "good", folder)
        blocked = [(site, n) for site in sites for n in range(len(site.pages)) if blocks_all or n == 1]
        trials.blocked = {f"/{site.name}/{number}": block(site) for site, number in blocked}
        for _ in range(max(nights, 1)):
            trials.crawl(sites, folder, BCACHE_REFRESH=True)
        paths, trials.blocked = list(trials.blocked), {}
        texts = trials.crawl(sites, folder)
        return f"{sum(texts[path] != good[path] for path in paths)} of {len(paths)}"

    rows = [[name, *(trial(block, *case) for case in NIGHTS.values())] for name, block in BLOCK_PAGES.items()]
    return table(["Missed, of made-up block pages", *NIGHTS], rows)


def doubted_redesigns(trials: Trials, sites: list[Site], scratch: Path) -> str:
    """A redesigned page has been doubted if the crawl after the refresh that met it asks for it again."""
    sites, _ = readable_sites(trials, sites, scratch / "before")
    rows = []
    for name, redesign in REDESIGNS.items():
        folder = shutil.copytree(scratch / "before", scratch / name)
        redesigned = [site._replace(pages=[redesign(page, site.field) for page in site.pages]) for site in sites]
        texts = trials.crawl(redesigned, folder, BCACHE_REFRESH=True)
        trials.crawl(redesigned, folder)
        rows.append([name, len(texts), len(trials.requested)])
    return table(["Made-up redesign", "Pages", "Asked for again"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sites", type=Path, metavar="SITES")
    logging.disable(logging.WARNING)  # each blocked crawl warns
    sites, trials = read_sites(parser.parse_args().sites), Trials()
    with TemporaryDirectory() as scratch:
        for measure in false_alarms, doubted_redesigns, misses:
            print(measure(trials, sites, Path(scratch)), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
