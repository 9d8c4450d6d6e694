"""The versions of the parsers. Node ids only mean something in a tree that the same versions built."""

from functools import cache
from importlib.metadata import version

from lxml import etree


@cache
def current() -> str:
    """Return the versions of libxml2, parsel and Beautiful Soup, separated by spaces."""
    return " ".join([".".join(map(str, etree.LIBXML_VERSION)), version("parsel"), version("beautifulsoup4")])


def agree(first: str, second: str, with_soup: bool) -> bool:
    """Tell whether two sets of versions build the same trees. Beautiful Soup's matters only to those who use it."""
    return first == second or (not with_soup and first.split()[:2] == second.split()[:2])


def parse_alike(first: str, second: str) -> bool:
    """Tell whether both have one series of libxml2. Its series are known to read some pages differently."""
    return first.split(".")[:2] == second.split(".")[:2]
