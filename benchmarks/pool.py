"""Pages per second of a pool of four browsers against one blocking driver, on pages that take 0.5 s.

python benchmarks/pool.py [--browser firefox] [--pages 200]
"""

import argparse
import asyncio
import contextlib
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import scrapy
from scrapy.crawler import AsyncCrawlerRunner

from scrapy_bcache.browser import BrowserConfig, installed_browsers
from scrapy_bcache.browser.service import DriverService
from scrapy_bcache.rendering.handler import install

ANSWER_SECONDS = 0.5
BROWSERS = 4
WARM_UP = 12
TARGET = 3
PAGE = "<!doctype html><title>page</title><p id=n></p><script>n.textContent = location.pathname</script>"


class SlowPages(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        time.sleep(ANSWER_SECONDS)
        self.send_response(200)
        self.send_header("Content-Type", "text/html; charset=utf-8")
        self.send_header("Content-Length", str(len(PAGE)))
        self.end_headers()
        self.wfile.write(PAGE.encode())

    def handle(self):
        with contextlib.suppress(ConnectionError):
            super().handle()

    def log_message(self, *args):
        pass


class Addon:
    def update_settings(self, settings):
        install(settings)


def one_driver(browser, origin, pages):
    """What scrapy-selenium does for each request: `get`, then `page_source`."""
    launch = DriverService(BrowserConfig(browser))
    times = [time.monotonic()]
    try:
        driver = launch.start()
        for number in range(pages):
            driver.get(f"{origin}/{number}")
            assert f">/{number}<" in driver.page_source
            times.append(time.monotonic())
    finally:
        launch.stop()
    return times


def pool(browser, origin, pages):
    times = [time.monotonic()]

    class Pages(scrapy.Spider):
        name = "pages"
        start_urls = [f"{origin}/{number}" for number in range(pages)]

        def parse(self, response):
            assert origin + response.css("p::text").get() == response.request.url
            times.append(time.monotonic())

    async def crawl():
        await AsyncCrawlerRunner(settings).crawl(Pages)

    settings = {
        "ADDONS": {Addon: 100},
        "BCACHE_RENDER": True,
        "BCACHE_BROWSERS": BROWSERS,
        "SELENIUM_DRIVER_NAME": browser,
        "CONCURRENT_REQUESTS_PER_DOMAIN": 8,
        "TWISTED_REACTOR_ENABLED": False,
        "TELNETCONSOLE_ENABLED": False,
        "REMOTE_CONTROL_ENABLED": False,
    }
    asyncio.run(crawl())
    assert len(times) == pages + 1, "some pages failed"
    return times


def rates(times):
    """Pages per second once the browsers run, and with their start counted."""
    pages = len(times) - 1
    return (pages - WARM_UP) / (times[-1] - times[WARM_UP]), pages / (times[-1] - times[0])


def compare(browser, origin, pages):
    # Both sides get the same number of pages per browser.
    single = rates(one_driver(browser, origin, pages // BROWSERS))
    pooled = rates(pool(browser, origin, pages))
    for label, one, many in zip(("running", "with start-up"), single, pooled, strict=True):
        print(f"{browser:9} {label:14} one driver {one:.2f}/s   pool {many:.2f}/s   {many / one:.2f} times")
    return pooled[0] / single[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--browser", action="append", help="default: every one installed")
    parser.add_argument("--pages", type=int, default=200)
    options = parser.parse_args()
    browsers = options.browser or installed_browsers()
    if not browsers or options.pages // BROWSERS <= WARM_UP:
        parser.error(f"this needs a browser and at least {BROWSERS * (WARM_UP + 1)} pages")
    server = ThreadingHTTPServer(("127.0.0.1", 0), SlowPages)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    origin = f"http://127.0.0.1:{server.server_port}"
    ratios = [compare(browser, origin, options.pages) for browser in browsers]
    raise SystemExit(0 if min(ratios) >= TARGET else f"below the target of {TARGET} times")


if __name__ == "__main__":
    main()
