"""A recording has no secret, and its public data is as it was."""

import base64
import gzip
import hashlib
import html
import json
import random
import string
import uuid
from urllib.parse import parse_qs, quote, quote_plus

import pytest

from scrapy_bcache.testing.scrubbing.judging import Contents, Judge, Overrules, Secret
from scrapy_bcache.testing.scrubbing.leaks import Leak, check_files
from scrapy_bcache.testing.scrubbing.outside import Holder, Kind
from scrapy_bcache.testing.scrubbing.scrubber import Scrubber
from scrapy_bcache.testing.scrubbing.stand_ins import stand_in_for
from scrapy_bcache.testing.scrubbing.watching import Seen
from tests.support.site import Reply

from .test_recordings import ONE_PAGE, expected_items, passed


def everything_in(project):
    files = project.files("tests")
    return b"\n".join([*files.values(), *map(str.encode, files)]).decode()


LOGIN = """
import hashlib, os, scrapy

class Shop(scrapy.Spider):
    name = "shop"
    start_urls = ["ORIGIN/login"]
    password = os.environ["SHOP_PASSWORD"]
    custom_settings = {"BCACHE_IGNORE_PARAMS": ["uid"]}

    def parse(self, response):
        form = {
            "user": os.environ["SHOP_USER"],
            "password": self.password,
            "h": hashlib.md5(self.password.encode()).hexdigest(),
            "x": response.css("[name=x]::attr(value)").get(),
        }
        yield scrapy.FormRequest(response.url, formdata=form, callback=self.home)

    def home(self, response):
        token = response.css("script::text").re_first(r'"([0-9a-f]{16})"')
        yield response.follow(f"/api/{token}?uid=hardc0ded", self.orders, headers={"Authorization": f"Bearer {token}"})

    def orders(self, response):
        yield {"order": response.json()["order"], "url": response.url, "key": self.settings["SHOP_API_KEY"][:0]}
"""


def test_a_login_leaves_no_secret_and_needs_none_until_it_is_refilled(project, site):
    password, csrf, cookie, token = "correct horse&1", "Zx81kQp2Lm93VbT7aa", "c00kieValue77", "9f8e7d6c5b4a3210"

    def login(seen):
        if seen.method == "GET":
            return f'<form><input name="x" value="{csrf}"></form>'
        assert parse_qs(seen.body.decode())["password"] == [password]
        return Reply("", 302, {"Location": f"/home;{cookie}", "Set-Cookie": f"sid={cookie}"})

    site["/login"] = login
    home = f'<script>t = "{token}"</script><p>{cookie}<address>Mill Lane</address>'
    site[f"/home;{cookie}"] = Reply(home, headers={"Set-Cookie": "a=sesame"})
    answer = {"order": "Ann's tea", "refresh_token": "unused1234567", "next": "/api?uid=hardc0ded"}
    site[f"/api/{token}"] = Reply(json.dumps(answer), headers={"Content-Type": "application/json"})
    project.spider(LOGIN)
    project.edit("LOG_LEVEL", "import os\nSHOP_API_KEY = os.getenv('SHOP' + 'KEY')\nLOG_LEVEL", "project/settings.py")
    credentials = {"SHOP_USER": "ann", "SHOP_PASSWORD": password, "SHOPKEY": "k3y-from-settings"}
    project.crawl(**credentials)
    output = project.record(**credentials)
    assert "Left out" not in output and "Kept in clear: environment: SHOP_USER = ann" in output

    digest = hashlib.md5(password.encode()).hexdigest()
    secrets = ["horse", digest, csrf, cookie, token, "sesame", "unused1234567", "hardc0ded", "k3y-from", "Mill Lane"]
    assert [secret for secret in secrets if secret in everything_in(project)] == []
    assert len(passed(project.pytest())) == 4 and site.take() == []
    assert [item["order"] for item in expected_items(project)] == ["Ann's tea"]

    files = project.files("tests")
    assert "recordings updated" not in project.pytest("--bcache-update", **credentials)
    assert project.files("tests") == files

    # The edit reads more of a thin page, and brings a new secret.
    new_item = '        yield {"p": response.css("p::text").get(), "sent": os.environ["NEW_TOKEN"]}\n'
    project.edit("        token = ", new_item + "        token = ")
    output = project.pytest("--bcache-update", NEW_TOKEN="n3w-and-unknown", **credentials)
    assert "environment: NEW_TOKEN" in output and "n3w-and" not in output
    assert [secret for secret in [*secrets, "n3w-and"] if secret in everything_in(project)] == []
    assert len(passed(project.pytest())) == 4


