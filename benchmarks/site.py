"""The pages that the benchmarks crawl: real ones from folders, and made-up ones. `server` serves them."""

import gzip
import json
import random
import re
import sys
import uuid
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

TABLE_ROWS, TABLE_COLUMNS = 500, 10
PRODUCTS_PER_ANSWER, PRODUCTS_PER_SMALL_ANSWER = 25, 6
LINKS = 50_000
HUB_TARGETS = 20
MANUAL = Path("/usr/share/doc/sqlite3")  # from Debian's sqlite3-doc
SMALL_BYTES = 20_000
META_REFRESH = re.compile(rb"(?i)http-equiv=.?refresh")
MENU_LINKS, CHILD_LINKS, OTHER_LINKS = 80, 5, 15  # on each page of a catalogue
ENTRIES_PER_FEED = 10


@dataclass
class Sources:
    """The folders of real pages. Each is read when a measure first needs it."""

    pages_folder: Path | None = None
    sites_folder: Path | None = None
    manual_folder: Path = MANUAL

    @cached_property
    def pages(self) -> list[bytes]:
        if self.pages_folder is None:
            sys.exit("this measure needs a folder of news pages")
        return load(self.pages_folder)

    @cached_property
    def sites(self) -> dict[str, list[Path]]:
        return site_files(self.sites_folder) if self.sites_folder else {}

    @cached_property
    def manual(self) -> dict[str, bytes]:
        """The manual's pages by their paths."""
        files = sorted(file for file in self.manual_folder.rglob("*.html") if file.is_file())
        if not files:
            sys.exit(f"{self.manual_folder} has no .html files; install sqlite3-doc, or give another with --manual")
        return {file.relative_to(self.manual_folder).as_posix(): file.read_bytes() for file in files}

    @cached_property
    def manual_pages(self) -> list[bytes]:
        return list(self.manual.values())

    @cached_property
    def small_manual_pages(self) -> list[bytes]:
        """Without the stubs that only redirect. No callback gets those, but the benchmarks follow no meta refresh."""
        return [page for page in self.manual_pages if len(page) < SMALL_BYTES and not META_REFRESH.search(page)]

    @cached_property
    def words(self) -> list[str]:
        """What the texts of made-up pages are drawn from."""
        return vocabulary(self.pages if self.pages_folder else self.manual_pages)


def load(folder: Path) -> list[bytes]:
    files = sorted([*folder.glob("*.html"), *folder.glob("*.html.gz")])
    if not files:
        sys.exit(f"{folder} has no .html or .html.gz files")
    return [gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes() for file in files]


def site_files(folder: Path) -> dict[str, list[Path]]:
    """Return the pages of FOLDER/SET/HOST/*.html, as `SET/N` where N numbers the hosts."""
    sets = [sorted(path for path in each.iterdir() if path.is_dir()) for each in folder.iterdir() if each.is_dir()]
    found = {f"{host.parent.name}/{n}": sorted(host.glob("*.html")) for hosts in sets for n, host in enumerate(hosts)}
    if not any(found.values()):
        sys.exit(f"{folder} has no SET/HOST/*.html files")
    return {name: files for name, files in found.items() if files}


def real_page(pages: list[bytes], number: int) -> bytes:
    """One of the given pages, marked where each spider reads, so that no two bodies are shared even when trimmed."""
    page = re.sub(rb"(?i)<title[^>]*>", rb"\g<0>[%d] " % number, pages[number % len(pages)], count=1)
    return re.sub(rb"(?i)<body[^>]*>", rb'\g<0><p><a href="/mark/%d">%d</a></p>' % (number, number), page, count=1)


def table_page(number: int, rows: int = TABLE_ROWS) -> bytes:
    cells = ("".join(f"<td>{number}.{row}.{column}</td>" for column in range(TABLE_COLUMNS)) for row in range(rows))
    return _page("Table", f"<table><tr>{'</tr><tr>'.join(cells)}</tr></table>")


def links_page(number: int) -> bytes:
    links = (f'<li><a href="/item/{number}/{link}">Item {link}</a></li>' for link in range(LINKS))
    return _page("Links", f"<ul>{''.join(links)}</ul>")


def hub_page(links: int) -> bytes:
    """A page whose many links all lead to a few small pages."""
    anchors = (f'<li><a href="/small/{link % HUB_TARGETS}">Item {link}</a></li>' for link in range(links))
    return _page("Hub", f"<ul>{''.join(anchors)}</ul>")


