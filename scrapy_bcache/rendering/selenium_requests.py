"""Keeping the options of a SeleniumRequest, which Scrapy drops when it copies or stores a request.

They travel in meta only while the request is queued. Left there, they would pass to any request that a
spider makes with `meta=response.meta`.
"""

from functools import partial
from typing import Any

from scrapy import Request

from ..browser.job import Actions
from ..browser.waits import from_queued, to_queued
from ..runtime.handler import is_selenium_request

QUEUED = "_bcache_selenium"
OPTIONS = ("wait_time", "wait_until", "screenshot", "script")


def actions_of(request: Request) -> Actions:
    """Return what a request asks the browser to do on its page."""
    if not is_selenium_request(request):
        return Actions()
    _take_from_meta(request)
    return Actions(**{name: getattr(request, name) for name in OPTIONS})


def prepare_for_queue(request: Request) -> None:
    """Copy a SeleniumRequest's options into its meta, in a form that a queue can store."""
    _take_from_meta(request)
    request.meta[QUEUED] = {name: to_queued(getattr(request, name)) for name in OPTIONS}


def _take_from_meta(request: Request) -> None:
    """Give a request that has come out of a queue its options back, and see to it that its copies keep them."""
    queued = request.meta.pop(QUEUED, None)
    if _keeps_options_on_copies(request):  # we have seen this very object, so no queue has rebuilt it
        return
    has_options = any(getattr(request, name) for name in OPTIONS)
    if queued and not has_options:
        vars(request).update({name: from_queued(value) for name, value in queued.items()})
    _keep_on_copies(request)


def _keeps_options_on_copies(request: Request) -> bool:
    return "replace" in vars(request)


def _keep_on_copies(request: Request) -> None:
    """Give this one request a `replace` of its own, which passes the options on to a retry or a redirect."""
    # Extending `attributes` instead would break `replace(cls=...)` and subclasses that fix an option.
    vars(request)["replace"] = partial(_replace, request)


def _replace(request: Request, /, *args: Any, **kwargs: Any) -> Request:
    copy: Request = type(request).replace(request, *args, **kwargs)
    if is_selenium_request(copy):
        vars(copy).update({name: getattr(request, name) for name in OPTIONS if name not in kwargs})
        _keep_on_copies(copy)
    return copy