def test_a_token_is_replaced_though_the_request_that_sends_it_is_not_recorded(project, site):
    site["/login"] = '<input name="x" value="Zx81kQp2Lm93VbT7aa">'
    site["/in"] = Reply("Denied", 403)
    project.spider(LOGIN.replace("FormRequest(response.url", 'FormRequest("ORIGIN/in"'))
    assert "couldn't answer" not in project.record("--fetch", SHOP_USER="ann", SHOP_PASSWORD="correct horse")
    assert "Zx81" not in everything_in(project)


LOCAL_KEY = """
import scrapy

class Shop(scrapy.Spider):
    name = "shop"

    async def start(self):
        from local import KEY, OTHER, PRODUCT
        for path in f"{KEY}/latest?u={OTHER}", f"products/{PRODUCT}", "products/InGit7Zx81kQp2Lm93":
            yield scrapy.Request(f"ORIGIN/api/{path}")

    def parse(self, response):
        yield {"url": response.url, "id": response.css("b::text").get()}
        for row in response.css("li::attr(id)").getall():
            yield response.follow(f"/api/products/p-{row.removeprefix('row_')}")
"""


def test_a_key_from_an_ignored_file_is_redacted_in_a_url_and_public_ids_stay(project, site):
    key, other = "Rr7Tt2Yy9Uu4Ii1Oo6Pp3Aa8", "q7Hs2Kd9Lp0Zx4Vb6Nm1"
    scraped, linked = "3f2b8c1e-9d4a-4e7b-a6c5-1b2d3e4f5a6b", "8f14e45fceea167a5a36dedd"
    site[f"/api/{key}/latest"] = f'<p>For {key}</p><li id="row_{linked}">'
    products = [f"/api/products/{name}" for name in (scraped, "InGit7Zx81kQp2Lm93", f"p-{linked}")]
    for path in products:
        site[path] = f"<b>{scraped}</b>" if scraped in path else "<b>7</b>"
    project.spider(LOCAL_KEY)
    project.write("local.py", f"KEY, OTHER, PRODUCT = {key!r}, {other!r}, {scraped!r}")
    project.commit()
    output = project.record("--fetch", "--secret", "api_key")
    assert "Left out" not in output and "--secret api_key hides nothing" in output and "--public url-path" in output

    written = everything_in(project)
    assert key.lower() not in (written + output).lower() and other not in written
    assert [path for path in [*products, "/api/REDACTED/latest?u=REDACTED"] if path not in written] == []
    project.pytest("--bcache-update")
    assert everything_in(project) == written
    project.write("local.py", f"KEY, OTHER, PRODUCT = 'dummy', 'x', {scraped!r}")
    assert any("REDACTED" in name for name in passed(project.pytest()))


KEY_IN_HOST = """
import os, scrapy

class Shop(scrapy.Spider):
    name = "shop"
    start_urls = ["ORIGIN/"]
    allowed_domains = ["127.0.0.1"]  # so that no name is looked up

    def parse(self, response):
        yield {"n": 1}
        yield scrapy.Request(f"http://{SOURCE}.api.test/latest")
"""


@pytest.mark.parametrize("key", ["8f14e45fceea167a5a36dedd", "Rr7Tt2Yy9Uu4Ii1Oo6Pp3Aa8"])
def test_a_key_in_a_host_name_gets_a_stand_in_or_stops_the_recording(project, site, key):
    site["/"] = "<p>Text</p>"
    project.write("local.py", f"KEY = {key!r}")
    project.spider(KEY_IN_HOST.replace("SOURCE", "__import__('local').KEY"))
    error = project.record("--fetch", code=2)
    assert "nothing is written" in error and key.lower() not in error.lower() and not project.files("tests")

    project.spider(KEY_IN_HOST.replace("SOURCE", "os.environ['SHOP_KEY']"))
    project.record("--fetch", SHOP_KEY=key)
    assert ".api.test/latest" in everything_in(project) and key.lower() not in everything_in(project).lower()
    assert len(passed(project.pytest())) == 2


