"""The cookies that a request takes into the browser."""

from collections.abc import Iterator
from http import cookiejar

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.downloadermiddlewares.cookies import CookiesMiddleware
from scrapy.utils.httpobj import urlparse_cached

from scrapy_bcache.browser.cookies import Cookie


def cookies_for(request: Request, crawler: Crawler) -> tuple[Cookie, ...]:
    """The jar's cookies for this host, on any path, and whatever else the Cookie header holds."""
    url = urlparse_cached(request)
    host = url.hostname or ""
    stored = [_convert(cookie, host) for cookie in _jar(request, crawler) if not cookie.is_expired()]
    cookies = [cookie for cookie in stored if cookie.goes_to(host)]
    known = {(cookie.name, cookie.value) for cookie in cookies}
    cookies += [
        Cookie(name, value, host, secure=url.scheme == "https")
        for name, value in _header_pairs(request)
        if (name, value) not in known
    ]
    return tuple(cookies)


def _jar(request: Request, crawler: Crawler) -> list[cookiejar.Cookie]:
    middleware = crawler.get_downloader_middleware(CookiesMiddleware)
    if middleware is None or request.meta.get("dont_merge_cookies"):
        return []
    return list(middleware.jars.get(request.meta.get("cookiejar"), ()))


def _convert(cookie: cookiejar.Cookie, host: str) -> Cookie:
    # http.cookiejar files a host without dots under "<host>.local".
    domain = host if cookie.domain.lstrip(".") == f"{host}.local" else cookie.domain
    http_only = cookie.has_nonstandard_attr("HttpOnly") or cookie.has_nonstandard_attr("httponly")
    value = (cookie.value or "").encode().decode("latin-1")
    return Cookie(cookie.name, value, domain, cookie.path, cookie.secure, http_only)


def _header_pairs(request: Request) -> Iterator[tuple[str, str]]:
    for header in request.headers.getlist("Cookie"):
        for pair in header.decode("latin-1").split(";"):
            name, _, value = pair.strip().partition("=")
            if name:
                yield name, value
