"""A WebDriver BiDi connection.

Selenium's own starts a thread per event, which loses their order, and polls for each reply.
"""

import contextlib
import itertools
import json
import socket
import threading
from collections.abc import Callable
from concurrent.futures import Future
from concurrent.futures import TimeoutError as NoReply
from typing import Any
from urllib.parse import urlsplit

import websocket

from .errors import RenderFailed, gist_of
from .job import is_loopback

Message = dict[str, Any]
Listener = Callable[[str, Message], None]
CONNECT_SECONDS = 30
LOST = "the browser crashed or was closed"


class CommandFailed(RenderFailed):
    """The browser is alive, and answered with an error."""


class UnknownCommand(CommandFailed):
    """The browser is too old for a command."""


class Bidi:
    """Sends commands to a browser, and passes its events to `listeners`, in order, on a thread of its own."""

    def __init__(self, url: str) -> None:
        self.listeners: dict[str, Listener] = {}
        self.envelope: Message = {}  # added to every command
        self.closed = False
        self._ids = itertools.count(1)
        self._replies: dict[int, Future[Message]] = {}
        self._socket: Any = websocket.create_connection(
            url, timeout=CONNECT_SECONDS, suppress_origin=True, skip_utf8_validation=True, socket=_direct_socket(url)
        )
        self._socket.settimeout(None)
        threading.Thread(target=self._read, name="bcache-browser-events", daemon=True).start()

    def send(self, method: str, **params: Any) -> "Future[Message]":
        """Start a command. Listeners must use this, since they run on the thread that reads replies."""
        number = next(self._ids)
        reply: Future[Message] = Future()
        self._replies[number] = reply
        command = {"id": number, "method": method, "params": params, **self.envelope}
        try:
            self._socket.send(json.dumps(command))
        except (OSError, websocket.WebSocketException):
            self.closed = True
        if self.closed:
            self._fail_replies()
        return reply

    def call(self, method: str, seconds: float, **params: Any) -> Message:
        """Send a command, and wait at most `seconds` for its result."""
        try:
            return self.send(method, **params).result(max(seconds, 0))
        except NoReply:
            raise RenderFailed("the browser didn't answer in time") from None

    def close(self) -> None:
        self.closed = True
        with contextlib.suppress(OSError):
            self._socket.abort()

    def _read(self) -> None:
        try:
            with contextlib.suppress(OSError, websocket.WebSocketException):
                while text := self._socket.recv():
                    self._dispatch(json.loads(text))
        finally:
            self.closed = True
            self._socket.shutdown()
            self._fail_replies()
            self._announce("closed", {})

    def _dispatch(self, message: Message) -> None:
        is_event = "method" in message
        if is_event:
            self._announce(message["method"], message["params"])
            return
        reply = self._replies.pop(message.get("id", 0), None)
        if reply is None:
            return
        if "error" in message:
            reply.set_exception(_error_in(message))
        else:
            reply.set_result(message["result"])

    def _announce(self, event: str, data: Message) -> None:
        for listener in list(self.listeners.values()):
            listener(event, data)

    def _fail_replies(self) -> None:
        for number in list(self._replies):
            if reply := self._replies.pop(number, None):
                reply.set_exception(RenderFailed(LOST))


def _error_in(message: Message) -> CommandFailed:
    reason = gist_of(message.get("message") or message["error"])
    if message["error"] == "unknown command":
        return UnknownCommand(reason)
    return CommandFailed(reason)


def _direct_socket(url: str) -> socket.socket | None:
    """Connect to a driver on this machine ourselves, since websocket-client would go through `http_proxy`."""
    parts = urlsplit(url)
    if parts.scheme != "ws" or not is_loopback(url):
        return None
    connection = socket.create_connection((parts.hostname, parts.port or 80), CONNECT_SECONDS)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection
