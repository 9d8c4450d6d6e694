"""Answering Chromium's paused requests while Selenium commands run.

chromedriver does one thing at a time. A command that waits for a paused request would also block the BiDi
message that lets the request go on. So from the first Selenium command, requests are paused over a DevTools
connection instead, which doesn't pass through chromedriver.
"""

import json
from http.client import HTTPConnection

from .bidi import Bidi, Message
from .job import RenderJob, headers_for, is_loopback

SECONDS = 10


def devtools_url(capabilities: Message) -> str | None:
    """Return the address of the browser's DevTools, or None if they can't be reached from here."""
    if "se:cdp" in capabilities:
        return str(capabilities["se:cdp"])
    vendors = (value for name, value in capabilities.items() if name.endswith("Options"))
    address = next((each["debuggerAddress"] for each in vendors if "debuggerAddress" in each), None)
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


class DevTools:
    """Adds a job's headers and proxy password to the requests of one tab, and refuses those that it blocks."""

    def __init__(self, url: str, tab: str, job: RenderJob) -> None:
        self._job = job
        self._challenged: set[str] = set()
        self._link = link = Bidi(url)  # the two protocols frame their messages alike
        link.listeners[tab] = self._on_event
        attached = link.call("Target.attachToTarget", SECONDS, targetId=tab, flatten=True)
        link.envelope = {"sessionId": attached["sessionId"]}
        link.call("Fetch.enable", SECONDS, handleAuthRequests=True)

    def close(self) -> None:
        self._link.close()

    def _on_event(self, event: str, data: Message) -> None:
        if event == "Fetch.requestPaused" and self._job.blocks(data["resourceType"]):
            self._link.send("Fetch.failRequest", requestId=data["requestId"], errorReason="BlockedByClient")
        elif event == "Fetch.requestPaused":
            self._link.send("Fetch.continueRequest", requestId=data["requestId"], **self._changes(data["request"]))
        elif event == "Fetch.authRequired":
            answer = self._answer(data)
            self._link.send("Fetch.continueWithAuth", requestId=data["requestId"], authChallengeResponse=answer)

    def _changes(self, request: Message) -> Message:
        ours = headers_for(self._job, request["url"], request["headers"], is_first=False)
        replaced = {name.lower() for name, _ in ours}
        kept = [(name, value) for name, value in request["headers"].items() if name.lower() not in replaced]
        return {"headers": [{"name": name, "value": value} for name, value in kept + ours]} if ours else {}

    def _answer(self, data: Message) -> Message:
        credentials = self._job.proxy and self._job.proxy.credentials
        is_proxy = data["authChallenge"].get("source") == "Proxy"
        if not credentials or not is_proxy or data["requestId"] in self._challenged:
            return {"response": "CancelAuth"}
        self._challenged.add(data["requestId"])
        return {"response": "ProvideCredentials", "username": credentials[0], "password": credentials[1]}
