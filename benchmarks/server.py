"""A loopback server for the pages: `python -m benchmarks.server PAGES SITES MANUAL` prints its port.

It also answers as a proxy, which lets each site have a host name of its own. It never connects anywhere.
"""

import asyncio
import sys
import uuid
import zlib
from dataclasses import dataclass, field
from email.utils import formatdate
from pathlib import Path
from urllib.parse import urlsplit

from benchmarks import site

HTML = "text/html; charset=utf-8"
JSON = "application/json"
XML = "application/xml"


@dataclass
class Answer:
    body: bytes
    content_type: str = HTML
    headers: dict[str, str] = field(default_factory=dict)


def _etag(body: bytes) -> dict[str, str]:
    return {"ETag": f'"{zlib.crc32(body):08x}"'}


def _new_session() -> dict[str, str]:
    return {"Set-Cookie": f"session={uuid.uuid4()}; Path=/"}


# The made-up pages at /KIND/NUMBER that need nothing but their number.
MADE_UP = {
    "links": site.links_page,
    "table": site.table_page,
    "small": site.small_page,
    "nested": site.nested_page,
    "siblings": site.siblings_page,
}


def answer_to(path: str, sources: site.Sources, origin: str, has_cookie: bool) -> Answer:
    match path.strip("/").split("/"):
        case ["real", number]:
            return Answer(site.real_page(sources.pages, int(number)))
        case ["manual", number]:
            return Answer(site.real_page(sources.manual_pages, int(number)))
        case ["short", number]:
            return Answer(site.real_page(sources.small_manual_pages, int(number)))
        case ["tagged", number]:
            body = site.real_page(sources.manual_pages, int(number))
            return Answer(body, HTML, _etag(body))
        case ["book", *steps]:  # the manual as it is, so that its links work
            return Answer(sources.manual["/".join(steps)])
        case ["api", number]:
            return Answer(site.api_answer(sources.words, int(number)), JSON)
        case ["answer", number]:
            body = site.api_answer(sources.words, int(number), site.PRODUCTS_PER_SMALL_ANSWER)
            return Answer(body, JSON, _etag(body) | site.many_headers(int(number)))
        case ["session", number]:
            return Answer(site.small_page(int(number)), HTML, _new_session())
        case ["catalogue" | "club" as kind, count, number]:
            headers = _new_session() if kind == "club" and not has_cookie else {}
            return Answer(site.catalogue_page(sources.words, int(number), int(count)), HTML, headers)
        case ["hub", links]:
            return Answer(site.hub_page(int(links)), HTML, _new_session())
        case ["feed", number]:
            return Answer(site.feed(sources.words, int(number)), XML)
        case ["sitemap", count]:
            return Answer(site.sitemap([f"{origin}/short/{number}" for number in range(int(count))]), XML)
        case [kind, number]:
            return Answer(MADE_UP[kind](int(number)))
        case [site_set, host, number]:
            return Answer(sources.sites[f"{site_set}/{host}"][int(number)].read_bytes())
    raise LookupError(f"there is no page at {path}")


def respond(request: str, sources: site.Sources, origin: str) -> bytes:
    """Return the bytes of the response. No page ever changes, so a conditional request always gets a 304."""
    _method, target, headers_sent = request.split(maxsplit=2)
    headers_sent = headers_sent.lower()
    answer = answer_to(urlsplit(target).path, sources, origin, has_cookie="\ncookie:" in headers_sent)
    status = "200 OK"
    if "\nif-none-match:" in headers_sent:
        status = "304 Not Modified"
        answer.body = b""
    headers = {
        "Content-Length": len(answer.body),
        "Date": formatdate(usegmt=True),
        "Content-Type": answer.content_type,
        **answer.headers,
    }
    lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    return f"HTTP/1.1 {status}\r\n{lines}\r\n".encode() + answer.body


async def serve(sources: site.Sources) -> None:
    async def talk(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            while True:
                request = await reader.readuntil(b"\r\n\r\n")
                writer.write(respond(request.decode(), sources, f"http://127.0.0.1:{port}"))
                await writer.drain()
        except (asyncio.IncompleteReadError, ConnectionError):
            pass
        finally:
            writer.close()

    server = await asyncio.start_server(talk, "127.0.0.1", 0)
    _host, port = server.sockets[0].getsockname()
    print(port, flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(serve(site.Sources(*(Path(folder) if folder else None for folder in sys.argv[1:]))))
