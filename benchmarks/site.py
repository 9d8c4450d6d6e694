"""The pages, and a loopback server for them: `python -m benchmarks.site FOLDER` prints its port."""

import asyncio
import gzip
import re
import sys
from pathlib import Path

TABLE_ROWS, TABLE_COLUMNS = 500, 10


def load(folder: Path) -> list[bytes]:
    files = sorted([*folder.glob("*.html"), *folder.glob("*.html.gz")])
    if not files:
        sys.exit(f"{folder} has no .html or .html.gz files")
    return [gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes() for file in files]


def real_page(pages: list[bytes], number: int) -> bytes:
    """One of the given pages, marked where each spider reads, so that no two bodies are shared even when trimmed."""
    page = re.sub(rb"(?i)<title[^>]*>", rb"\g<0>[%d] " % number, pages[number % len(pages)], count=1)
    return re.sub(rb"(?i)<body[^>]*>", rb'\g<0><p><a href="/mark/%d">%d</a></p>' % (number, number), page, count=1)


def table_page(number: int, rows: int = TABLE_ROWS) -> bytes:
    cells = ("".join(f"<td>{number}.{row}.{column}</td>" for column in range(TABLE_COLUMNS)) for row in range(rows))
    return _page("Table", f"<table><tr>{'</tr><tr>'.join(cells)}</tr></table>")


def small_page(number: int) -> bytes:
    unread = "".join(f"<li>{number * 7919 + line}</li>" for line in range(40))
    return _page(f"Page {number}", f"<h1>{number}</h1><ul>{unread}</ul>")


def _page(title: str, body: str) -> bytes:
    return f"<html><head><title>{title}</title></head><body>{body}</body></html>".encode()


async def serve(pages: list[bytes]) -> None:
    makers = {
        "real": lambda n: real_page(pages, n),
        "table": table_page,
        "small": small_page,
        "rows": lambda n: table_page(0, n),
    }

    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            while True:
                _, kind, number = (await reader.readuntil(b"\r\n\r\n")).split()[1].decode().split("/")
                body = makers[kind](int(number))
                head = (
                    f"HTTP/1.1 200 OK\r\nContent-Type: text/html; charset=utf-8\r\nContent-Length: {len(body)}\r\n\r\n"
                )
                writer.write(head.encode() + body)
                await writer.drain()
        except (asyncio.IncompleteReadError, ConnectionError):
            writer.close()

    server = await asyncio.start_server(answer, "127.0.0.1", 0)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(serve(load(Path(sys.argv[1]))))
