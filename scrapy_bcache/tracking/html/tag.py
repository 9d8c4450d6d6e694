"""Beautiful Soup tags and strings whose searches and reads are tracked.

A tracked tag holds no node, only an id, so it works even where its element was trimmed away. Each of Beautiful Soup's
members is one of three kinds:

- A search or a step, such as `find` or `parent`, is a query. It keeps nothing of the page.
- A read, such as `text` or `tag["href"]`, keeps that much.
- Anything else, such as `decompose`, gets the real tag. The page then stays whole.
"""

import copy
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from typing import Any

import bs4

from .. import causes, ids
from ..document import Document
from ..page import Page
from ..trace import Transaction
from ..views import ABSENT, SOUP, SOUP_LAID_OUT, SOUP_MARKUP, SOUP_TEXT, lay_out
from . import soup_query
from .reader import Reader

# Generators that are walked one step at a time, so that a loop that breaks early records little.
WALKS = {
    "next_elements": "next_element",
    "next_siblings": "next_sibling",
    "parents": "parent",
    "previous_elements": "previous_element",
    "previous_siblings": "previous_sibling",
}
WRITERS = {"decode", "decode_contents", "encode", "encode_contents", "prettify", "renderContents"}
ALIASES = {
    "findChild": "find",
    "findChildren": "find_all",
    "next": "next_element",
    "previous": "previous_element",
    "has_key": "has_attr",
}
STRING_READS = {"get_text", "text", "strings", "stripped_strings", "output_ready"}
_set = object.__setattr__  # assigning an attribute would change the tag
TAG_MEMBERS = frozenset(dir(bs4.Tag(name="a")))


class TrackedElement:
    """What tags and strings share: searching and moving about."""

    __slots__ = ()

    _page: Page
    _id: str
    _query: str
    _t: Transaction | None

    def _place(self, page: Page, node_id: str, query: str, t: Transaction | None) -> None:
        _set(self, "_page", page)
        _set(self, "_id", node_id)
        _set(self, "_query", query)
        _set(self, "_t", t)

    def _read(self) -> Any:
        return self._page.read(self._id, SOUP_MARKUP, self._query, self._t)

    def _value(self, view: str = SOUP_MARKUP, suffix: str = "") -> Any:
        return self._page.value(self._id + suffix, view, self._query, self._t)

    def _real(self, cause: str) -> Any:
        return self._page.hand_over(cause, self._id, SOUP)

    def _ask(self, name: str, /, *args: Any, **kwargs: Any) -> tuple[Collection[str], Callable[[str], Any]]:
        """Return the results' ids, and the function that makes one an element, which reads it if it is text."""
        t = self._t
        if isinstance(kwargs.get("t"), Transaction | None):  # any other `t` filters on that attribute
            t = kwargs.pop("t", None) or t
        if "text" in kwargs and "string" not in kwargs:
            kwargs["string"] = kwargs.pop("text")
        page = self._page
        query = soup_query.signature(name, args, kwargs)
        if query is None:
            found = soup_query.call(self._real(causes.FUNCTION_FILTER), name, args, kwargs)
            nodes: Collection[str] = list(map(page.document.tree(SOUP).id_of, found))
        else:
            nodes = page.ask(self._id, query)
        return nodes, partial(_wrap, page, query or "", t)

    def _one(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        nodes, wrap = self._ask(name, *args, **kwargs)
        return next(map(wrap, nodes), None)

    def _many(self, name: str, /, *args: Any, **kwargs: Any) -> "bs4.ResultSet[Any]":
        nodes, wrap = self._ask(name, *args, **kwargs)
        return bs4.ResultSet(None, list(map(wrap, nodes)))

    def _each(self, name: str) -> Iterator[Any]:
        nodes, wrap = self._ask(name)
        return map(wrap, nodes)

    def _walk(self, step: str) -> Iterator[Any]:
        element = self
        while (element := element._one(step)) is not None:
            yield element

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in soup_query.FINDS_ONE:
            return partial(self._one, name)
        if name in soup_query.FINDS_MANY:
            return partial(self._many, name)
        if name in soup_query.STEPS:
            return self._one(name)
        if name in WALKS:
            return self._walk(WALKS[name])
        modern = _modern_name(name)
        if modern != name and name in TAG_MEMBERS and modern in TAG_MEMBERS:
            return getattr(self, modern)
        return self._other(name)

    def _other(self, name: str) -> Any:
        """Return any other member of the real element, such as `decompose`. That ends the tracking."""
        member = getattr(self._real(f"tag.{name}"), name)
        if not callable(member) or isinstance(member, bs4.element.PageElement):
            return member

        def with_real_arguments(*args: Any, **kwargs: Any) -> Any:
            real_kwargs = {key: _unwrap(value) for key, value in kwargs.items()}
            return member(*map(_unwrap, args), **real_kwargs)

        return with_real_arguments

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._real(causes.TAG_CHANGED), name, _unwrap(value))

    def materialize(self, t: Transaction | None = None) -> Any:
        """Return a real Beautiful Soup object. It is a copy, cut loose from the page."""
        return copy.copy(self._page.read(self._id, SOUP_MARKUP, self._query, t or self._t))

    def __copy__(self) -> Any:
        return self.materialize()

    def __deepcopy__(self, memo: Any) -> Any:
        return self.materialize()


