"""import, from caches that real crawls with HTTPCACHE_ENABLED have written."""

import ast
import gzip
import hashlib
import itertools
import pickle
import time

import pytest
import scrapy
from w3lib.url import canonicalize_url

from scrapy_bcache import BeautifulCache, Policy, bc_engine_factory
from tests.support import peek
from tests.support.pages import Names, product, shop, spider, starting_with
from tests.support.site import Reply


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "httpcache"


@pytest.fixture
def old_crawl(crawl, folder, site):
    def old_crawl(spider_class, **keywords):
        done = crawl(spider_class, cache=False, HTTPCACHE_ENABLED=True, HTTPCACHE_DIR=str(folder), **keywords)
        site.take()
        return done

    return old_crawl


def entry_of(folder, url):
    (meta,) = (meta for meta in folder.rglob("meta") if ast.literal_eval(meta.read_text())["url"] == url)
    return meta.parent


def set_time(entry, timestamp):
    meta = ast.literal_eval((entry / "meta").read_text())
    (entry / "meta").write_text(repr({**meta, "timestamp": timestamp}))


def describe(self, response):
    yield {"url": response.url, "type": isinstance(response, scrapy.http.HtmlResponse), "body": response.body}


@pytest.mark.parametrize("gzipped", [False, True])
def test_switching_costs_no_download(site, crawl, old_crawl, bcache, folder, gzipped):
    site["/robots.txt"] = Reply("User-agent: *\nDisallow: /no", headers={"Content-Type": "text/plain"})
    site["/packed"] = Reply(gzip.compress(product(9, size=30_000).encode()), headers={"Content-Encoding": "gzip"})
    site["/file.gz"] = Reply(gzip.compress(b"data"), headers={"Content-Type": "application/gzip"})
    site["/moved"] = Reply("", 301, {"Location": "/café"})
    site["/search"] = lambda seen: f"<h1>{seen.body}</h1>"
    site["/form"] = Reply("", 303, {"Location": "/form?done"})
    site["/form?done"] = "<h1>thanks</h1>"
    paths = ("/packed", "/file.gz", "/moved")
    requests = [
        *map(scrapy.Request, [*shop(site, 2), *map(site.url, paths)]),
        *(scrapy.Request(site.url("/search"), method="POST", body=word) for word in ("a", "b")),
        scrapy.Request(site.url("/form"), method="POST", body="x"),
        scrapy.Request(site.url("/0?json"), headers={"Accept": "application/json"}),
    ]
    reader = spider(describe, start=starting_with(*requests))
    settings = {"ROBOTSTXT_OBEY": True, "HTTPERROR_ALLOWED_CODES": [404]}
    old = old_crawl(reader, HTTPCACHE_GZIP=gzipped, **settings)
    before = peek.contents(folder)
    assert bcache("import", "test", folder / "test" if gzipped else folder).out == "test: 12 pages imported\n"
    assert peek.contents(folder) == before
    assert (crawl(reader, **settings).items, site.take(), len(old.items)) == (old.items, [], 9)
    assert bcache("check", "test").code == 0


def test_tracking_cookies_cost_no_download(site, crawl, old_crawl, bcache, folder):
    visits = itertools.count()
    links = "".join(f"<a href='/page?{number}'></a>" for number in range(30))
    site["/"] = site["/page"] = lambda seen: Reply(
        f"<h1>{seen.path}</h1>{links}<a href='/login'></a>", headers={"Set-Cookie": f"visit={next(visits)}"}
    )
    site["/login"] = Reply("<a href='/help'></a>", headers={"Set-Cookie": "csrf=1"})
    site["/help"] = "<h1>help</h1>"

    def parse(self, response):
        yield {"name": response.css("h1::text").get()}
        yield from response.follow_all(css="a")

    old = old_crawl(spider(parse), start_urls=[site.url()])
    assert bcache("import", "test", folder, "--json").json["imported"] == 33
    assert (crawl(spider(parse), start_urls=[site.url()]).items, site.take()) == (old.items, [])


def test_imported_pages_are_trimmed_once_read(site, crawl, old_crawl, compact, bcache, folder):
    urls = shop(site)
    old_crawl(Names, start_urls=urls)
    bcache("import", "test", folder)
    assert compact().pages_trimmed == 0
    assert [reason["cause"] for reason in bcache("stats", "test", "--json").json["reasons"]] == ["not read yet"]
    crawl(Names, start_urls=urls)
    assert compact().pages_trimmed == 3


