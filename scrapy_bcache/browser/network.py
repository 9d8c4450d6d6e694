"""The network side of one job: it adds the request's headers, and learns what the server answered.

Selenium tells neither the status nor the headers of a page, so they are taken from BiDi's events. A job's first
*navigation* is ours, to its URL. The page may start more, by a script or a meta refresh, and then the last document
that the browser shows is the result.
"""

import threading
import time
from dataclasses import dataclass
from http import HTTPStatus
from urllib.parse import urljoin

from ..model.http import REDIRECTS
from .bidi import LOST, Bidi, Message
from .cookies import from_wire, to_wire
from .errors import RenderFailed, gist_of
from .job import RenderJob, headers_for

HTML_TYPES = ("text/html", "application/xhtml+xml")
BODILESS = (204, 205, 304)
SHOWN_INLINE = ("text/plain", "image/", "json", "xml", "pdf")
ABORT_SECONDS = 0.5
EVENTS = [
    "network.beforeRequestSent",
    "network.responseStarted",
    "network.authRequired",
    "network.fetchError",
    "browsingContext.contextCreated",
    "browsingContext.load",
]
DOWNLOAD_EVENTS = ["browsingContext.downloadWillBegin"]
# An old Firefox doesn't announce downloads, and leaves a page's alerts open.
OLD_FIREFOX_EVENTS = ["network.responseCompleted", "browsingContext.userPromptOpened"]


@dataclass(frozen=True)
class ResponseHead:
    """The status and headers that a server sent for a document."""

    url: str
    status: int
    headers: list[tuple[str, str]]

    @classmethod
    def from_bidi(cls, response: Message) -> "ResponseHead":
        """Make it from the form in which a browser reports it."""
        headers = []
        for header in response["headers"]:
            values = from_wire(header["value"]).split("\n")  # browsers join repeated headers with line breaks
            headers += [(header["name"], value) for value in values]
        return cls(response["url"], response["status"], headers)

    def get(self, name: str) -> str:
        """Return the first value of a header, whose name is given in lower case, or "" if there is none."""
        return next((value for key, value in self.headers if key.lower() == name), "")

    @property
    def location(self) -> str | None:
        """Where it redirects to, if it does."""
        target = self.get("location").encode("latin-1").decode(errors="replace")
        if not target or self.status not in REDIRECTS:
            return None
        return urljoin(self.url, target)

    @property
    def media_type(self) -> str:
        media_type, _, _parameters = self.get("content-type").partition(";")
        return media_type.strip().lower()

    @property
    def is_attachment(self) -> bool:
        return self.get("content-disposition").lower().lstrip().startswith("attachment")

    @property
    def has_something_to_show(self) -> bool:
        return self.status not in BODILESS and not self.is_attachment

    @property
    def may_be_page(self) -> bool:
        """Whether it is HTML or, having no type, may turn out to be."""
        return self.has_something_to_show and self.media_type in ("", *HTML_TYPES)

    @property
    def replaces_page(self) -> bool:
        """Whether a browser leaves the page that it shows for this answer."""
        if self.may_be_page:
            return True
        return self.has_something_to_show and any(part in self.media_type for part in SHOWN_INLINE)


