"""The blocking browser of scripts, and the ways to choose a browser."""

import os
import subprocess
import sys

import pytest
from scrapy_selenium import SeleniumRequest
from selenium import webdriver

from scrapy_bcache import ConfigError
from scrapy_bcache.browser import (
    BrowserConfig,
    BrowserUnavailable,
    NotAPage,
    RenderFailed,
    RenderRefused,
    WebDriver,
    installed_browsers,
)
from scrapy_bcache.browser.config import browser_options
from scrapy_bcache.browser.installed import PROGRAMS, locate
from tests.browser.support import (
    DYNAMIC,
    asked,
    browser_processes,
    eventually,
    in_turn,
    redirect,
    serving,
    text,
    tls_server,
)
from tests.support.site import Reply

STORES = """<p id=p></p><script>
p.textContent = `[${document.cookie}|${localStorage.length}|${name}|${document.visibilityState}]`;
document.cookie = "a=1"; localStorage.a = name = "x";
</script>"""


def test_script_browser_fetches_fresh_pages_and_closes(browser, site, other_site, tmp_path):
    site["/away"] = redirect(other_site.url("/page"))
    other_site["/page"] = Reply(DYNAMIC + "é", 404, {"X-Id": "7"})
    site["/json"] = Reply("{}", headers={"Content-Type": "application/json"})
    site["/news"] = in_turn(*[Reply(body, headers={"Cache-Control": "max-age=999"}) for body in ("old", "new")])
    site["/stores"] = STORES
    site["/flaky"] = in_turn(*[Reply("x", headers={"Content-Length": 9, "Connection": "close"})] * 3, DYNAMIC)

    with WebDriver(browser) as driver, serving(tls_server(site, tmp_path)) as secure:
        assert not browser_processes()
        page = driver.fetch(site.url("/away"))
        assert (page.url, page.status, dict(page.headers)["X-Id"]) == (other_site.url("/page"), 404, "7")
        assert b">rendered<" in page.body and "é".encode() in page.body
        with pytest.raises(NotAPage):
            driver.fetch(site.url("/json"))
        assert [b"new" in driver.fetch(site.url("/news")).body for _ in range(2)] == [False, True]
        assert all(b"[|0||visible]" in driver.fetch(site.url("/stores")).body for _ in range(3))
        assert b">rendered<" in driver.fetch(site.url("/flaky")).body
        with pytest.raises(RenderFailed, match=r"(?i)cert|ssl|sec_"):
            driver.fetch(f"https://{secure}/news")
        assert browser_processes()
    assert not browser_processes()


def test_only_web_urls_are_opened(tmp_path):
    with pytest.raises(RenderRefused, match="http://"):
        WebDriver().fetch(tmp_path.as_uri())


def test_imports_stay_light():
    code = (
        "import sys, scrapy_bcache.rendering.handler, scrapy_bcache.browser as browser;"
        "browser.WebDriver(); browser.rendering_key('http://a.test/');"
        "print({'selenium', 'scrapy_selenium', 'psutil', 'websocket'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def chromium_options():
    options = browser_options("chromium", BrowserConfig())
    options.binary_location = locate(BrowserConfig("chromium")).browser
    return options


def chromedriver():
    return webdriver.ChromeService(locate(BrowserConfig("chromium")).driver)


def test_remote_server_renders_and_gets_its_session_back(chromium, site, fetch):
    site["/"] = DYNAMIC
    server = chromedriver()
    server.start()
    try:
        request = SeleniumRequest(url=site.url("/"), script="p.textContent += '!'", cookies={"a": "1"})
        settings = {
            "SELENIUM_COMMAND_EXECUTOR": server.service_url,
            "SELENIUM_DRIVER_ARGUMENTS": ["--no-sandbox"],
        }
        got = fetch("chrome", request, **settings).got
        assert (text(got["/"]), site.seen[0].cookies) == ("rendered!", {"a": "1"})
        assert eventually(lambda: [process.pid for process in browser_processes()] == [server.process.pid])
    finally:
        server.stop()


def test_driver_factory_is_used_and_must_offer_bidi(chromium, site, fetch):
    site["/"] = DYNAMIC
    options = chromium_options()
    options.add_argument("--user-agent=Factory/1")

    def factory():
        return webdriver.Chrome(options, chromedriver())

    got = fetch(None, SeleniumRequest(url=site.url("/")), BCACHE_DRIVER_FACTORY=factory).got
    assert (text(got["/"]), site.seen[0].headers["User-Agent"]) == ("rendered", "Factory/1")

    options.enable_bidi = False
    with pytest.raises(BrowserUnavailable, match="enable_bidi"):
        WebDriver(factory=factory).fetch(site.url("/"))
    assert not browser_processes()


def test_a_browser_that_is_too_old_is_started_once_and_the_version_needed_is_named(chromium, site, fetch):
    started = []

    def factory():
        started.append(webdriver.Chrome(chromium_options(), chromedriver()))
        started[-1].caps.update(browserName="firefox", browserVersion="128.3.0")
        return started[-1]

    got = fetch(
        None, *[SeleniumRequest(url=site.url(path)) for path in ("/a", "/b")], BCACHE_DRIVER_FACTORY=factory
    ).got

    assert [type(error) for error in got.values()] == [BrowserUnavailable] * 2
    assert "firefox 128.3.0 is too old; use Firefox 140" in str(got["/b"]) and len(started) == 1


def test_the_workarounds_for_an_old_firefox_send_the_user_agent_through_the_proxy(
    firefox, site, other_site, fetch, monkeypatch
):
    monkeypatch.setattr("scrapy_bcache.browser.tab.FULL_FIREFOX", 10_000)
    other_site[site.url("/")] = "<p id=p></p><script>alert(p.textContent = navigator.userAgent)</script>"
    request = SeleniumRequest(url=site.url("/"), headers={"User-Agent": "Mine/1"}, meta={"proxy": other_site.origin})

    got = fetch(firefox, request).got

    (seen,) = asked(other_site, site.url("/"))
    assert (text(got["/"]), seen.headers["User-Agent"], site.seen) == ("Mine/1", "Mine/1", [])


@pytest.fixture
def install_only(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    for name, programs in PROGRAMS.items():
        monkeypatch.setitem(PROGRAMS, name, [each for each in programs if not os.path.isabs(each)])

    def install_only(*programs):
        for program in programs:
            (tmp_path / program).touch(0o755)

    return install_only


def test_firefox_is_the_default_unless_only_chromium_is_there(install_only):
    install_only("chromium", "chromedriver", "firefox")
    assert installed_browsers() == ["chromium"]
    assert locate(BrowserConfig()).name == locate(BrowserConfig("chrome")).name == "chromium"
    install_only("geckodriver")
    assert installed_browsers() == ["firefox", "chromium"]
    assert locate(BrowserConfig()).name == "firefox"
    assert locate(BrowserConfig(driver_path="chromedriver")).name == "chromium"


def test_with_no_browser_the_error_says_what_to_install(install_only, site, fetch):
    error = fetch(None, SeleniumRequest(url=site.url("/"))).got["/"]
    assert isinstance(error, BrowserUnavailable)
    assert "geckodriver" in str(error) and "apt install chromium chromium-driver" in str(error)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"browser": "lynx"}, "use firefox"), ({"arguments": ["--user-data-dir=x"]}, "private sessions")],
)
def test_wrong_choice_is_named(options, message):
    with pytest.raises(ConfigError, match=message):
        WebDriver(**options)
