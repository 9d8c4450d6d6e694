"""Serve the bundled site on loopback, logging each request.

Most of a real page is menus, scripts and adverts. To keep the files short, the server makes those up, and puts them in
the place of the comments `<!--#menu-->`, `<!--#scripts-->` and `<!--#adverts-->`. A page gets the same ones every time.
"""

import argparse
import json
from contextlib import suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from random import Random

PAGES = Path(__file__).resolve().parent / "www"
WORDS = ["oars", "river", "regatta", "club", "kit", "boat", "coach", "trophy", "lessons", "crew", "tickets", "hire"]


def surroundings(path: str) -> dict[str, str]:
    """Return about 25 kB of markup. The menu is the same on every page, and the rest is each page's own."""
    rng = Random(path)

    def words(count: int) -> str:
        return " ".join(rng.choices(WORDS, k=count)).capitalize()

    menu = (f'<li class="menu-item"><a href="/#{a}-{b}">{a} {b}</a></li>' for a in WORDS for b in WORDS)
    stories = [{"id": rng.randbytes(16).hex(), "title": words(5), "teaser": words(20)} for _ in range(40)]
    adverts = (
        f'<div class="advert" data-campaign="{rng.randbytes(48).hex()}"><b>{words(3)}</b><p>{words(25)}</p></div>'
        for _ in range(20)
    )
    return {
        "menu": f"<ul hidden>{''.join(menu)}</ul>",
        "scripts": f"<script>window.stories = {json.dumps(stories)}</script>",
        "adverts": "".join(adverts),
    }


class Handler(SimpleHTTPRequestHandler):
    def do_GET(self) -> None:
        file = Path(self.translate_path(self.path))
        if file.suffix != ".html" or not file.is_file():
            super().do_GET()
            return
        page = file.read_bytes()
        for name, markup in surroundings(file.name).items():
            page = page.replace(f"<!--#{name}-->".encode(), markup.encode())
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.send_header("Content-Length", str(len(page)))
        self.end_headers()
        self.wfile.write(page)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=8765, help="default: %(default)s; 0 picks a free one")
    parser.add_argument("--pages", type=Path, default=PAGES, help="the folder to serve (default: www)")
    options = parser.parse_args()
    port, pages = options.port, options.pages
    try:
        server = ThreadingHTTPServer(("127.0.0.1", port), partial(Handler, directory=pages))
    except (OSError, OverflowError) as error:
        parser.error(f"can't listen on port {port} ({error}); choose another with --port")
    with server, suppress(KeyboardInterrupt):
        print(f"Serving http://127.0.0.1:{server.server_port}/", flush=True)
        server.serve_forever()


if __name__ == "__main__":
    main()