class NetworkEvents:
    """Follows the documents of one tab. Its handlers run in order, on the connection's thread."""

    def __init__(self, bidi: Bidi, tab: str, job: RenderJob, is_old_firefox: bool) -> None:
        self.head: ResponseHead | None = None  # of the latest document
        self.stopped = False  # `head` is the result, and there is no page to read
        self.error: str | None = None
        self.navigations = 0
        self.opened_window = False

        self._bidi = bidi
        self._tab = tab
        self._job = job
        self._is_old_firefox = is_old_firefox

        # Of the document that is loading, or has loaded last. The ids are the browser's.
        self._navigation: str | None = None
        self._request: str | None = None  # None once nothing more is expected of it
        self._answered = False
        self._previous_head: ResponseHead | None = None  # of the page that stays if this navigation comes to nothing
        self._challenged: set[str] = set()  # the requests that have been given the proxy's password
        self._settled = threading.Event()

    def settle(self, seconds: float) -> None:
        """Wait until no document is loading."""
        deadline = time.monotonic() + seconds
        while self._settled.wait(max(deadline - time.monotonic(), 0)):
            # A page that moves on while it is still arriving aborts itself just before the next request.
            if "ABORTED" in (self.error or ""):
                time.sleep(ABORT_SECONDS)
            if self.settled:
                return
        raise RenderFailed(f"it took longer than {self._job.timeout:g} seconds")

    @property
    def settled(self) -> bool:
        return self._settled.is_set()

    def fail(self, reason: str) -> None:
        """End the wait for the document with an error, unless there has been one already."""
        self.error = self.error or reason
        self._settled.set()

    def __call__(self, event: str, data: Message) -> None:
        match event:
            case "network.beforeRequestSent":
                self._on_request(data)
            case "network.responseStarted":
                self._on_response(data)
            case "network.authRequired" if data["isBlocked"]:
                self._on_challenge(data)
            case "network.fetchError" if self._is_of_document(data):
                self._on_error(gist_of(data["errorText"]))
            case "browsingContext.load" if self._is_current(data) and self._answered:
                self._settled.set()
            case "browsingContext.downloadWillBegin" if self._is_current(data) and self._request:
                self._on_download()
            case "network.responseCompleted" if self._is_of_document(data):
                if data["response"]["mimeType"] == "application/octet-stream":  # its guess, for want of a type
                    self._on_download()
            case "browsingContext.userPromptOpened" if data["context"] == self._tab:
                self._bidi.send("browsingContext.handleUserPrompt", context=self._tab, accept=False)
            case "browsingContext.contextCreated" if not data.get("parent") and data["context"] != self._tab:
                self.opened_window = True
            case "closed":
                self.fail(LOST)

    def _is_current(self, data: Message) -> bool:
        return bool(data["context"] == self._tab and data["navigation"] == self._navigation)

    def _is_of_document(self, data: Message) -> bool:
        return _request_id(data) == self._request

    @property
    def _is_first_navigation(self) -> bool:
        return self.navigations == 1

    def _on_request(self, data: Message) -> None:
        request = data["request"]
        is_navigation = data["context"] == self._tab and data["navigation"] is not None
        is_document = is_navigation and request["url"].startswith("http")
        if is_document and not self.stopped:
            self._on_document_request(data)
        if not data["isBlocked"]:
            return

        is_unwanted = not is_document and self._job.blocks(request.get("destination"))
        if self.stopped or is_unwanted:
            self._bidi.send("network.failRequest", request=_request_id(data))
        else:
            changes = self._changes(request, is_first=is_document and self._is_first_navigation)
            self._bidi.send("network.continueRequest", request=_request_id(data), **changes)

    def _on_document_request(self, data: Message) -> None:
        # The navigation's id won't do: Firefox keeps it when a page moves on before it has finished loading.
        is_redirect = data["redirectCount"] > 0
        if not self._is_of_document(data) and not is_redirect:
            self.navigations += 1
        self._navigation = data["navigation"]
        self._request = _request_id(data)
        self._answered = False
        self._previous_head = self.head
        self.error = None
        self._settled.clear()

    def _changes(self, request: Message, is_first: bool) -> Message:
        present = [header["name"] for header in request["headers"]]
        ours = headers_for(self._job, request["url"], present, is_first)
        if self._is_old_firefox and self._job.user_agent:
            ours.append(("User-Agent", self._job.user_agent))
        if not ours:
            return {}
        replaced = {name.lower() for name, _ in ours}
        kept = [header for header in request["headers"] if header["name"].lower() not in replaced]
        return {"headers": kept + [{"name": name, "value": to_wire(value)} for name, value in ours]}

    def _on_response(self, data: Message) -> None:
        is_refused = False
        if self._is_of_document(data):
            self._on_document(ResponseHead.from_bidi(data["response"]))
            # If the page stays, this is a download, which an old Firefox can't be told beforehand to refuse.
            is_refused = self._is_old_firefox and self._request is None
        if data["isBlocked"]:
            command = "network.failRequest" if self.stopped or is_refused else "network.continueResponse"
            self._bidi.send(command, request=_request_id(data))

    def _on_document(self, head: ResponseHead) -> None:
        if self._is_first_navigation:
            self._on_first_document(head)
        elif head.location:
            pass  # the browser follows the redirects of a navigation that the page has started
        elif head.replaces_page:
            self._take(head)
        else:
            self._stay()

    def _on_first_document(self, head: ResponseHead) -> None:
        is_followed = head.location and self._job.follows(head.location)
        if not is_followed:
            self._take(head)

    def _take(self, head: ResponseHead) -> None:
        """Make an answer the job's result, unless a later one comes."""
        self.head = head
        self._answered = True
        if head.location or not head.may_be_page:
            self._stop()

    def _on_download(self) -> None:
        if self.navigations > 1:
            self._stay()
        elif self.head:
            self._stop()

    def _on_error(self, reason: str) -> None:
        # Chromium aborts an answer with no Content-Type once it sees that it can't show it.
        has_no_type = self.head is not None and not self.head.media_type
        if "ABORTED" in reason and has_no_type and self._is_first_navigation:
            self._stop()
        else:
            self.fail(reason)

    def _stay(self) -> None:
        """End a navigation that has come to nothing, such as one to a download. The page before it is the result."""
        self.head = self._previous_head
        self._request = None
        self._settled.set()

    def _stop(self) -> None:
        """End the job at an answer that is no page, such as a PDF or a redirect that Scrapy is to follow."""
        self.stopped = True
        self.error = None
        self._request = None
        self._settled.set()

    def _on_challenge(self, data: Message) -> None:
        """Give the proxy its password, once. A site never gets it, and a wrong one would be asked for without end."""
        request = _request_id(data)
        credentials = self._job.proxy_credentials
        is_from_proxy = data["response"]["status"] == HTTPStatus.PROXY_AUTHENTICATION_REQUIRED
        if not credentials or not is_from_proxy or request in self._challenged:
            self._bidi.send("network.continueWithAuth", request=request, action="cancel")
            return
        self._challenged.add(request)
        username, password = credentials
        login = {"type": "password", "username": username, "password": password}
        self._bidi.send("network.continueWithAuth", request=request, action="provideCredentials", credentials=login)


def _request_id(event: Message) -> str:
    return str(event["request"]["request"])
