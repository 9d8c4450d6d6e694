"""Change a request for the server's eyes alone."""

from scrapy import Request

from .. import upstream


class Disguise:
    """The changes that the cache has made to one request, such as an `If-None-Match` or a fresh token.

    They are taken off as soon as the server has answered, so that no middleware, retry or redirect sees them.
    """

    def __init__(self) -> None:
        self._own_headers: dict[str, list[bytes]] = {}
        self._own_body: bytes | None = None

    def set_header(self, request: Request, name: str, values: list[bytes]) -> None:
        """Give the request a header, in the place of its own if it has one."""
        self._own_headers.setdefault(name, request.headers.getlist(name))
        request.headers[name] = values

    def set_body(self, request: Request, body: bytes) -> None:
        """Give the request another body."""
        self._own_body = request.body
        upstream.set_body(request, body)

    def take_off(self, request: Request) -> None:
        """Make the request what it was."""
        for name, values in self._own_headers.items():
            if values:
                request.headers[name] = values
            else:
                request.headers.pop(name, None)
        if self._own_body is not None:
            upstream.set_body(request, self._own_body)
