"""Serve the bundled site on loopback, logging each request."""

import argparse
from contextlib import suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

PAGES = Path(__file__).resolve().parent / "www"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=8765, help="default: %(default)s; 0 picks a free one")
    parser.add_argument("--pages", type=Path, default=PAGES, help="the folder to serve (default: www)")
    options = parser.parse_args()
    port, pages = options.port, options.pages
    try:
        server = ThreadingHTTPServer(("127.0.0.1", port), partial(SimpleHTTPRequestHandler, directory=pages))
    except (OSError, OverflowError) as error:
        parser.error(f"can't listen on port {port} ({error}); choose another with --port")
    with server, suppress(KeyboardInterrupt):
        print(f"Serving http://127.0.0.1:{server.server_port}/", flush=True)
        server.serve_forever()


if __name__ == "__main__":
    main()