def test_age_is_kept_and_newer_pages_stay(site, crawl, old_crawl, bcache, folder):
    urls = shop(site, 3)
    old_crawl(Names, start_urls=urls)
    set_time(entry_of(folder, urls[0]), time.time() - 7200)
    site["/2"] = "<h1>newer</h1>"
    crawl(Names, start_urls=urls[2:])
    counts = [bcache("import", "test", folder, "--json").json for _ in range(2)]
    assert [(count["imported"], count["already_there"]) for count in counts] == [(2, 1), (0, 3)]
    site.take()
    assert crawl(Names, start_urls=urls, BCACHE_EXPIRATION_SECS=3600).items[2] == {"name": "newer"}
    assert site.take() == ["/0"]


def test_pages_revalidated_by_scrapy_are_found(site, crawl, old_crawl, bcache, folder):
    for version in "12":
        site["/"] = Reply(f"<h1>{version}</h1>", headers={"ETag": version, "Cache-Control": "no-cache"})
        old_crawl(Names, start_urls=[site.url()], HTTPCACHE_POLICY="scrapy.extensions.httpcache.RFC2616Policy")
    bcache("import", "test", folder)
    assert crawl(Names, start_urls=[site.url()], BCACHE_OFFLINE=True).items == [{"name": "2"}]


class PathOnly:
    def fingerprint(self, request):
        return hashlib.sha1(request.url.partition("?")[0].encode()).digest()


class AsInScrapy26:
    def fingerprint(self, request):
        return hashlib.sha1(b"GET" + canonicalize_url(request.url).encode()).digest()


@pytest.mark.parametrize(
    ("then", "now"), [(PathOnly, PathOnly), (AsInScrapy26, "scrapy.utils.request.RequestFingerprinter")]
)
def test_other_fingerprints(site, crawl, old_crawl, bcache, folder, then, now):
    urls = shop(site, 1)
    old_crawl(Names, start_urls=urls, REQUEST_FINGERPRINTER_CLASS=then)
    bcache("import", "test", folder)
    assert crawl(Names, start_urls=urls, REQUEST_FINGERPRINTER_CLASS=now).stats["bcache/hit"] == 1


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_errors_and_broken_entries_are_counted_and_no_code_runs(site, old_crawl, folder, policy, tmp_path):
    urls = shop(site, 7)
    site["/0"] = Reply("busy", 503)
    old_crawl(Names, start_urls=urls, RETRY_ENABLED=False)
    entries, sprung = [entry_of(folder, url) for url in urls], tmp_path / "sprung"
    (entries[1] / "meta").write_text(f"open({str(sprung)!r}, 'w')")
    (entries[2] / "response_body").unlink()
    (entries[3] / "response_body").write_text("<html>cut short")
    (entries[4] / "response_headers").write_text("Content-Encoding: gzip")
    (entries[5] / "response_data").write_bytes(pickle.dumps({"flags": ["download_stopped"]}))
    for name in ("pickled_meta", "response_data"):
        (entries[6] / name).write_bytes(pickle.dumps(Trap(sprung)))
    with Policy.create(policy) as opened:
        done = opened.import_httpcache(folder)
    assert (done.imported, done.error_status, done.broken) == (1, 1, 5)
    assert peek.urls(policy) == urls[6:] and not sprung.exists()


def test_choosing_and_refusing_folders(site, old_crawl, bcache, folder, policy):
    urls = shop(site, 2)
    old_crawl(Names, start_urls=urls, HTTPCACHE_STORAGE="scrapy.extensions.httpcache.DbmCacheStorage")
    assert bcache("import", "test", folder).failed_with("is a DBM cache")
    old_crawl(Names, start_urls=urls)
    old_crawl(spider(Names.parse, "other"), start_urls=urls[:1])
    assert bcache("import", "test", folder).failed_with("several spiders (names, other)")
    assert not policy.parent.exists()
    assert bcache("import", "other", folder, "--json").json["imported"] == 1


class Members(scrapy.Spider):
    """Gets a session, logs in if it has a user, and reads /account."""

    name = "members"
    user = how = None

    async def start(self):
        yield scrapy.Request(self.origin + "/", self.log_in if self.user else self.go_on)

    def log_in(self, response):
        form, meta = f"user={self.user}&password=hunter2", {"dont_cache": self.how == "uncached"}
        if self.how == "query":
            yield response.follow("/login?" + form, self.go_on)
        else:
            yield response.follow("/login", self.go_on, method="POST", body=form, meta=meta)

    def go_on(self, response):
        yield response.follow("/account")

    def parse(self, response):
        yield {"user": response.css("h1::text").get()}


