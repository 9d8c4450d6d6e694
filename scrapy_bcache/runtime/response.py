"""The response that spiders get for HTML."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from html import escape
from ipaddress import ip_address
from typing import TYPE_CHECKING, Any, cast
from weakref import ref

from scrapy import Request
from scrapy.http import HtmlResponse, Response
from scrapy.selector import Selector, SelectorList
from w3lib.html import strip_html5_whitespace

from .. import upstream
from ..model.head import HTML, Head
from ..model.http import KINDS, headers_of, with_pairs
from ..model.urls import join
from ..store.entry import Entry
from ..tracking import ids
from ..tracking.document import Document
from ..tracking.html import xpath
from ..tracking.html.reader import Reader
from ..tracking.html.selector import TrackedSelector
from ..tracking.page import Page
from ..tracking.views import LAID_OUT, lay_out

if TYPE_CHECKING:
    from bs4 import ResultSet

    from ..tracking.html.tag import TrackedTag

STATUS_META = "bcache_status"

_address = lru_cache(maxsize=256)(ip_address)


class _RootSelector(TrackedSelector):
    """A response's own selector. It knows that response, as Scrapy's does, but doesn't keep it alive."""

    __slots__ = ("_owner",)

    _owner: "ref[BCacheResponse]"

    @classmethod
    def of(cls, response: "BCacheResponse") -> "_RootSelector":
        """Make the selector of a response."""
        self = cast(_RootSelector, cls.on(response.page, ids.ROOT, "", xpath.NAMESPACES))
        self._owner = ref(response)
        return self

    @property
    def response(self) -> Any:  # type: ignore[override]
        return self._owner()


class BCacheResponse(HtmlResponse, Reader):
    """An HtmlResponse that records what is read from it, and that also has Beautiful Soup's searches.

    Spiders get one for every HTML page. If the page isn't cached, or the response is a copy, nothing is recorded and
    all that it inherits works as in Scrapy.
    """

    __slots__ = ("_page", "_root_selector", "_untracked_page")

    def __init__(self, *args: Any, page: Page | None = None, **kwargs: Any) -> None:
        self._page = page
        self._untracked_page: Page | None = None
        self._root_selector: TrackedSelector | None = None
        super().__init__(*args, **kwargs)
        if page is not None:
            # Only those who measure the body are given this, so a page that nobody reads whole stays compressed.
            upstream.set_body(self, page.document.content)

    @property
    def page(self) -> Page:
        """The page that answers its queries, and keeps their trace."""
        if self._page is None and self._untracked_page is None:
            self._untracked_page = Page(Document(self.url, self.body, self.encoding))
            self._untracked_page.hand_over("not cached")
        return cast(Page, self._page or self._untracked_page)

    @property
    def is_tracked(self) -> bool:
        """Whether what is read from it is recorded."""
        return self._page is not None and self._page.tracking

    @property
    def body(self) -> bytes:
        if self._page is None:
            return super().body
        caller = upstream.caller()
        if caller[0] in upstream.BODY_MEASURERS or caller in upstream.BODY_MEASURERS:
            return super().body
        if caller in upstream.STEERING_READERS:
            return self._page.document.steering
        self._page.use_whole("response.body")
        return self._page.document.body  # which is no longer the trimmed one, if there has been a refetch

    @property
    def text(self) -> str:
        if self._page is None:
            return super().text
        if upstream.caller() in upstream.PRELUDE_READERS:
            return self._page.document.prelude
        self._page.use_whole("response.text")
        return self._page.document.text

    def replace(self, *args: Any, **kwargs: Any) -> Any:
        """Return a changed copy. It takes the body with it, so the whole page counts as read."""
        if self._page is not None:
            self._page.use_whole("response.replace()")
        return super().replace(*args, **kwargs)

    @property
    def selector(self) -> Selector:
        if self._page is None:
            return super().selector
        if self._root_selector is None:
            self._root_selector = _RootSelector.of(self)
        return self._root_selector

    @property
    def soup(self) -> "TrackedTag":
        """The page as a tracked `BeautifulSoup` object."""
        from ..tracking.html.tag import TrackedTag  # CSS spiders don't pay for importing bs4

        return TrackedTag(self.page, ids.DOCUMENT)

    def find(self, /, *args: Any, **kwargs: Any) -> Any:
        """Return the first match, as Beautiful Soup's `find` does."""
        return self.soup.find(*args, **kwargs)

    def find_all(self, /, *args: Any, **kwargs: Any) -> "ResultSet[Any]":
        """Return every match, as Beautiful Soup's `find_all` does."""
        return self.soup.find_all(*args, **kwargs)

    def select(self, /, *args: Any, **kwargs: Any) -> Any:
        """Return every match of a CSS selector, as Beautiful Soup's `select` does."""
        return self.soup.select(*args, **kwargs)

    def select_one(self, /, *args: Any, **kwargs: Any) -> Any:
        """Return the first match of a CSS selector, as Beautiful Soup's `select_one` does."""
        return self.soup.select_one(*args, **kwargs)

    def urljoin(self, url: str) -> str:
        """Return a link as a whole URL, as Scrapy does."""
        return join(upstream.base_url_of(self), url)

    def follow(self, url: Any, *args: Any, **kwargs: Any) -> Request:
        """Return a request for a link. Of a selector, only what makes the URL counts as read."""
        return super().follow(_as_link(url), *args, **kwargs)

    def follow_all(self, urls: Any = None, *args: Any, **kwargs: Any) -> Iterable[Request]:
        """Like `follow`, for several links."""
        given = [name for name in ("css", "xpath") if kwargs.get(name) is not None]
        if urls is None and len(given) == 1:
            urls = getattr(self, given[0])(kwargs.pop(given[0]))
        if isinstance(urls, SelectorList):
            urls = _as_links(urls)
        return super().follow_all(urls, *args, **kwargs)

    @property
    def bcache_status(self) -> str | None:
        """`new`, `changed`, `unchanged` or `gone` if the server was asked, and None for a plain hit."""
        return self.request.meta.get(STATUS_META) if self.request else None

    def plain_text(self) -> str:
        return lay_out("".join(self._visible_parts()))

    def _visible_parts(self) -> Iterator[str]:
        # What follows </body> or </html> is shown by browsers too.
        top = self._root_selector or _RootSelector.of(self)
        for part in top.xpath("/html/*[not(self::head)] | /html/text()[normalize-space()]"):
            assert isinstance(part, TrackedSelector)
            source = part.read(LAID_OUT).get()
            yield escape(source) if ids.is_value(part.node_id) else source

    def _hrefs(self) -> tuple[Document, Iterable[str]]:
        return self.page.document, self.xpath("//a/@href | //area/@href").getall()

    def _abbreviations(self) -> Iterable[tuple[str, str]]:
        found = self.xpath("//abbr[@title] | //acronym[@title]")
        return [("".join(tag.xpath(".//text()").getall()), tag.xpath("@title").get("")) for tag in found]