ECHOING = """
import os, scrapy

class Shop(scrapy.Spider):
    name = "shop"

    async def start(self):
        yield scrapy.Request(f"ORIGIN/{os.environ['SCRAPY_API_KEY']}", headers={"X-Shop": "North-Branch"})

    def parse(self, response):
        yield {"n": 1, "has_form": bool(response.css("input").get()), "has_text": bool(response.css("p").get())}
"""


def test_a_secret_is_replaced_where_the_page_repeats_it(project, site):
    page = '<p>North-Branch, signed in as 8f3a2b1c9d, /open-sesame</p><input value="unsent-7" name="ticket">'
    site["/open-sesame"] = Reply(page, headers={"Set-Cookie": "uid=8f3a2b1c9d"})
    project.spider(ECHOING)
    project.record("--fetch", "--secret", "X-Shop", "--secret", "ticket", SCRAPY_API_KEY="open-sesame")

    written = everything_in(project)
    assert "signed in as" in written and 'name="ticket"' in written
    assert [secret for secret in ("North-Branch", "8f3a2b1c9d", "open-sesame", "unsent-7") if secret in written] == []


def test_git_and_the_user_overrule_and_a_secret_that_stays_stops_the_recording(project, site):
    in_git, given, hidden = "AIzaSyD4k9Qw7Zx81kQp2Lm93", "8f14e45fceea167a5a36dedd", "q7Hs2Kd9Lp0Zx4Vb6Nm1"
    site["/"] = f"<p>{in_git} {given} north</p>"
    site["/file"] = Reply(gzip.compress(f"{hidden} ".encode() * 50), headers={"Content-Type": "application/gzip"})
    request = f'response.follow(f"/file?api_key={in_git}&store={{self.store}}&set={{self.catalog}}", self.file)'
    project.spider(ONE_PAGE.replace("OUTPUT", request + '\n\n    def file(self, response):\n        yield {"n": 1}'))
    project.commit()
    arguments = ["--fetch", "-a", "store=north", "-a", f"catalog={given}", "-a", f"bearer={hidden}"]
    error = project.record(*arguments, code=2)
    assert 'the secret "arguments: bearer" would still be in pages/file-file.bin' in error and hidden not in error
    assert not project.files("tests")

    project.record(*arguments[:-2], "--public", "catalog", "--secret", "store")
    assert project.files()["tests/shop/pages/parse.html"].decode() == site.pages["/"]
    manifest = project.files()["tests/shop/bcache-recording.json"].decode()
    assert f"api_key={in_git}&set={given}&store=" in manifest and "north" not in manifest


@pytest.mark.parametrize(
    ("name", "value", "written"),
    [
        ("session", "2024", "2024"),
        ("session", "spring2024", "spring2024"),
        ("category", "electronics2024sale", "electronics2024sale"),
        ("token_url", "https://shop.test/oauth/token", "https://shop.test/oauth/token"),
        ("auth", "true", "true"),
        ("auth_class", "shop.auth.Oauth2TokenMiddleware", "shop.auth.Oauth2TokenMiddleware"),
        ("password", "admin", "secret1"),
        ("password", "a=b&c d", "secret1"),
        ("key", "a1b2c3", "100001"),
        ("pagerduty_api_key", "abcd", "baab"),
        ("next_page_token", "abcd", "abcd"),
        ("api_key", 12345678, 10000001),
        ("max_tokens", 4096, 4096),
        ("header", "Bearer 9f8e7d6c5b4a3210", "Bearer 1000000000000001"),
        ("cookies", "sid=a1b2c3d4; lang=en", "sid=10000001; lang=en"),
        ("database", "postgres://admin:admin@db/admin", "postgres://admin:secret1@db/admin"),
        ("database", "postgres://ann:pa/ss@db/shop", "postgres://ann:secret1@db/shop"),
        ("database", "host=db password=admin dbname=admin", "host=db password=secret1 dbname=admin"),
        ("database", {"user": "admin", "password": "admin"}, {"user": "admin", "password": "secret1"}),
        ("hook", "https://chat.test/B01/Zx81kQp2Lm93VbT7", "https://chat.test/B01/1000000000000001"),
        ("proxy", "ann:hunter2@proxy.test:8000", "ann:secret1@proxy.test:8000"),
        ("options", '{"apiKey": "abcd", "page": "abcd"}', '{"apiKey": "baab", "page": "abcd"}'),
    ],
)
def test_only_the_secret_part_of_an_outside_value_is_replaced(tmp_path, name, value, written):
    judge = Judge(tmp_path, {name: value}, {}, Seen(), Contents({}, "", []), Overrules())
    assert Scrubber(judge.secrets(), {}).given(Holder(Kind.ARGUMENT, name), value) == written


