"""The pages, and a loopback server for them: `python -m benchmarks.site PAGES SITES` prints its port.

It also answers as a proxy, which lets each site have a host name of its own. It never connects anywhere.
"""

import asyncio
import gzip
import json
import random
import re
import sys
import uuid
import zlib
from email.utils import formatdate
from pathlib import Path

TABLE_ROWS, TABLE_COLUMNS = 500, 10
PRODUCTS_PER_ANSWER, PRODUCTS_PER_SMALL_ANSWER = 25, 6
LINKS = 50_000
MANUAL = Path("/usr/share/doc/postgresql-doc-15/html")  # from Debian's package of that name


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


def manual_files() -> list[Path]:
    return sorted(MANUAL.glob("*.html"))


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


async def serve(pages: list[bytes], sites: dict[str, list[Path]]) -> None:
    words, manual = vocabulary(pages), [file.read_bytes() for file in manual_files()]
    makers = {
        "real": lambda n: real_page(pages, n),
        "api": lambda n: api_answer(words, n),
        "answer": lambda n: api_answer(words, n, PRODUCTS_PER_SMALL_ANSWER),
        "manual": lambda n: real_page(manual, n),
        "tagged": lambda n: real_page(manual, n),
        "session": small_page,
        "links": links_page,
        "table": table_page,
        "small": small_page,
        "rows": lambda n: table_page(0, n),
        "nested": nested_page,
        "siblings": siblings_page,
        **{name: lambda n, files=files: files[n].read_bytes() for name, files in sites.items()},
    }

    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            while True:
                request = await reader.readuntil(b"\r\n\r\n")
                kind, _, number = re.sub("^(http://[^/]+)?/", "", request.split()[1].decode()).rpartition("/")
                status, body = "200 OK", makers[kind](int(number))
                headers = {
                    "Date": formatdate(usegmt=True),
                    "Content-Type": "application/json" if kind in ("api", "answer") else "text/html; charset=utf-8",
                    **({"ETag": f'"{zlib.crc32(body):08x}"'} if kind in ("answer", "tagged") else {}),
                    **({"Set-Cookie": f"session={uuid.uuid4()}; Path=/"} if kind == "session" else {}),
                    **(many_headers(int(number)) if kind == "answer" else {}),
                }
                if b"if-none-match" in request.lower():
                    status, body = "304 Not Modified", b""
                lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
                writer.write(f"HTTP/1.1 {status}\r\nContent-Length: {len(body)}\r\n{lines}\r\n".encode() + body)
                await writer.drain()
        except (asyncio.IncompleteReadError, ConnectionError):
            writer.close()

    server = await asyncio.start_server(answer, "127.0.0.1", 0)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(serve(load(Path(sys.argv[1])), site_files(Path(sys.argv[2]))))