class CompressedResponse(Response):
    """A download on its way up to the middleware that will decompress it.

    Pages are tracked and stored decompressed, but the middlewares in between must see what the server sent. So this
    waits for the decompressed copy to be made of it, and then lets `decompressed` say what goes on instead.
    """

    decompressed: Callable[[Response], Response] | None = None

    @classmethod
    def of(cls, response: Response, decompressed: Callable[[Response], Response]) -> "CompressedResponse":
        """Return a copy of a response that will call `decompressed`."""
        self = response.replace(cls=cls)
        self.decompressed = decompressed
        return self

    def replace(self, *args: Any, **kwargs: Any) -> Any:
        copy = super().replace(*args, **kwargs)
        if self.decompressed and upstream.caller()[0] == upstream.DECOMPRESSOR:
            # That middleware drops the header only afterwards, from the copy, if it has undone every coding.
            if not copy.headers.getlist("Content-Encoding"):
                del copy.headers["Content-Encoding"]
                copy = self.decompressed(copy)
                copy.headers["Content-Encoding"] = []
        elif isinstance(copy, CompressedResponse) and copy.body is self.body:
            copy.decompressed = self.decompressed
        return copy


def replay(request: Request, entry: Entry, page: Page | None, hidden: Sequence[str] = ()) -> Response:
    """Make the response for a stored entry. `hidden` are the request's parameters whose values weren't stored."""
    head = with_pairs(entry.head, hidden, hide=False) if hidden else entry.head
    return response_from(request, head, entry.body if page is None else b"", page)


def response_from(request: Request, head: Head, body: bytes, page: Page | None = None) -> Response:
    """Make a response of its head and its body. If there is a page, that has the body."""
    extras: dict[str, Any] = {"encoding": head.encoding} if head.encoding else {}
    if page is not None:
        extras["page"] = page
    return (BCacheResponse if head.kind == HTML else KINDS[head.kind])(
        head.final_url or request.url,
        status=head.status,
        headers=headers_of(head.headers),
        body=body if page is None else b"",
        flags=[*head.flags, "cached"],
        request=request,
        protocol=head.protocol,
        ip_address=_address(head.ip_address) if head.ip_address else None,
        **extras,
    )


def with_searches(response: Response, page: Page | None = None) -> Response:
    """Return an HTML response as a BCacheResponse. Others, and other handlers' own classes, stay as they are."""
    if type(response) is not HtmlResponse:
        return response
    return response.replace(cls=BCacheResponse, page=page)


def _as_links(selectors: SelectorList) -> SelectorList | list[str]:
    """Return what `follow_all` is to get. Nearly always that is the addresses, which spares making plain selectors."""
    hrefs = [one.href() if isinstance(one, TrackedSelector) else None for one in selectors]
    addresses = [strip_html5_whitespace(href) for href in hrefs if href is not None]
    return addresses if len(addresses) == len(selectors) else SelectorList(map(_as_link, selectors))


def _as_link(target: Any) -> Any:
    return target.as_link() if isinstance(target, TrackedSelector) else target
