"""Spiders, servers and probes for the browser tests."""

import contextlib
import datetime
import select
import socket
import ssl
import threading
import time

import psutil
import scrapy
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from scrapy_bcache.rendering.handler import install
from tests.support.site import Handler, Reply, Server

PNG = b"\x89PNG"
DYNAMIC = "<p id=p>plain</p><script>p.textContent = 'rendered'</script>"
LATE = "<body><script>setTimeout(() => document.body.innerHTML = '<p id=late>late</p>', 400)</script>"


class Addon:
    def update_settings(self, settings):
        install(settings)


ADDON = {"ADDONS": {"tests.browser.support.Addon": 100}}


class Fetcher(scrapy.Spider):
    """Keeps each request's response or error in `got`, under its meta["name"] or else its path."""

    name = "fetcher"
    custom_settings = {
        "HTTPERROR_ALLOW_ALL": True,
        "SCHEDULER_MEMORY_QUEUE": "scrapy.squeues.FifoMemoryQueue",
    }

    async def start(self):
        self.got = {}
        for request in self.requests:
            request.meta.setdefault("name", "/" + request.url.split("/", 3)[3])
            request.errback, request.dont_filter = self.failed, True
            yield request

    def parse(self, response):
        self.got[response.meta["name"]] = response
        yield from response.meta.pop("then", lambda response: ())(response)

    def failed(self, failure):
        self.got[failure.request.meta["name"]] = failure.value


def text(response):
    return response.css("p::text").get()


def redirect(url, **headers):
    return Reply("", 302, {"Location": url, **headers})


def asked(site, path):
    return [seen for seen in site.seen if seen.path == path]


def in_turn(*pages):
    """A page that changes with each request, and then stays the last."""
    left = list(pages)

    def page(seen):
        reply = left.pop(0) if len(left) > 1 else left[0]
        return reply(seen) if callable(reply) else reply

    return page


def browser_processes(parent=None):
    found = []
    for process in (parent or psutil.Process()).children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if runs(process) and any(name in process.name() for name in ("chrom", "firefox", "gecko")):
                found.append(process)
    return found


def runs(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


@contextlib.contextmanager
def serving(server):
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    try:
        yield f"127.0.0.1:{server.server_port}"
    finally:
        server.shutdown()
        server.server_close()


def tls_server(site, folder):
    """The pages of `site` behind a self-signed certificate."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "127.0.0.1")])
    now, day = datetime.datetime.now(datetime.timezone.utc), datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (folder / "site.pem").write_bytes(secret + builder.sign(key, hashes.SHA256()).public_bytes(pem))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "site.pem")
    server = Server(("127.0.0.1", 0), Handler)
    server.site, server.handle_error = site, lambda *details: None
    server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
    return server


class ProxyHandler(Handler):
    """Demands a password. It answers plain requests itself, and tunnels to one address only."""

    def let_in(self):
        if self.headers.get("Proxy-Authorization") == self.server.authorization:
            return True
        self.send(Reply("<p>who?</p>", 407, {"Proxy-Authenticate": 'Basic realm="proxy"'}))
        return False

    def do_GET(self):
        if self.let_in():
            self.send(Reply("<p>from the proxy</p>"))

    def do_CONNECT(self):
        if self.path != self.server.target:
            self.send(Reply("", 403))
        elif self.let_in():
            self.server.tunnels += 1
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            self.close_connection = True
            with socket.create_connection(("127.0.0.1", int(self.path.split(":")[1]))) as far:
                ends = {far: self.connection, self.connection: far}
                while data := (source := select.select(list(ends), [], [])[0][0]).recv(65536):
                    ends[source].sendall(data)


def proxy_server(authorization, target):
    server = Server(("127.0.0.1", 0), ProxyHandler)
    server.authorization, server.target, server.tunnels = authorization, target, 0
    return server
