"""The crawls behind `tests/fixtures/release-0.3.0`. To write that folder, run this module under commit d7e78d0."""

import json
import random
from pathlib import Path

import scrapy
from scrapy import signals

from tests.sessions.released import ORIGIN, PAUSED_PATH, Pausing, serve
from tests.sessions.test_sessions_at_random import Lanes, make_path, make_site
from tests.support.crawling import ADDON, run_crawl
from tests.support.pages import Names
from tests.support.site import Reply, Site

FIXTURE = Path(__file__).parent.with_name("fixtures") / "release-0.3.0"


def login(user, response):
    token = response.css("[name=ficha]::attr(value)").get()
    return response.follow("/entrar", method="POST", body=f"usuario={user}&senha=x&ficha={token}")


class Awaiting(Names):
    """Awaits its login."""

    start_urls = [ORIGIN + "/?awaiting"]

    async def parse(self, response):
        await self.crawler.engine.download_async(login(self.user, response))
        yield response.follow("/ver?awaited", self.page)

    page = Names.parse


class Idling(Names):
    """Logs in, and asks for a page once it has nothing else to do."""

    start_urls = [ORIGIN + "/?idling"]

    def parse(self, response):
        self.crawler.signals.connect(self.idle, signals.spider_idle)
        yield login(self.user, response).replace(callback=self.logged_in)

    def logged_in(self, response):
        pass

    def idle(self):
        self.crawler.signals.disconnect(self.idle, signals.spider_idle)
        self.crawler.engine.crawl(scrapy.Request(ORIGIN + "/ver?idle", self.page))

    page = Names.parse


class Linked(Names):
    """Follows links on a site whose only cookie is a CDN's."""

    start_urls = [ORIGIN + "/cdn?0"]

    def parse(self, response):
        yield from super().parse(response)
        yield from response.follow_all(css="a")


class Language:
    language = "de"

    def process_request(self, request):
        request.headers["Accept-Language"] = self.language


def serve_all(site):
    """Serve the sites of all the crawls, and return the settings that lead a crawl to them."""
    settings = serve(site)
    make_site(site, random.Random(1))
    site.pages = {ORIGIN + path.removeprefix(ORIGIN): page for path, page in site.pages.items()}

    def behind_cdn(seen):
        number = int(seen.path.rpartition("?")[2])
        links = "".join(f"<a href=/cdn?{(number + step) % 8}></a>" for step in (1, 2, 3))
        return Reply(f"<h1>{number}</h1>{links}", headers={"Set-Cookie": "__cf_bm=" + "c" * 32})

    site[ORIGIN + "/cdn"] = behind_cdn
    site[ORIGIN + "/hello"] = lambda seen: f"<h1>{seen.headers['Accept-Language']}</h1>"
    return settings


def crawls(settings):
    """Return each crawl by its name: the spider, and the keywords for the `crawl` fixture."""
    rng = random.Random(1)
    shapes = [["login", "currency", "siblings"], ["stores", "paging", "search"]]
    middlewares = {**settings["DOWNLOADER_MIDDLEWARES"], Language: 450}
    made = {
        "cdn": (Linked, {}),
        "language": (Names, {"start_urls": [ORIGIN + "/hello"], "DOWNLOADER_MIDDLEWARES": middlewares}),
    }
    for user in "ann", "bob":
        paths = [make_path(shape, rng) for shape in shapes]
        made[f"lanes of {user}"] = Lanes, {"origin": ORIGIN, "paths": paths, "open_pages": [1, 5]}
        made[f"{user} awaits"] = Awaiting, {"user": user}
        made[f"{user} idles"] = Idling, {"user": user}
    return {name: (cls, settings | keywords) for name, (cls, keywords) in made.items()}


def write_fixture():
    policy, items = FIXTURE / "policy", {}
    ours = {**ADDON, "BCACHE_POLICY": str(policy)}
    settings = serve_all(Site())
    for name, (cls, keywords) in crawls(settings).items():
        for function in filter(callable, [getattr(cls, one, None) for one in ("parse", "page", "links", "answered")]):
            function.__code__ = function.__code__.replace(co_filename="spider.py")  # traces hold their file's path
        arguments = {key: value for key, value in keywords.items() if not key.isupper()}
        own_settings = {key: value for key, value in keywords.items() if key.isupper()}
        items[name] = run_crawl(cls, ours | own_settings, **arguments).items
    for cls in Pausing, Pausing.__base__:
        cls.parse.__code__ = cls.parse.__code__.replace(co_filename="spider.py")
    paused = {**ours, **settings, "JOBDIR": str(FIXTURE / "job")}
    run_crawl(Pausing, paused, origin=ORIGIN, path=PAUSED_PATH, pauses=2)
    (FIXTURE / "items.json").write_text(json.dumps(items))
    (policy / ".lock").unlink(missing_ok=True)


if __name__ == "__main__":
    write_fixture()
