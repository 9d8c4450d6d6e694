"""A scriptable web site on loopback."""

import contextlib
import threading
from dataclasses import dataclass, field
from email.message import Message
from http.cookies import SimpleCookie
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Reply:
    body: str | bytes = ""
    status: int = 200
    headers: dict = field(default_factory=dict)  # a list value repeats the header, None leaves it out


@dataclass
class Seen:
    method: str
    path: str
    headers: Message
    body: bytes
    handler: BaseHTTPRequestHandler

    @property
    def cookies(self):
        return {name: morsel.value for name, morsel in SimpleCookie(self.headers.get("Cookie", "")).items()}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self):
        site = self.server.site
        if site.down:
            self.close_connection = True
            return
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        seen = Seen(self.command, self.path, self.headers, body, self)
        site.seen.append(seen)
        reply = site.pages.get(self.path, site.pages.get(self.path.partition("?")[0], Reply("no page", 404)))
        reply = reply(seen) if callable(reply) else reply
        if reply is None:
            self.close_connection = True
        else:
            self.send(reply if isinstance(reply, Reply) else Reply(reply))

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = do_HEAD = answer

    def send(self, reply):
        body = reply.body.encode() if isinstance(reply.body, str) else reply.body
        headers = {"Content-Type": "text/html; charset=utf-8", "Content-Length": len(body), **reply.headers}
        self.send_response(reply.status)
        for name, values in headers.items():
            for value in values if isinstance(values, list) else [values]:
                if value is not None:
                    self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def handle(self):
        with contextlib.suppress(ConnectionError):
            super().handle()

    def log_message(self, *args):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 128


class Site:
    """`site[path] = page`, where a page is HTML, a Reply, or a function from Seen to either (None hangs up)."""

    def __init__(self, host="127.0.0.1"):
        self.pages = {}
        self.seen = []
        self.down = False
        self._server = Server((host, 0), Handler)
        self._server.site = self
        self.origin = f"http://{host}:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def __setitem__(self, path, page):
        self.pages[path] = page

    def url(self, path="/"):
        return self.origin + path

    def take(self):
        """The paths requested since the last call, sorted."""
        seen, self.seen = self.seen, []
        return sorted(request.path for request in seen)

    def close(self):
        self.down = True
        self._server.shutdown()
        self._server.server_close()
