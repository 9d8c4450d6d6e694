"""Node ids.

Inside the package an id is a path from the document, such as `/html:0/body:0/p:2/@class`. A step is a name
and its index among same-name siblings; text and comments are named `#text` and `#comment`. An id means something only
in a tree that the same versions of the parsers built.

Each node that was read makes a *record*, whose id users see. That is the node's id without the leading `/html:0/`.
"""

from collections.abc import Iterable
from functools import cache
from importlib.metadata import version
from typing import Any

from lxml import etree

DOCUMENT = ""
ROOT_STEP = "html:0"
ROOT = f"/{ROOT_STEP}"
TOPS = (DOCUMENT, ROOT)  # Beautiful Soup's queries start from the first, and parsel's from the second
TEXT = "#text"
COMMENT = "#comment"
ALL_ATTRIBUTES = "@*"

WHOLE_RECORD = "/"
EMPTY_RECORD = "-"
MORE_RECORDS = "*"  # stands in the `requests` view for the reads whose ids have yet to be derived
ABOVE_ROOT = ".."  # starts the record of a node beside <html>, such as a comment before it

END = ""  # in what `nest` gives, the key at which an id ends
MAX_DEPTH = 400  # steps in an id; nested ids are walked by recursion, so a page with a deeper read stays whole
_TOO_LONG_FOR_TOP = 20  # no id that needs the whole page is this long, which settles it quickly for nearly all


def parent_of(node: str) -> str:
    """Return an id without its last step."""
    return node[: node.rfind("/")]


def step_of(node: str) -> str:
    """Return an id's last step, such as `p:2`."""
    return node[node.rfind("/") + 1 :]


def name_of(node: str) -> str:
    """Return the name in an id's last step, such as `p`."""
    name, _, _index = step_of(node).rpartition(":")
    return name


def kind_of(node: str) -> str:
    """Return the last step without its index: a tag's name, `#text` or `@href`."""
    step = step_of(node)
    return step if step.startswith("@") else name_of(node)


def is_value(node: str) -> bool:
    """Return whether this is text or an attribute, which parsel hands out as a string."""
    return node.startswith(("@", TEXT), node.rfind("/") + 1)


def is_attribute(node: str) -> bool:
    """Return whether an id ends in a step such as `@href`, or `@*` for all the attributes."""
    return step_of(node).startswith("@")


def is_element(node: str) -> bool:
    """Return False for text, a comment or an attribute."""
    return not step_of(node).startswith(("@", "#"))


def element_of(node: str) -> str:
    """Return the element itself, or the one that holds this text, comment or attribute."""
    return node if is_element(node) else parent_of(node)


def needs_whole_page(node: str) -> bool:
    """Return whether reading this node counts as reading everything."""
    if len(node) >= _TOO_LONG_FOR_TOP:
        return False
    # lxml's tree, which trimming works on, has no doctype node and no text beside <html>.
    return node in TOPS or node.startswith(("/#text", "/#doctype"))


def common_parent(nodes: Iterable[str]) -> str:
    """Return the lowest element that is or contains each of these nodes."""
    common, *others = map(element_of, nodes)
    for node in others:
        while node != common and not node.startswith(common + "/"):
            common = parent_of(common)
    return common


def record_id(node: str) -> str:
    """Return the id that users see, which starts below <html>."""
    if node.startswith(ROOT + "/"):
        return node.removeprefix(ROOT + "/")
    return ABOVE_ROOT + node


def nest(nodes: Iterable[str]) -> dict[str, Any]:
    """Return ids as nested dicts of steps, with the key `END` wherever one ends.

    `/html:0/p:1` becomes `{"html:0": {"p:1": {END: 1}}}`.
    """
    top: dict[str, Any] = {}
    branches = {DOCUMENT: top}
    for node in nodes:
        # Grow a branch from its tip upwards, until it meets the tree: `{END: 1}`, then `{"p:1": {END: 1}}`, and so on.
        step = END
        below: Any = 1
        while node not in branches:
            below = {step: below}
            branches[node] = below
            node, _, step = node.rpartition("/")
        branches[node][step] = below
    return top


@cache
def parser_versions() -> str:
    """Return the versions of libxml2, parsel and Beautiful Soup, separated by spaces."""
    libxml2 = ".".join(map(str, etree.LIBXML_VERSION))
    return f"{libxml2} {version('parsel')} {version('beautifulsoup4')}"


def versions_agree(first: str, second: str, with_soup: bool) -> bool:
    """Return whether two sets of versions build the same trees. Beautiful Soup's matters only to those who use it."""
    if with_soup:
        return first == second
    return _without_soup(first) == _without_soup(second)


def _without_soup(versions: str) -> list[str]:
    return versions.split()[:2]


def parse_alike(first: str, second: str) -> bool:
    """Return whether both have one series of libxml2. Its series, such as 2.9 and 2.14, read some pages differently."""
    return _libxml2_series(first) == _libxml2_series(second)


def _libxml2_series(versions: str) -> list[str]:
    return versions.split(".")[:2]
