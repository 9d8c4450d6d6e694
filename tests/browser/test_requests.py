"""A browser sends what the request says, to those it is meant for."""

import logging

from scrapy import Request
from scrapy_selenium import SeleniumRequest
from w3lib.http import basic_auth_header

from scrapy_bcache.browser import RenderFailed, RenderRefused
from tests.browser.support import DYNAMIC, asked, proxy_server, redirect, serving, text, tls_server
from tests.support.site import Reply


def test_headers_apply_at_once_and_credentials_stay_with_their_host(browser, site, other_site, fetch):
    site["/"] = (
        f"<img src=/own><img src={other_site.url('/third')}><img src=/bounce>"
        "<p id=p></p><script>p.textContent = navigator.userAgent</script><i>page-secret</i>"
    )
    site["/bounce"] = redirect(other_site.url("/bounced"))
    site["/away"] = redirect(other_site.url("/landed"))
    site["/script-away"] = f"<script>location = '{other_site.url('/sent')}'</script>"
    other_site["/sent"] = Reply(DYNAMIC, headers={"Set-Cookie": "foreign=1"})
    headers = {
        "Authorization": "Bearer key",
        "X-Key": "1",
        "User-Agent": "Mine/1",
        "Referer": site.url("/from"),
    }
    options = {
        "headers": headers,
        "cookies": {"id": "cookie-secret"},
        "script": "return document.body.innerHTML",
    }
    requests = [SeleniumRequest(url=site.url(path), **options) for path in ("/", "/away", "/script-away")]
    refused = SeleniumRequest(url=site.url("/host"), headers={"Host": "other.test"})

    outcome = fetch(browser, *requests, refused)

    (first,), (own,) = asked(site, "/"), asked(site, "/own")
    assert {name: first.headers[name] for name in headers} == headers
    assert first.cookies == own.cookies == {"id": "cookie-secret"}
    assert (own.headers["Authorization"], text(outcome.got["/"])) == ("Bearer key", "Mine/1")
    for path in ("/third", "/bounced", "/landed", "/sent"):
        (seen,) = asked(other_site, path)
        assert (path, seen.headers["Authorization"], seen.cookies) == (path, None, {})
        assert seen.headers["X-Key"] is None or path == "/landed"  # Scrapy's own redirects keep it
    assert "Set-Cookie" not in outcome.got["/script-away"].headers
    assert isinstance(outcome.got["/host"], RenderRefused) and not asked(site, "/host")
    log = "\n".join(logging.Formatter().format(record) for record in outcome.records)
    assert "Crawled (200)" in log and "secret" not in log


def test_cookies_flow_through_their_jar_and_no_other(browser, site, fetch):
    site["/login"] = Reply(
        "<script>document.cookie = 'js=2'; localStorage.user = sessionStorage.user = 'ann';"
        "onpagehide = () => localStorage.late = document.cookie = 'late=1'</script>",
        headers={"Set-Cookie": ["id=1; HttpOnly", "api=3; Path=/api", "old=; Max-Age=0"]},
    )
    site["/me"] = (
        "<img src=/api/image><p id=p></p>"
        "<script>p.textContent = [document.cookie, localStorage.length, sessionStorage.length]</script>"
    )

    def later(response):
        yield Request(site.url("/me?plain"), meta={"name": "plain", "cookiejar": "ann"})
        for name in ("ann", "bob", "ann-again", "ann-once-more"):
            yield SeleniumRequest(url=site.url(f"/me?{name}"), meta={"name": name, "cookiejar": name[:3]})

    def log_in(response):
        yield SeleniumRequest(url=site.url("/login"), meta={"name": "login", "cookiejar": "ann", "then": later})

    start = Request(site.url("/start"), cookies={"old": "0"}, meta={"cookiejar": "ann", "then": log_in})
    got = fetch(browser, start, CONCURRENT_REQUESTS=1).got

    assert asked(site, "/login")[0].cookies == {"old": "0"}
    for name in ("plain", "ann", "ann-again", "ann-once-more"):
        assert asked(site, f"/me?{name}")[0].cookies == {"id": "1", "js": "2"}
    assert asked(site, "/me?bob")[0].cookies == {}
    assert (text(got["ann"]), text(got["ann-again"]), text(got["bob"])) == ("js=2,0,0", "js=2,0,0", ",0,0")
    assert sorted(seen.cookies.get("api", "") for seen in asked(site, "/api/image")) == ["", "3", "3", "3"]


def test_proxy_carries_http_and_https_and_keeps_its_password(browser, site, fetch, tmp_path):
    site["/secure"] = DYNAMIC
    site["/curious"] = Reply("<p>password?</p>", 401, {"WWW-Authenticate": 'Basic realm="proxy"'})
    with serving(tls_server(site, tmp_path)) as secure:
        proxy = proxy_server(basic_auth_header("ann", "p@ss").decode(), secure)
        with serving(proxy) as address:
            meta = {"proxy": f"http://ann:p%40ss@{address}", "dont_retry": True}
            wrong = {**meta, "proxy": f"http://ann:wrong@{address}"}
            got = fetch(
                browser,
                SeleniumRequest(url=site.url("/plain"), meta=meta),
                SeleniumRequest(url=f"https://{secure}/secure", meta=meta),
                SeleniumRequest(url=f"https://{secure}/curious", meta=meta),
                SeleniumRequest(url=f"https://{secure}/wrong", meta=wrong),
                SeleniumRequest(url=site.url("/socks"), meta={"proxy": f"socks5://{address}"}),
            ).got

    assert (text(got["/plain"]), text(got["/secure"])) == ("from the proxy", "rendered")
    assert got["/curious"].status == 401 and proxy.tunnels
    assert isinstance(got["/wrong"], RenderFailed) or got["/wrong"].status == 407
    assert "socks5:// proxy" in str(got["/socks"])
    assert {seen.path for seen in site.seen} - {"/favicon.ico"} == {"/secure", "/curious"}
    assert not any(seen.headers["Authorization"] or seen.headers["Proxy-Authorization"] for seen in site.seen)


def test_a_header_that_is_not_ascii_has_the_same_bytes_on_what_a_script_loads(site, fetch, chromium):
    site["/"] = site["/data"] = "<p>page</p>"
    city = "Köln".encode()
    fetch(chromium, SeleniumRequest(url=site.url(), headers={"X-City": city}, script="return fetch('/data')"))
    sent = [seen.headers["X-City"].encode("latin-1") for seen in asked(site, "/") + asked(site, "/data")]
    assert sent == [city, city]
