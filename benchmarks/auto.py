"""BCACHE_RENDER = "auto" against rendering every page, and against Crawlee's adaptive crawler.

python benchmarks/auto.py [--browser chromium] [--pages 1000] [--crawlee PYTHON]
"""

import argparse
import asyncio
import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

# For each site, one page in how many gets its price from a script.
SITES = {"static": 0, "one-in-20": 20, "scripted": 1}
CONCURRENCY = 8
MIN_SPEED_UP, MAX_RENDERED, MAX_SLOW_DOWN = 8, 0.15, 1.05
MENU = "".join(f"<li><a href=/menu/{n}>Department {n}</a></li>" for n in range(100))
REVIEWS = "".join(f"<div class=review><b>Reader {n}</b><p>{'A fine product. ' * 20}</p></div>" for n in range(50))


def product(site, number):
    price = f"{number}.99"
    is_scripted = SITES[site] and number % SITES[site] == SITES[site] // 2
    box = f"<p id=price></p><script>price.append('{price}')</script>" if is_scripted else f"<p id=price>{price}</p>"
    # Only a browser asks for the image, which is how the server counts rendered pages.
    return (
        f"<!doctype html><title>Shop</title><link rel=icon href=data:,><ul>{MENU}</ul>"
        f"<h1>Product {number}</h1>{box}<img src=/seen/{number}>{REVIEWS}"
    )


def item_of(page):
    return {"name": page.css("h1::text").get(), "price": page.css("#price::text").get()}


class Shop(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        site, _, number = self.path[1:].partition("/")
        body = product(site, int(number)).encode() if site in SITES else b""
        if site == "seen":
            self.server.rendered.add(number)
        self.send_response(200)
        self.send_header("Content-Type", "text/html; charset=utf-8" if body else "image/gif")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


def crawl_with_scrapy(urls, render, browser):
    import scrapy
    from scrapy.crawler import AsyncCrawlerProcess

    items = []

    class Products(scrapy.Spider):
        name = "products"
        start_urls = urls

        def parse(self, response):
            items.append(item_of(response))

    settings = {
        "ADDONS": {"scrapy_bcache.Addon": 100},
        "BCACHE_DIR": "cache",
        "BCACHE_RENDER": render,
        "SELENIUM_DRIVER_NAME": browser,
        "CONCURRENT_REQUESTS_PER_DOMAIN": CONCURRENCY,
        "LOG_LEVEL": "WARNING",
        "TELNETCONSOLE_ENABLED": False,
        "REMOTE_CONTROL_ENABLED": False,
    }
    process = AsyncCrawlerProcess(settings)
    process.crawl(Products)
    process.start()
    return items


async def crawl_with_crawlee(urls):
    from crawlee import ConcurrencySettings
    from crawlee.crawlers import AdaptivePlaywrightCrawler
    from crawlee.storage_clients import MemoryStorageClient

    launch = {"executable_path": shutil.which("chromium"), "chromium_sandbox": False}
    crawler = AdaptivePlaywrightCrawler.with_parsel_static_parser(
        playwright_crawler_specific_kwargs={"browser_launch_options": launch},
        # Crawlee has to be told what a good result is. Without this it keeps items that have no price.
        result_checker=lambda result: all(call["data"]["price"] for call in result.push_data_calls),
        concurrency_settings=ConcurrencySettings(CONCURRENCY, CONCURRENCY, desired_concurrency=CONCURRENCY),
        storage_client=MemoryStorageClient(),
        configure_logging=False,
    )

    @crawler.router.default_handler
    async def handle(context):
        await context.push_data(item_of(await context.parse_with_static_parser()))

    await crawler.run(urls)
    return (await crawler.get_data()).items


@dataclass
class Result:
    seconds: float
    rendered: float  # the share of the pages
    wrong: int  # items that are wrong, missing or repeated


def measure(server, options, site, pages, way):
    """Crawl a site on an empty cache, in a process of its own whose whole life is timed."""
    urls = [f"http://127.0.0.1:{server.server_port}/{site}/{number}" for number in range(pages)]
    python = os.path.abspath(options.crawlee) if way == "crawlee" else sys.executable
    command = [python, str(Path(__file__).resolve()), "--crawl", way, "--browser", options.browser]
    environment = {**os.environ, "TLDEXTRACT_PUBLIC_SUFFIX_LIST_URLS": ""}
    server.rendered = set()
    with tempfile.TemporaryDirectory() as folder:
        started = time.monotonic()
        output = subprocess.check_output(command, input=json.dumps(urls), text=True, cwd=folder, env=environment)
        seconds = time.monotonic() - started
    found = [(item["name"], item["price"]) for item in json.loads(output)]
    right = {(f"Product {number}", f"{number}.99") for number in range(pages)}
    result = Result(seconds, len(server.rendered) / pages, max(len(found), pages) - len(right & set(found)))
    print(f"{site:10} {pages:5} pages  {way:8} {seconds:6.1f} s  {result.rendered:6.1%} rendered  {result.wrong} wrong")
    return result


def compare(server, options):
    """Print each measurement, and return whether every target was met."""
    pages = {"static": options.pages, "one-in-20": options.pages, "scripted": options.pages // 4}
    always = {site: measure(server, options, site, pages[site], "True") for site in ("static", "scripted")}
    auto = {site: measure(server, options, site, pages[site], "auto") for site in reversed(SITES)}
    for site in SITES if options.crawlee else ():
        measure(server, options, site, pages[site], "crawlee")
    speed_up = always["static"].seconds / auto["static"].seconds
    rendered = auto["one-in-20"].rendered
    slow_down = auto["scripted"].seconds / always["scripted"].seconds
    print(f"static: {speed_up:.1f} times as fast as True (target: {MIN_SPEED_UP} or more)")
    print(f"one-in-20: {rendered:.1%} rendered (target: under {MAX_RENDERED:.0%})")
    print(f"scripted: {slow_down:.2f} of True's time (target: at most {MAX_SLOW_DOWN})")
    all_right = not any(result.wrong for result in [*always.values(), *auto.values()])
    return all_right and speed_up >= MIN_SPEED_UP and rendered < MAX_RENDERED and slow_down <= MAX_SLOW_DOWN


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--browser", default="chromium")
    parser.add_argument("--pages", type=int, default=1000, help="the scripted site gets a quarter of them")
    parser.add_argument("--crawlee", metavar="PYTHON", help="a Python that has crawlee[adaptive-crawler,parsel]")
    parser.add_argument("--crawl", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.crawl == "crawlee":
        print(json.dumps(asyncio.run(crawl_with_crawlee(json.load(sys.stdin)))))
    elif options.crawl:
        print(json.dumps(crawl_with_scrapy(json.load(sys.stdin), options.crawl, options.browser)))
    else:
        server = ThreadingHTTPServer(("127.0.0.1", 0), Shop)
        server.socket.listen(128)
        server.handle_error = lambda *details: None  # browsers hang up when they end
        threading.Thread(target=server.serve_forever, daemon=True).start()
        raise SystemExit(0 if compare(server, options) else "a target was missed")


if __name__ == "__main__":
    main()