# Planted secrets


def drawn(rng, alphabet, length):
    return "".join(rng.choices(alphabet, k=length))


def random_secret(rng):
    def jwt():
        parts = b'{"alg":"HS256"}', json.dumps({"sub": drawn(rng, "abc123", 9)}).encode(), rng.randbytes(24)
        return ".".join(base64.urlsafe_b64encode(part).decode().rstrip("=") for part in parts)

    return rng.choice(
        [
            lambda: rng.randbytes(16).hex(),
            lambda: str(uuid.UUID(bytes=rng.randbytes(16))),
            lambda: drawn(rng, string.ascii_letters + string.digits, 32),
            lambda: "sk_test_" + drawn(rng, string.ascii_letters + string.digits, 24),
            lambda: base64.b64encode(rng.randbytes(25)).decode(),
            jwt,
        ]
    )()


def random_password(rng):
    return drawn(rng, string.ascii_lowercase, 5) + drawn(rng, "!$&*+/<=>?é \"'", 3) + drawn(rng, string.digits, 3)


ENCODINGS = [
    str,
    quote_plus,
    html.escape,
    lambda text: quote(quote(text, safe=""), safe=""),
    lambda text: json.dumps(text)[1:-1].replace("/", "\\/"),
    lambda text: base64.b64encode(text.encode()).decode(),
    lambda text: base64.b64encode(f"ann:{text}".encode()).decode(),
    lambda text: base64.urlsafe_b64encode(f"user={text};".encode()).decode().rstrip("="),
    lambda text: text.encode().hex(),
]
PLANTED = """
import base64, hashlib, hmac, json, os, scrapy
from urllib.parse import quote

class Shop(scrapy.Spider):
    name = "shop"
    custom_settings = {"BCACHE_IGNORE_PARAMS": ["day"]}

    async def start(self):
        yield scrapy.Request(self.feed, headers={"Authorization": f"Bearer {self.bearer}"})

    def parse(self, response):
        yield {"public": response.css("li::text").getall(), "session": self.session, "raw": response.text[:0]}
        yield from response.follow_all(css="a", callback=self.parse_product)
        form = {
            "user": self.login.partition(":")[0],
            "password": self.login.partition(":")[2],
            "pw": os.environ["SHOP_PASSWORD"],
            "api_secret": open("secret.txt").read(),
            "x": response.css("[name=x]::attr(value)").get(),
            "proof": hmac.new(self.settings["SIGNING_KEY"].encode(), b"login", hashlib.sha256).hexdigest(),
        }
        base64.b64decode(self.settings["SIGNING_KEY"], validate=True)
        url = f"/login?appid={quote(dict(os.environ)['WEATHER'], safe='')}&day=2024-05-01"
        yield scrapy.FormRequest(response.urljoin(url), formdata=form, callback=self.home)

    def parse_product(self, response):
        yield {"url": response.url, "id": response.css("b::text").get(), "n": len(response.headers["Set-Cookie"][:1])}

    def home(self, response):
        yield response.follow("/orders", self.orders, headers={"X-Client": response.json()["t"]})

    def orders(self, response):
        yield {"orders": response.css("li::text").getall(), "raw": response.text[:0]}
"""