def catalogue_page(words: list[str], number: int, count: int) -> bytes:
    """One of so many pages that link to each other, each with 100 links.

    Most are a menu that every page has. A few lead to the page's children, by which page 0 reaches all the others.
    """
    rng = random.Random(number)
    first_child = number * CHILD_LINKS + 1
    targets = [*range(MENU_LINKS), *range(first_child, first_child + CHILD_LINKS)]
    targets += rng.choices(range(count), k=OTHER_LINKS)
    links = "".join(f'<li><a href="{target % count}">Shelf {target}</a></li>' for target in targets)
    return _page(f"Shelf {number}", f"<ul>{links}</ul><p>{' '.join(rng.choices(words, k=500))}</p>")


def feed(words: list[str], number: int) -> bytes:
    rng = random.Random(number)
    entries = (
        f"<item><title>{' '.join(rng.choices(words, k=6))}</title><link>https://news.test/{number}/{entry}</link>"
        f"<description>{' '.join(rng.choices(words, k=60))}</description></item>"
        for entry in range(ENTRIES_PER_FEED)
    )
    return f'<?xml version="1.0"?><rss version="2.0"><channel>{"".join(entries)}</channel></rss>'.encode()


def sitemap(urls: list[str]) -> bytes:
    entries = "".join(f"<url><loc>{url}</loc></url>" for url in urls)
    return f'<urlset xmlns="http://www.sitemaps.org/schemas/sitemap/0.9">{entries}</urlset>'.encode()


def small_page(number: int) -> bytes:
    unread = "".join(f"<li>{number * 7919 + line}</li>" for line in range(40))
    return _page(f"Page {number}", f"<h1>{number}</h1><ul>{unread}</ul>")


def nested_page(rows: int) -> bytes:
    """Rows whose <div>s are never closed, so that each holds all the later ones."""
    row = '<div class="row"><b>Name {0}</b> <i>and a few more words about row number {0}, as a filler</i>'
    return _page("Rows", "".join(map(row.format, range(rows))))


def siblings_page(rows: int) -> bytes:
    return _page("Rows", "".join(f'<div class="row"><b>Name {row}</b></div>' for row in range(rows)))


def _page(title: str, body: str) -> bytes:
    return f"<html><head><title>{title}</title></head><body>{body}</body></html>".encode()


def api_answer(words: list[str], number: int, count: int = PRODUCTS_PER_ANSWER) -> bytes:
    """A page of a made-up shop's API. No product comes twice, and their texts are words drawn at random."""
    rng = random.Random(number)
    products = [
        {
            "id": number * count + place,
            "sku": rng.randbytes(6).hex(),
            "name": " ".join(rng.choices(words, k=4)),
            "description": " ".join(rng.choices(words, k=20)),
            "price": {"amount": rng.randrange(100, 50_000), "currency": "EUR", "includes_tax": True},
            "in_stock": rng.random() < 0.8,
            "rating": {"average": round(rng.uniform(1, 5), 1), "count": rng.randrange(900)},
            "image": f"https://images.shop.test/products/{rng.randbytes(8).hex()}.jpg",
        }
        for place in range(count)
    ]
    return json.dumps({"page": number, "next": f"/api/{number + 1}", "products": products}).encode()


def many_headers(number: int) -> dict[str, str]:
    """With the four that every answer has, these make the 20 headers of an API behind a CDN."""
    rng = random.Random(number)
    return {
        "Server": "cloudflare",
        "Connection": "keep-alive",
        "Cache-Control": "public, max-age=60, s-maxage=300, stale-while-revalidate=30",
        "Vary": "Accept, Accept-Encoding, Origin",
        "Age": str(rng.randrange(300)),
        "Access-Control-Allow-Origin": "*",
        "Access-Control-Expose-Headers": "ETag, Link, X-RateLimit-Limit, X-RateLimit-Remaining",
        "Strict-Transport-Security": "max-age=31536000; includeSubDomains; preload",
        "Content-Security-Policy": "default-src 'none'; frame-ancestors 'none'",
        "X-Content-Type-Options": "nosniff",
        "Referrer-Policy": "strict-origin-when-cross-origin",
        "X-RateLimit-Limit": "5000",
        "X-RateLimit-Remaining": str(5000 - number % 5000),
        "X-Request-Id": str(uuid.UUID(bytes=rng.randbytes(16))),
        "CF-Cache-Status": rng.choice(["HIT", "MISS"]),
        "CF-Ray": f"{rng.randbytes(8).hex()}-FRA",
    }


def vocabulary(pages: list[bytes]) -> list[str]:
    """Return the words of some paragraphs, each as often as it occurs."""
    paragraphs = (text for page in pages[:40] for text in re.findall(rb"<p>([^<]+)", page))
    return [word.decode() for text in paragraphs for word in re.findall(rb"[A-Za-z]+", text)] or ["word"]
