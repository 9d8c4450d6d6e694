"""The network side of one job: it adds the request's headers, and learns what the server answered."""

import threading
import time
from dataclasses import dataclass
from urllib.parse import urljoin

from .bidi import LOST, Bidi, Message
from .cookies import from_wire, to_wire
from .errors import RenderFailed, one_line
from .job import REDIRECTS, RenderJob, headers_for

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
        """Make a reply from the form in which a browser reports it."""
        # Browsers join repeated headers with line breaks.
        headers = [
            (header["name"], line) for header in response["headers"] for line in from_wire(header["value"]).split("\n")
        ]
        return cls(response["url"], response["status"], headers)

    def get(self, name: str) -> str:
        """Return the first value of a header, whose name is given in lower case, or "" if there is none."""
        return next((value for key, value in self.headers if key.lower() == name), "")

    @property
    def location(self) -> str | None:
        target = self.get("location").encode("latin-1").decode(errors="replace")
        return urljoin(self.url, target) if target and self.status in REDIRECTS else None

    @property
    def media_type(self) -> str:
        return self.get("content-type").partition(";")[0].strip().lower()

    @property
    def is_attachment(self) -> bool:
        return self.get("content-disposition").lower().lstrip().startswith("attachment")

    @property
    def may_be_page(self) -> bool:
        return self.status not in BODILESS and not self.is_attachment and self.media_type in ("", *HTML_TYPES)

    @property
    def replaces_page(self) -> bool:
        """Whether a browser leaves the page that it shows for this answer."""
        inline = any(part in self.media_type for part in SHOWN_INLINE)
        return self.may_be_page or (inline and self.status not in BODILESS and not self.is_attachment)


class NetworkEvents:
    """Follows the documents of one tab. Its handlers run in order, on the connection's thread."""

    def __init__(self, bidi: Bidi, tab: str, job: RenderJob, is_old_firefox: bool) -> None:
        self._is_old_firefox = is_old_firefox
        self.reply: ResponseHead | None = None  # of the latest document
        self.stopped = False  # `reply` is the result, and there is no page to read
        self.error: str | None = None
        self.navigations = 0
        self.opened_window = False
        self._bidi, self._tab, self._job = bidi, tab, job
        self._navigation: str | None = None
        self._request: str | None = None
        self._answered = False
        self._shown: ResponseHead | None = None  # of the page that stays if this navigation comes to nothing
        self._challenged: set[str] = set()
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
            case "network.fetchError" if data["request"]["request"] == self._request:
                self._on_error(one_line(data["errorText"]))
            case "browsingContext.load" if self._is_current(data) and self._answered:
                self._settled.set()
            case "browsingContext.downloadWillBegin" if self._is_current(data) and self._request:
                self._on_download()
            case "network.responseCompleted" if data["request"]["request"] == self._request:
                if data["response"]["mimeType"] == "application/octet-stream":  # its guess, for want of a type
                    self._on_download()
            case "browsingContext.userPromptOpened" if data["context"] == self._tab:
                self._bidi.send("browsingContext.handleUserPrompt", context=self._tab, accept=False)
            case "browsingContext.contextCreated" if not data.get("parent") and data["context"] != self._tab:
                self.opened_window = True
            case "closed":
                self.fail(LOST)

    def _is_current(self, data: Message) -> bool:
        return (data["context"], data["navigation"]) == (self._tab, self._navigation)

    def _on_request(self, data: Message) -> None:
        request = data["request"]
        is_document = data["context"] == self._tab and data["navigation"] is not None
        is_document = is_document and request["url"].startswith("http")
        if is_document and not self.stopped:
            # Firefox keeps the navigation's id when a page moves on before it has finished loading.
            self.navigations += request["request"] != self._request and not data["redirectCount"]
            self._answered, self._shown = False, self.reply
            self._navigation, self._request, self.error = data["navigation"], request["request"], None
            self._settled.clear()
        if not data["isBlocked"]:
            return
        if self.stopped or (not is_document and self._job.blocks(request.get("destination"))):
            self._bidi.send("network.failRequest", request=request["request"])
        else:
            changes = self._changes(request, is_document and self.navigations == 1)
            self._bidi.send("network.continueRequest", request=request["request"], **changes)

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
        request = data["request"]["request"]
        is_refused = False
        if request == self._request:
            self._on_document(ResponseHead.from_bidi(data["response"]))
            is_refused = self._is_old_firefox and self._request is None  # the page stays, so this is a download
        if data["isBlocked"]:
            command = "network.failRequest" if self.stopped or is_refused else "network.continueResponse"
            self._bidi.send(command, request=request)

    def _on_document(self, reply: ResponseHead) -> None:
        is_first = self.navigations == 1
        if reply.location and (not is_first or self._job.follows(reply.location)):
            return
        if not is_first and not reply.replaces_page:
            self._stay()
            return
        self.reply, self._answered = reply, True
        if reply.location or not reply.may_be_page:
            self._stop()

    def _on_download(self) -> None:
        if self.navigations > 1:
            self._stay()
        elif self.reply:
            self._stop()

    def _stay(self) -> None:
        self.reply, self._request = self._shown, None
        self._settled.set()

    def _on_error(self, reason: str) -> None:
        # Chromium aborts an answer with no Content-Type once it sees that it can't show it.
        if "ABORTED" in reason and self.reply and not self.reply.media_type and self.navigations == 1:
            self._stop()
        else:
            self.fail(reason)

    def _stop(self) -> None:
        self.stopped, self._request, self.error = True, None, None
        self._settled.set()

    def _on_challenge(self, data: Message) -> None:
        request, proxy = data["request"]["request"], self._job.proxy
        answer: Message = {"action": "cancel"}
        if data["response"]["status"] == 407 and proxy and proxy.credentials and request not in self._challenged:
            self._challenged.add(request)
            credentials = {
                "type": "password",
                "username": proxy.credentials[0],
                "password": proxy.credentials[1],
            }
            answer = {"action": "provideCredentials", "credentials": credentials}
        self._bidi.send("network.continueWithAuth", request=request, **answer)
