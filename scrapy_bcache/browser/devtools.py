"""Answering Chromium's paused requests while Selenium commands run.

chromedriver does one thing at a time. A command that waits for a paused request would also block the BiDi
message that lets the request go on. So from the first Selenium command, requests are paused over a DevTools
connection instead, which doesn't pass through chromedriver.
"""

import json
from http.client import HTTPConnection

from .bidi import Bidi, Message
from .cookies import as_text
from .job import RenderJob, headers_for, is_loopback

SECONDS = 10


def devtools_url(capabilities: Message) -> str | None:
    """Return the address of the browser's DevTools, or None if they can't be reached from here."""
    if "se:cdp" in capabilities:  # Selenium Grid passes the connection on
        return str(capabilities["se:cdp"])
    address = _debugger_address(capabilities)
    # The address is one on the driver's machine.
    if not address or not is_loopback(capabilities["webSocketUrl"]):
        return None
    connection = HTTPConnection(address, timeout=SECONDS)
    try:
        connection.request("GET", "/json/version")
        return str(json.load(connection.getresponse())["webSocketDebuggerUrl"])
    except OSError:
        return None
    finally:
        connection.close()


def _debugger_address(capabilities: Message) -> str | None:
    for name, options in capabilities.items():
        if name.endswith("Options") and "debuggerAddress" in options:  # such as `goog:chromeOptions`
            return str(options["debuggerAddress"])
    return None


class DevTools:
    """Adds a job's headers and proxy password to the requests of one tab, and refuses those that it blocks."""

    def __init__(self, url: str, tab: str, job: RenderJob) -> None:
        self._job = job
        self._challenged: set[str] = set()  # the requests that have been given the proxy's password
        self._link = Bidi(url)  # the two protocols frame their messages alike
        self._link.listeners[tab] = self._on_event
        attached = self._link.call("Target.attachToTarget", SECONDS, targetId=tab, flatten=True)
        self._link.envelope = {"sessionId": attached["sessionId"]}
        self._link.call("Fetch.enable", SECONDS, handleAuthRequests=True)

    def close(self) -> None:
        self._link.close()

    def _on_event(self, event: str, data: Message) -> None:
        if event == "Fetch.requestPaused":
            self._on_request(data)
        elif event == "Fetch.authRequired":
            answer = self._answer_to_challenge(data)
            self._link.send("Fetch.continueWithAuth", requestId=data["requestId"], authChallengeResponse=answer)

    def _on_request(self, data: Message) -> None:
        if self._job.blocks(data["resourceType"]):
            self._link.send("Fetch.failRequest", requestId=data["requestId"], errorReason="BlockedByClient")
        else:
            changes = self._changes(data["request"])
            self._link.send("Fetch.continueRequest", requestId=data["requestId"], **changes)

    def _changes(self, request: Message) -> Message:
        ours = headers_for(self._job, request["url"], request["headers"], is_first=False)
        if not ours:
            return {}
        replaced = {name.lower() for name, _ in ours}
        kept = [(name, value) for name, value in request["headers"].items() if name.lower() not in replaced]
        added = [(name, as_text(value)) for name, value in ours]
        return {"headers": [{"name": name, "value": value} for name, value in kept + added]}

    def _answer_to_challenge(self, data: Message) -> Message:
        """Give the proxy its password, once. A site never gets it, and a wrong one would be asked for without end."""
        credentials = self._job.proxy_credentials
        is_from_proxy = data["authChallenge"].get("source") == "Proxy"
        if not credentials or not is_from_proxy or data["requestId"] in self._challenged:
            return {"response": "CancelAuth"}
        self._challenged.add(data["requestId"])
        username, password = credentials
        return {"response": "ProvideCredentials", "username": username, "password": password}