def serve_members(site, style):
    """A login adopts the visitor's session, sets a new one, or redirects to a page that does."""
    users, sessions = {}, itertools.count()

    def new_session(user):
        users[session := f"s{next(sessions)}"] = user
        return {"Set-Cookie": f"sid={session}"}

    def log_in(seen):
        user = (seen.body.decode() or seen.path).partition("user=")[2].partition("&")[0]
        if style == "in place":
            users[seen.cookies["sid"]] = user
            return "welcome"
        if style == "redirect":
            return Reply("", 302, {"Location": f"/enter?{user}"})
        return Reply("welcome", headers=new_session(user))

    site["/"] = lambda seen: Reply("home", headers=new_session("nobody"))
    site["/login"] = log_in
    site["/enter"] = lambda seen: Reply("welcome", headers=new_session(seen.path.partition("?")[2]))
    site["/account"] = lambda seen: f"<h1>{users.get(seen.cookies.get('sid'), 'nobody')}</h1>"


def served_offline(crawl, site, **arguments):
    return [item["user"] for item in crawl(Members, origin=site.origin, BCACHE_OFFLINE=True, **arguments).items]


@pytest.mark.parametrize("style", ["in place", "new session", "redirect"])
def test_a_page_behind_a_login_goes_to_its_user_only(site, crawl, old_crawl, bcache, folder, policy, style):
    serve_members(site, style)
    assert old_crawl(Members, origin=site.origin, user="ann").items == [{"user": "ann"}]
    bcache("import", "test", folder)
    assert [served_offline(crawl, site, user=user) for user in (None, "bob", "ann")] == [[], [], ["ann"]]
    assert not any(b"hunter2" in data for data in peek.contents(policy).values())


def test_a_script_is_not_given_a_page_from_behind_a_login(site, old_crawl, bcache, folder, policy):
    serve_members(site, "new session")
    old_crawl(Members, origin=site.origin, user="ann")
    bcache("import", "test", folder)
    with bc_engine_factory(render=False) as engine:
        shown = [BeautifulCache(site.url("/account"), policy, engine).find("h1").text for _ in range(2)]
    assert (shown, site.take()) == (["nobody", "nobody"], ["/account"])


@pytest.mark.parametrize("style", ["in place", "new session"])
@pytest.mark.parametrize("how", ["uncached", "query", "fetched again"])
def test_a_login_that_the_cache_hides_leaks_nothing(site, crawl, old_crawl, bcache, folder, style, how):
    serve_members(site, style)
    old = old_crawl(Members, origin=site.origin, user="ann", how=how, REFERER_ENABLED=how != "query")
    assert old.items == [{"user": "ann"}]
    if how == "fetched again":
        set_time(entry_of(folder, site.url("/login")), time.time() + 60)
    assert bcache("import", "test", folder, "--json").json["imported"] >= 1
    assert served_offline(crawl, site) == []


def test_a_login_that_left_no_referer_leaks_nothing(site, crawl, old_crawl, bcache, folder):
    serve_members(site, "in place")
    old_crawl(Members, origin=site.origin, user="ann", how="uncached", REFERER_ENABLED=False)
    assert bcache("import", "test", folder).code == 0
    assert served_offline(crawl, site) == []


def test_logins_at_the_same_time_are_not_confused(site, crawl, old_crawl, bcache, folder):
    class Two(Members):
        async def start(self):
            for user in self.users:
                form, meta = f"user={user}&password=x", {"cookiejar": user} if self.users[1:] else {}
                yield scrapy.Request(site.url("/login"), self.go_on, method="POST", body=form, meta=meta)

        def go_on(self, response):
            if response.url.endswith("ann") or not self.users[1:]:
                yield response.follow("/account", meta={"cookiejar": response.meta.get("cookiejar")})

    serve_members(site, "redirect")
    old_crawl(Two, users=["ann", "bob"])
    logins = [
        body.parent for name in (b"ann", b"bob") for body in folder.rglob("request_body") if name in body.read_bytes()
    ]
    others = [entry_of(folder, site.url(path)) for path in ("/enter?ann", "/enter?bob", "/account")]
    for moment, entry in enumerate(logins + others):
        set_time(entry, time.time() - 10 + moment)
    bcache("import", "test", folder)
    found = [crawl(Two, users=[user], BCACHE_OFFLINE=True).items for user in ("ann", "bob")]
    assert found == [[{"user": "ann"}], []]


@pytest.mark.parametrize(
    "credentials", [{"headers": {"Authorization": "Bearer a"}}, {"cookies": {"sid": "a"}}], ids=str
)
def test_credentials_stay_part_of_the_key(site, crawl, old_crawl, bcache, folder, credentials):
    def asking(**who):
        return spider(Names.parse, start=starting_with(scrapy.Request(site.url(), **who)))

    site["/"] = "<h1>private</h1>"
    old_crawl(asking(**credentials))
    bcache("import", "test", folder)
    other = ast.literal_eval(repr(credentials).replace("a'", "b'"))
    found = [len(crawl(asking(**who), BCACHE_OFFLINE=True).items) for who in ({}, other, credentials)]
    assert found == [0, 0, 1]