class TrackedTag(TrackedElement, Reader):
    """A handle on a tag, with the methods of `bs4.Tag`."""

    __slots__ = ("__weakref__", "_id", "_page", "_query", "_t")

    def __init__(self, page: Page, node_id: str, query: str = "", t: Transaction | None = None) -> None:
        self._place(page, node_id, query, t)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        # bs4 code tells tags from strings with isinstance().
        return bs4.BeautifulSoup if self._id == ids.DOCUMENT else bs4.Tag

    def find(self, /, *args: Any, **kwargs: Any) -> Any:
        """Return the first match, or None. It takes Beautiful Soup's arguments, and `t=` for a transaction."""
        return self._one("find", *args, **kwargs)

    def find_all(self, /, *args: Any, **kwargs: Any) -> "bs4.ResultSet[Any]":
        """Return every match. It takes Beautiful Soup's arguments, and `t=` for a transaction."""
        return self._many("find_all", *args, **kwargs)

    __call__ = find_all

    @property
    def name(self) -> str:
        if not self._page.tracking:
            return str(self._real("tag.name").name)
        return ids.name_of(self._id) or bs4.BeautifulSoup.ROOT_TAG_NAME

    @property
    def contents(self) -> list[Any]:
        return list(self._each("contents"))

    def get_text(self, separator: str = "", strip: bool = False, *types: Any, **keywords: Any) -> str:
        if types or keywords:
            return str(self._read().get_text(separator, strip, *types, **keywords))
        return separator.join(self.stripped_strings if strip else self._value(SOUP_TEXT))

    @property
    def text(self) -> str:
        return "".join(self._page.value(self._id, SOUP_TEXT, self._query, self._t))

    @property
    def stripped_strings(self) -> Iterator[str]:
        return filter(None, map(str.strip, self._value(SOUP_TEXT)))

    @property
    def attrs(self) -> dict[str, Any]:
        attributes = self._value(suffix="/" + ids.ALL_ATTRIBUTES)
        return _Attributes(self, {name: _plain(value) for name, value in attributes.items()})

    def get(self, key: str, default: Any = None) -> Any:
        fits_in_an_id = isinstance(key, str) and "/" not in key and key != "*"
        if not fits_in_an_id:
            return self.attrs.get(key, default)
        value = self._value(suffix="/@" + key)
        return default if value is ABSENT else _plain(value)

    def has_attr(self, key: str) -> bool:
        return self.get(key) is not None

    def get_attribute_list(self, key: str, default: Any = None) -> list[Any]:
        value = self.get(key, default)
        if value is None:
            return []
        return value if isinstance(value, list) else [value]

    def __getitem__(self, key: str) -> Any:
        value = self.get(key)
        if value is None:
            raise KeyError(key)
        return value

    def __setitem__(self, key: str, value: Any) -> None:
        self._real(causes.TAG_CHANGED)[key] = value

    def __delitem__(self, key: str) -> None:
        del self._real(causes.TAG_CHANGED)[key]

    def _other(self, name: str) -> Any:
        """Return a member that only tags have. Those that need no real tag keep the tracking going."""
        if name == "children":
            return self._each("contents")
        if name in ("descendants", "strings"):
            return self._each(name)
        if name in WRITERS:
            return getattr(self._read(), name)
        if name in TAG_MEMBERS:
            return super()._other(name)
        return self.find(name)  # as in `soup.h1`

    def __iter__(self) -> Iterator[Any]:
        return self._each("contents")

    def __len__(self) -> int:
        children, _wrap_child = self._ask("contents")
        return len(children)

    def __contains__(self, other: Any) -> bool:
        return other in self.contents

    def __bool__(self) -> bool:
        return True

    def __eq__(self, other: object) -> bool:
        if isinstance(other, TrackedTag):
            is_same_node = self._page is other._page and self._id == other._id
            return is_same_node or bool(self._read() == other._read())
        return isinstance(other, bs4.Tag) and bool(self._read() == other)

    def __hash__(self) -> int:
        return hash(str(self))

    def __repr__(self) -> str:
        return str(self._value())

    def plain_text(self) -> str:
        if self._id == ids.DOCUMENT:
            # Reading the document itself would keep the page whole, with its <head>.
            texts = [tag.plain_text() for tag in self.select("html > :not(head)")]
            return "\n".join(filter(None, texts))
        return lay_out(self._value(SOUP_LAID_OUT))

    def _hrefs(self) -> tuple[Document, Iterable[str]]:
        hrefs = [tag.get("href") for tag in self._own_and_found(["a", "area"], "href")]
        return self._page.document, hrefs

    def _abbreviations(self) -> Iterable[tuple[str, str]]:
        return [(tag.text, tag["title"]) for tag in self._own_and_found(["abbr", "acronym"], "title")]

    def _own_and_found(self, names: list[str], attribute: str) -> list["TrackedTag"]:
        own = [self] if self.name in names and self.has_attr(attribute) else []
        return [*own, *self.find_all(names, {attribute: True})]