@pytest.mark.parametrize("seed", range(3))
def test_planted_secrets_do_not_leak_and_look_alikes_do_not_change(project, site, seed):
    rng = random.Random(seed)
    origins = ["feed", "bearer", "appid", "file", "form", "cookie", "token"]
    secret = {origin: random_secret(rng) for origin in origins}
    secret |= {origin: random_password(rng) for origin in ("database", "login")}
    secret["signing"] = base64.b64encode(rng.randbytes(24)).decode()
    echoes = [encode(value) for value in secret.values() for encode in ENCODINGS]
    unused = random_secret(rng)

    product = str(uuid.UUID(bytes=rng.randbytes(16)))
    public = ["/admin", "2024", "2024-05-01", product, r'{"help": "see ?pwd=abc\n"}', "?sid=1", "?sid=51"]
    public += [f"/watch?token={drawn(rng, string.ascii_letters, 20)}", *(random_secret(rng) for _ in range(5))]
    listing = "".join(f"<li>{text}</li>" for text in public)
    links = ["/product?sid=1", "/product?sid=51", f"/product?id={product}"]
    page = listing + "".join(f"<p>{echo}</p>" for echo in echoes)
    site["/feed"] = page + f'<input name="x" value="{secret["form"]}">' + "".join(f'<a href="{to}">' for to in links)
    site["/product"] = lambda seen: Reply(
        f"<b>{seen.path.rpartition('=')[2]}</b>", headers={"Set-Cookie": f"last={seen.path.rpartition('=')[2]}"}
    )
    headers = {"Content-Type": "application/json", "Set-Cookie": f"s={secret['cookie']}"}
    site["/login"] = Reply(json.dumps({"t": secret["token"]}), headers=headers)
    site["/orders"] = page
    project.spider(PLANTED)
    project.write(".gitignore", "secret.txt\nlocal.py")
    project.write("secret.txt", secret["file"])
    project.write("local.py", f"SIGNING_KEY = {secret['signing']!r}")
    project.edit("LOG_LEVEL", "from local import SIGNING_KEY\nLOG_LEVEL", "project/settings.py")
    project.commit()

    database = rng.choice(
        [f"postgres://ann:{quote(secret['database'], safe='')}@db/shop", json.dumps({"password": secret["database"]})]
    )
    given = {
        "feed": site.url(f"/feed?access_token={quote(secret['feed'], safe='')}"),
        "bearer": secret["bearer"],
        "login": f"ann:{secret['login']}",
        "session": "2024",
    }
    arguments = [f"-a{name}={value}" for name, value in given.items()] + [f"--add={site.url(to)}" for to in links]
    variables = {"SHOP_PASSWORD": "admin", "WEATHER": secret["appid"], "OTHER_API_KEY": unused}
    output = project.record("--fetch", "-s", f"DATABASE={database}", *arguments, **variables)
    assert "Left out" not in output

    written = everything_in(project)
    assert [echo for echo in [*echoes, unused, "OTHER_API_KEY", '"admin"', "=admin"] if echo in written + output] == []
    assert written.count(listing) == 2
    assert {"public": public, "session": "2024", "raw": ""} in expected_items(project)
    assert {item["id"] for item in expected_items(project) if "id" in item} == {"1", "51", product}

    project.write("secret.txt", "anything")
    project.write("local.py", "SIGNING_KEY = None")
    assert len(passed(project.pytest())) == 7


@pytest.mark.parametrize("seed", range(100))
def test_each_encoding_is_found_and_replaced_and_nothing_else(seed):
    rng = random.Random(seed)
    secrets = [Secret(value, "field: key", is_everywhere=True) for value in (random_secret(rng), random_password(rng))]
    scrubber = Scrubber(secrets, {})
    for secret in secrets:
        for encode in ENCODINGS:
            before, after = f'{encode(random_secret(rng))} <a href="?q=', f'"> {random_password(rng)}'
            text = before + encode(secret.value) + after
            with pytest.raises(Leak):
                check_files({"page.html": text.encode()}, secrets)
            scrubbed = scrubber.text(text)
            assert scrubbed.startswith(before) and scrubbed.endswith(after)
            check_files({"page.html": scrubbed.encode()}, secrets)
    assert len(set(scrubber.used.values())) == 2


@pytest.mark.parametrize(
    ("secret", "stand_in"),
    [
        ("9f8e7d6c5b4a3210", "1000000000000007"),
        ("550e8400-e29b-41d4-a716-446655440000", "10000000-0000-0000-0000-000000000007"),
        ("sk_test_Zx81kQp2Lm93VbT7", "sk_test_1000000000000007"),
        ("ABCDWXYZ", "BAAAAAAH"),
        (base64.b64encode(b"ann:hunter2").decode(), base64.b64encode(b"100:0000007").decode()),
    ],
)
def test_a_stand_in_keeps_the_form(secret, stand_in):
    assert stand_in_for(secret, 7) == stand_in
