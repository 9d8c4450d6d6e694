"""Turning a Scrapy request into a browser's job."""

import base64
from collections.abc import Callable, Iterator
from http import cookiejar
from urllib.request import getproxies

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.downloadermiddlewares.robotstxt import RobotsTxtMiddleware
from scrapy.settings import default_settings
from scrapy.utils.httpobj import urlparse_cached

from .. import upstream
from ..browser.config import BrowserConfig
from ..browser.cookies import BrowserCookie
from ..browser.errors import RenderRefused
from ..browser.job import RETRIES, Proxy, RenderJob, origin
from ..model.http import REDIRECTS
from .selenium_requests import actions_of
from .settings import RenderSettings

# These reach the browser another way, or are its own business.
NOT_FORWARDED = (b"Cookie", b"User-Agent", b"Proxy-Authorization", b"Accept-Encoding", b"Connection")


def job_for(request: Request, crawler: Crawler, settings: RenderSettings, pause: Callable[[], float]) -> RenderJob:
    """Describe a request to a browser. The job follows redirects within the request's origin."""
    meta = request.meta
    return RenderJob(
        url=request.url,
        actions=actions_of(request),
        timeout=float(meta.get("download_timeout") or crawler.settings.getfloat("DOWNLOAD_TIMEOUT") or 180),
        retries=_retries(request, crawler),
        headers=_headers(request),
        cookies=_cookies(request, crawler),
        user_agent=_user_agent(request, settings.browser),
        proxy=_proxy(request, crawler),
        owner=_owner(request),
        blocked=settings.blocked,
        follows=lambda url: origin(url) == origin(request.url),
        pause=pause,
    )


def _owner(request: Request) -> str:
    """Return text that differs between requests of different users."""
    meta, headers = request.meta, request.headers
    own_cookies = headers.get("Cookie") if meta.get("dont_merge_cookies") else request.cookies
    return repr([meta.get("cookiejar"), meta.get("bcache_user"), own_cookies, headers.get("Authorization")])


def _retries(request: Request, crawler: Crawler) -> int:
    if request.meta.get("dont_retry") or not crawler.settings.getbool("RETRY_ENABLED"):
        return 0
    return int(request.meta.get("max_retry_times", RETRIES))


def _headers(request: Request) -> tuple[tuple[str, str], ...]:
    headers = tuple(
        (name.decode("latin-1"), b", ".join(values).decode("latin-1"))
        for name, values in request.headers.items()
        if values and name not in NOT_FORWARDED
    )
    for name, value in headers:
        if name == "Host" or any(character in name + value for character in "\r\n\0"):
            raise RenderRefused(f"{request.url} can't be rendered: a browser won't send its {name!r} header")
    return headers


def _user_agent(request: Request, config: BrowserConfig) -> str | None:
    agent = (request.headers.get("User-Agent") or b"").decode("latin-1")
    browser_has_one = config.factory is not None or config.has_option("user-agent")
    if browser_has_one and agent == default_settings.USER_AGENT:  # the user has chosen the browser's, and not this
        return None
    return agent or None


def _proxy(request: Request, crawler: Crawler) -> Proxy | None:
    url = request.meta.get("proxy")
    if not url:
        # `meta={"proxy": None}` opts out of the proxies in the environment, which a browser would use too.
        return Proxy("") if "proxy" in request.meta and getproxies() else None
    url = url if "://" in url else f"http://{url.lstrip('/')}"
    header = request.headers.get("Proxy-Authorization")
    if not header:
        return Proxy(url)
    scheme, _, token = header.partition(b" ")
    if scheme.lower() != b"basic":
        raise RenderRefused(f"{request.url} can't be rendered: a browser takes only Basic proxy credentials")
    encoding = crawler.settings.get("HTTPPROXY_AUTH_ENCODING") or "latin-1"
    user, _, password = base64.b64decode(token).decode(encoding).partition(":")
    return Proxy(url, (user, password))


async def redirect_rule(request: Request, crawler: Crawler) -> Callable[[str], bool]:
    """Return the test for the redirects that a browser follows: those about which Scrapy has nothing to decide."""
    if _spider_gets_redirects(request, crawler):
        return lambda url: False
    home = origin(request.url)
    allowed = await _robots_rule(request, crawler)
    return lambda url: origin(url) == home and allowed(url)


def _spider_gets_redirects(request: Request, crawler: Crawler) -> bool:
    """Return whether Scrapy would hand a redirect to the callback, and not follow it."""
    meta = request.meta
    if meta.get("dont_redirect") or meta.get("handle_httpstatus_all"):
        return True
    # The shell's list of statuses can only be asked what it contains.
    lists = meta.get("handle_httpstatus_list", ()), getattr(crawler.spider, "handle_httpstatus_list", ())
    is_handled = any(status in each for each in lists for status in REDIRECTS)
    return is_handled or not crawler.settings.getbool("REDIRECT_ENABLED")


async def _robots_rule(request: Request, crawler: Crawler) -> Callable[[str], bool]:
    middleware = crawler.get_downloader_middleware(RobotsTxtMiddleware)
    if middleware is None or request.meta.get("dont_obey_robotstxt"):
        return lambda url: True
    # The middleware has just let this request through, so the parser is ready and nothing is downloaded.
    parser = await middleware.robot_parser(request)
    settings = crawler.settings
    agent = settings["ROBOTSTXT_USER_AGENT"] or request.headers.get("User-Agent") or settings["USER_AGENT"]
    return lambda url: parser is None or parser.allowed(url, agent or "")


def _cookies(request: Request, crawler: Crawler) -> tuple[BrowserCookie, ...]:
    """Return the jar's cookies for this host, on any path, and whatever else the Cookie header holds."""
    url = urlparse_cached(request)
    host = url.hostname or ""
    stored = [_convert(cookie, host) for cookie in _jar(request, crawler) if not cookie.is_expired()]
    cookies = [cookie for cookie in stored if cookie.goes_to(host)]
    known = {(cookie.name, cookie.value) for cookie in cookies}
    cookies += [
        BrowserCookie(name, value, host, secure=url.scheme == "https")
        for name, value in _header_pairs(request)
        if (name, value) not in known
    ]
    return tuple(cookies)


def _jar(request: Request, crawler: Crawler) -> list[cookiejar.Cookie]:
    return list(upstream.jar_of(crawler, request) or ())


def _convert(cookie: cookiejar.Cookie, host: str) -> BrowserCookie:
    # http.cookiejar files a host without dots under "<host>.local".
    domain = host if cookie.domain.lstrip(".") == f"{host}.local" else cookie.domain
    http_only = cookie.has_nonstandard_attr("HttpOnly") or cookie.has_nonstandard_attr("httponly")
    value = (cookie.value or "").encode().decode("latin-1")
    return BrowserCookie(cookie.name, value, domain, cookie.path, cookie.secure, http_only)


def _header_pairs(request: Request) -> Iterator[tuple[str, str]]:
    for header in request.headers.getlist("Cookie"):
        for pair in header.decode("latin-1").split(";"):
            name, _, value = pair.strip().partition("=")
            if name:
                yield name, value
