"""Turning a Scrapy request into a browser's visit."""

import base64
from collections.abc import Callable

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.downloadermiddlewares.robotstxt import RobotsTxtMiddleware
from scrapy.settings import default_settings

from scrapy_bcache.browser.config import BrowserConfig
from scrapy_bcache.browser.errors import RenderRefused
from scrapy_bcache.browser.visit import RETRIES, Proxy, Visit, origin
from scrapy_bcache.rendering.cookies import cookies_for
from scrapy_bcache.rendering.options import actions_of

# These reach the browser another way, or are its own business.
NOT_FORWARDED = (b"Cookie", b"User-Agent", b"Proxy-Authorization", b"Accept-Encoding", b"Connection")


async def visit_for(request: Request, crawler: Crawler, config: BrowserConfig, pause: Callable[[], float]) -> Visit:
    meta = request.meta
    return Visit(
        url=request.url,
        actions=actions_of(request),
        timeout=float(meta.get("download_timeout") or crawler.settings.getfloat("DOWNLOAD_TIMEOUT") or 180),
        retries=_retries(request, crawler),
        headers=_headers(request),
        cookies=cookies_for(request, crawler),
        user_agent=_user_agent(request, config),
        proxy=_proxy(request, crawler),
        owner=_owner(request),
        follows=await _redirect_rule(request, crawler),
        pause=pause,
        keep_driver=bool(meta.get("bcache_driver")),
    )


def _owner(request: Request) -> str:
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
    return None if not agent or (browser_has_one and agent == default_settings.USER_AGENT) else agent


def _proxy(request: Request, crawler: Crawler) -> Proxy | None:
    url = request.meta.get("proxy")
    if not url:
        return None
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


async def _redirect_rule(request: Request, crawler: Crawler) -> Callable[[str], bool]:
    """A browser follows a redirect only where Scrapy would have nothing to decide about it."""
    if _wants_redirects(request, crawler):
        return lambda url: False
    home = origin(request.url)
    allowed = await _robots_rule(request, crawler)
    return lambda url: origin(url) == home and allowed(url)


def _wants_redirects(request: Request, crawler: Crawler) -> bool:
    meta = request.meta
    if meta.get("dont_redirect") or meta.get("handle_httpstatus_all"):
        return True
    handled = [
        *meta.get("handle_httpstatus_list", ()),
        *getattr(crawler.spider, "handle_httpstatus_list", ()),
    ]
    return any(300 <= status < 400 for status in handled) or not crawler.settings.getbool("REDIRECT_ENABLED")


async def _robots_rule(request: Request, crawler: Crawler) -> Callable[[str], bool]:
    middleware = crawler.get_downloader_middleware(RobotsTxtMiddleware)
    if middleware is None or request.meta.get("dont_obey_robotstxt"):
        return lambda url: True
    # The middleware has just let this request through, so the parser is ready and nothing is downloaded.
    parser = await middleware.robot_parser(request)
    settings = crawler.settings
    agent = settings["ROBOTSTXT_USER_AGENT"] or request.headers.get("User-Agent") or settings["USER_AGENT"]
    return lambda url: parser is None or parser.allowed(url, agent or "")
