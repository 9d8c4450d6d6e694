"""A site that keeps sessions, in the many ways that real ones do, and a spider that walks a given path through it."""

import secrets
import threading
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, urlsplit

import scrapy

from tests.support.pages import filler
from tests.support.site import Reply


@dataclass
class Shop:
    """Every page shows the state of its session in its `h1`, and the offers their store. All the names are Spanish."""

    site: object
    login: str = "keeps the cookie"  # or "new cookie"
    login_redirects: bool = False
    rolls: bool = False  # every response gives the session another cookie
    csrf: bool = False
    headers: dict = field(default_factory=dict)
    attributes: str = ""  # of the session's cookie
    sessions: dict = field(default_factory=dict)

    def __post_init__(self):
        self._lock = threading.Lock()
        for path in ("/", "/entrar", "/buscar", "/moneda", "/siguiente", "/tienda", "/ver", "/salir"):
            self.site[path] = self.answer

    def answer(self, seen):
        with self._lock:
            return self._answer(seen)

    def _answer(self, seen):
        url = urlsplit(seen.path)
        given = dict(parse_qsl(url.query) + parse_qsl(seen.body.decode()))
        sid, cookies, location = seen.cookies.get("sid"), [], None
        if is_new := sid not in self.sessions:
            if sid is not None and url.path == "/ver":
                return Reply("<h1>session expired</h1>" + filler(0))
            sid = secrets.token_hex(16)
            self.sessions[sid] = {"token": secrets.token_hex(12)}
        state = self.sessions[sid]
        if seen.method == "POST" and self.csrf and given.get("ficha") != state["token"]:
            return Reply("<h1>bad token</h1>")
        if url.path == "/entrar":
            if given["senha"] != self.password:
                return Reply("<h1>wrong</h1>", 302, {"Location": "/"})
            state["user"], location = given["usuario"], "/ver?home" if self.login_redirects else None
            is_new |= self.login == "new cookie"
        elif url.path == "/buscar":
            state["query"], location = given["q"], "/ver?results"
        elif url.path == "/siguiente":
            state["cursor"] = state.get("cursor", 0) + 1
        elif url.path == "/tienda":
            state["store"] = given["n"]
        elif url.path == "/salir":
            del self.sessions[sid]
            return Reply("bye", headers={"Set-Cookie": "sid=; Max-Age=0"})
        elif url.path == "/moneda":
            cookies.append(f"moneda={given['c']}")
        if is_new or self.rolls:
            sid = secrets.token_hex(16)
            self.sessions[sid] = state
            cookies.append(f"sid={sid}{self.attributes}")
        shown = [*map(state.get, ("user", "query", "cursor")), seen.cookies.get("moneda")]
        shown.append(url.query == "offers" and state.get("store"))
        body = f"<h1>{' '.join(str(part) for part in shown if part)}</h1>{filler(0)}<footer>{url.query}</footer>"
        body += f"<input type=hidden name=ficha value={state['token']}>" * self.csrf
        headers = {**self.headers, "Set-Cookie": cookies, "Location": location}
        return Reply(body, 302 if location else 200, headers)

    password = "x"


class Walker(scrapy.Spider):
    """Makes the requests in `path` one below the other. A step with a space in it is a POST of what follows."""

    name = "walker"
    query = "h1::text"

    async def start(self):
        yield self.request(list(self.path))

    def request(self, path, token=None):
        target, _, body = path[0].partition(" ")
        body += f"&ficha={token}" if body and token else ""
        options = {"method": "POST", "body": body} if body else {}
        return scrapy.Request(self.origin + target, cb_kwargs={"path": path}, dont_filter=True, **options)

    def parse(self, response, path):
        token = response.css("[name=ficha]::attr(value)").get()
        yield {"left": len(path), "shown": response.css(self.query).get()}
        if path[1:]:
            yield self.request(path[1:], token)


def shown(done):
    """What a Walker's pages showed, in order."""
    return [item["shown"] for item in sorted(done.scraped, key=lambda item: -item["left"])]