class TrackedString(TrackedElement, str):
    """A text or comment that has been read, with the methods of `bs4.NavigableString`."""

    _kind: type
    name = None

    @classmethod
    def at(cls, page: Page, node_id: str, query: str, t: Transaction | None) -> "TrackedString":
        """Read the string with this id, and return it as one that knows its place in the page."""
        kind, text = page.value(node_id, SOUP_MARKUP, query, t)
        self = str.__new__(cls, text)
        self._place(page, node_id, query, t)
        _set(self, "_kind", getattr(bs4.element, kind, bs4.element.NavigableString))
        return self

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self._kind

    @property
    def string(self) -> "TrackedString":
        return self

    def __getattr__(self, name: str) -> Any:
        if not hasattr(self._kind(""), name):
            raise AttributeError(f"'{self._kind.__name__}' object has no attribute '{name}'")
        return super().__getattr__(name)

    def _other(self, name: str) -> Any:
        """Return any other member. The string has been read already, so a copy can answer for its text."""
        if name in STRING_READS:
            return getattr(self.materialize(), name)
        return super()._other(name)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return str, (str(self),)


class _Attributes(dict[str, Any]):
    """A copy of a tag's attributes that passes changes on to the tag."""

    def __init__(self, tag: TrackedTag, attributes: dict[str, Any]) -> None:
        super().__init__(attributes)
        self._tag = tag

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return dict, (dict(self),)


def _passing_on(name: str) -> Callable[..., Any]:
    """Return the method of `_Attributes` that does to the real tag what `dict`'s of this name does to the copy."""

    def change(self: _Attributes, *args: Any, **kwargs: Any) -> Any:
        getattr(self._tag._real(causes.TAG_CHANGED).attrs, name)(*args, **kwargs)
        return getattr(dict, name)(self, *args, **kwargs)

    return change


for _name in ("__delitem__", "__ior__", "__setitem__", "clear", "pop", "popitem", "setdefault", "update"):
    setattr(_Attributes, _name, _passing_on(_name))


def _modern_name(name: str) -> str:
    """Return the present name of a member from Beautiful Soup 3: `findAll` is `find_all`."""
    if name in ALIASES:
        return ALIASES[name]
    return re.sub("[A-Z]", lambda capital: "_" + capital[0].lower(), name)


def _wrap(page: Page, query: str, t: Transaction | None, node_id: str) -> Any:
    is_text_or_comment = "/#" in node_id
    if is_text_or_comment:
        return TrackedString.at(page, node_id, query, t)
    return TrackedTag(page, node_id, query, t)


def _unwrap(value: Any) -> Any:
    """Return what Beautiful Soup is to get for an argument. Its tree must hold nothing that is tracked."""
    if isinstance(value, TrackedElement):
        return value._real(causes.TAG_CHANGED)
    if isinstance(value, _Attributes):  # as in `one.attrs = other.attrs`
        return value._tag._real(causes.TAG_CHANGED).attrs
    if isinstance(value, list | tuple | Iterator):  # as in `one.extend(other.children)`
        return [_unwrap(member) for member in value]
    return value


def _plain(value: Any) -> Any:
    """Return an attribute's value as the spider's own, since a trace's list of classes mustn't be changed."""
    return list(value) if isinstance(value, list) else str(value)
