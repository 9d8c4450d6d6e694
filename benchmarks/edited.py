"""What a new field costs on a compacted cache, on Debian's postgresql-doc-15 served from loopback.

python benchmarks/edited.py [--rounds 3]
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

MANUAL = "/usr/share/doc/postgresql-doc-15/html"
MAX_RATIO = 1.2
SPIDER = """
import scrapy

class Manual(scrapy.Spider):
    name = "manual"

    async def start(self):
        yield scrapy.Request(self.url)

    def parse(self, response):
        item = {{"url": response.url, "title": {title}}}
        with open("rows.txt", "a") as rows:
            print(*item.values(), file=rows)
        item["new"] = {new}
        yield item
        links = {links}
        yield from response.follow_all([link for link in links if link.endswith(".html") and ":" not in link])
"""
STYLES = {
    "css": {
        "title": 'response.css("title::text").get()',
        "links": 'response.css("a::attr(href)").getall()',
        "new": 'response.css("p::text").get()',
    },
    "find": {
        "title": 'response.find("title").get_text()',
        "links": '[link["href"] for link in response.find_all("a", href=True)]',
        "new": '[first.get_text() for first in response.find_all("p", limit=1)]',
    },
}


class Files(SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        self.server.requests += 1


def scrapy(folder, *arguments, enabled=True):
    settings = {"ADDONS": '{"scrapy_bcache.Addon": 100}', "BCACHE_DIR": Path(folder, "cache"), "LOG_LEVEL": "ERROR"}
    settings |= {"BCACHE_ENABLED": enabled, "CONCURRENT_REQUESTS_PER_DOMAIN": 8}
    options = [part for name, value in settings.items() for part in ("-s", f"{name}={value}")]
    subprocess.run([sys.executable, "-m", "scrapy", *arguments, *options], cwd=folder, check=True, capture_output=True)


def crawl(folder, server, source, enabled=True):
    """Return the seconds that a crawl took, the requests that it sent, and its rows and items."""
    Path(folder, "manual.py").write_text(source)
    Path(folder, "rows.txt").write_text("")
    url = f"http://127.0.0.1:{server.server_port}/index.html"
    server.requests, began = 0, time.perf_counter()
    scrapy(folder, "runspider", "manual.py", "-a", f"url={url}", "-O", "items.jl", enabled=enabled)
    seconds = time.perf_counter() - began
    return (
        seconds,
        server.requests,
        [sorted(Path(folder, name).read_text().splitlines()) for name in ("rows.txt", "items.jl")],
    )


def measure(server, style, rounds):
    before, after = SPIDER.format(**{**STYLES[style], "new": None}), SPIDER.format(**STYLES[style])
    firsts, reruns = [], []
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as fresh, tempfile.TemporaryDirectory() as folder:
            expected = crawl(fresh, server, after, enabled=False)[2]
            firsts.append(crawl(fresh, server, after)[0])
            crawl(folder, server, before)
            scrapy(folder, "bcache-compact", "manual")
            seconds, requests, output = crawl(folder, server, after)
            if output != expected:
                sys.exit(f"{style}: the rows or items differ from those of the crawl with no cache")
            reruns.append(seconds)
    first, rerun = statistics.median(firsts), statistics.median(reruns)
    figures = {"first_crawl": first, "rerun": rerun, "ratio": rerun / first}
    return {"rows": len(expected[0]), "requests": requests} | {name: round(one, 2) for name, one in figures.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(Files, directory=MANUAL))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    results = {style: measure(server, style, rounds) for style in STYLES}
    print(json.dumps(results, indent=2))
    return int(any(result["ratio"] > MAX_RATIO for result in results.values()))


if __name__ == "__main__":
    sys.exit(main())
