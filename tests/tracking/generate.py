"""Seeded messy pages, and random query programs that run on tracked pages and on the real libraries alike."""

import re

import bs4
import parsel

TAGS = [
    *["div", "p", "a", "span", "li", "td"] * 4,
    *[
        "ul",
        "table",
        "tr",
        "b",
        "h1",
        "pre",
        "select",
        "option",
        "form",
        "template",
        "o:p",
        "svg",
        "noscript",
    ],
    *["br", "img", "input", "hr", "wbr", "meta", "script", "style", "textarea", "title", "iframe"],
]
STRAYS = [
    "</p>",
    "</div>",
    "</body>",
    "</html>",
    "<body id=late>",
    "<!-- c -->",
    "<!---->",
    "<?pi x?>",
    "<![CDATA[x]]>",
]
TEXTS = [
    "one",
    "two 2",
    " ",
    "\n  ",
    "a &amp; b",
    "&lt;i&gt;",
    "é☃",
    "x\r\ny",
    "&#13;",
    "1 < 2",
    "&nbsp;",
    "\t",
    '"q"',
    "\x01",
]
ATTRIBUTES = [
    *["class=a", "class='a b'", "class=b", "class=c", "id=x", "id=y", "href='/one'"] * 2,
    *[
        "href=' /a b/é'",
        "href=''",
        "src='?a=1&amp;b=2&c'",
        "checked",
        "checked=checked",
        "checked=''",
        "alt",
        "alt=''",
    ],
    *["title='say \"hi\"'", "data-x='a\r\nb'", "rel='no follow'", "lang=fr", "@click=go", "name='n m'"],
]
NAMES = ["div", "p", "a", "span", "li", "td", "tr", "b", "input", "script", "pre", "table", "nope"]


def page(rng):
    def nodes(depth):
        return "".join(node(depth) for _ in range(rng.randint(1, 4)))

    def node(depth):
        roll = rng.random()
        if roll < 0.04:
            return rng.choice(STRAYS)
        if roll < 0.35 or depth > 4:
            return rng.choice(TEXTS)
        tag = rng.choice(TAGS)
        attributes = "".join(" " + attribute for attribute in rng.sample(ATTRIBUTES, rng.randint(0, 2)))
        return f"<{tag}{attributes}>{nodes(depth + 1)}" + f"</{tag}>" * (rng.random() < 0.93)

    start = rng.choice(["", "<!DOCTYPE html>\n<!-- top -->", "<html lang=en><head> <title>T</title></head><body>"])
    return f"{start}<p>first</p>{nodes(0)}<div id=main>{nodes(0)}</div>{nodes(0)}"


def _compound(rng):
    name = rng.choice([*NAMES, "*", "*"])
    extra = rng.choice(["", "", "", "", ".a", ".b", ".c", "#x", "#main", "[href]", ":first-child", ":nth-child(2)"])
    return (
        name
        + extra
        + rng.choice([""] * 9 + [":last-of-type", ":not(.a)", ":empty", ":lang(fr)"]).replace(
            ":last-of-type" if name == "*" else "\0", ""
        )
    )


def _css(rng):
    selector = _compound(rng)
    while rng.random() < 0.3:
        selector += rng.choice([" ", " ", " > ", " + ", " ~ ", ", "]) + _compound(rng)
    return selector


def _xpath(rng):
    name = rng.choice([*NAMES, "*", "*", "*", "node()", "text()", "comment()"])
    axis = rng.choice(
        [
            "//",
            ".//",
            ".//",
            "",
            "../",
            "following-sibling::",
            "preceding::",
            "ancestor::",
            "*/following-sibling::",
        ]
    )
    test = rng.choice(
        [
            "",
            "",
            "",
            "[1]",
            "[last()]",
            "[@class]",
            "[contains(., 'one')]",
            "[@id=$v]",
            "[../@id]",
            "[. or/html/head]",
        ]
    )
    path = axis + name + test + rng.choice(["", "", "/text()", "/@href", "/@*", "/.."])
    return rng.choice(["{}"] * 6 + ["count({})", "normalize-space({})", "boolean({})", "({})[2]", "{} | .//b"]).format(
        path
    )


def _parsel_step(rng):
    if rng.random() < 0.55:
        query = _css(rng) + rng.choice(["", "", "", "::text", " ::text", "::attr(href)", "::attr(checked)"])
        return lambda node: node.css(query)
    query = _xpath(rng)
    variables = {"v": "x"} if "$v" in query else {}
    return lambda node: node.xpath(query, **variables)


def _soup_step(rng):
    name = rng.choice([*NAMES, True, True, ["a", "b"], re.compile("^t")])
    filters = rng.choice(
        [
            {},
            {},
            {},
            {"class_": "a"},
            {"id": "main"},
            {"href": True},
            {"string": "one"},
            {"attrs": {"class": "c"}},
        ]
    )
    query = _css(rng)
    method = rng.choice(["find_next_siblings", "find_parents", "find_all_previous"])
    step = rng.choice(["parent", "next_sibling", "previous_sibling", "next_element", "string"])
    return rng.choice(
        [
            *[lambda node: node.find_all(name, **filters)] * 4,
            *[lambda node: node.select(query)] * 3,
            lambda node: [node.find(name, **filters)],
            lambda node: node.find_all(name, recursive=False, limit=2),
            lambda node: node.find_all(string=re.compile("o")),
            lambda node: getattr(node, method)(name, limit=3),
            lambda node: [getattr(node, step)],
            lambda node: list(node.children),
        ]
    )


PARSEL_READS = [
    lambda node: node.get(),
    lambda node: node.get(),
    lambda node: node.attrib,
    lambda node: node.re(r"\w+"),
    bool,
    lambda node: None,
]
SOUP_READS = [
    str,
    lambda node: node.text,
    lambda node: node.get_text("|", strip=True),
    lambda node: node.get("href"),
    lambda node: (node.get("class"), node.has_attr("checked"), node.get("checked")),
    lambda node: dict(node.attrs),
    lambda node: (node.name, len(node), isinstance(node, bs4.Tag), isinstance(node, bs4.Comment)),
    lambda node: [(str(text), isinstance(text, bs4.element.Script)) for text in node.strings],
    lambda node: None,
]


class Program:
    """Some steps, each applied to a few results of the one before, and then a read."""

    def __init__(self, rng, base=None):
        self.is_soup = base.is_soup if base else rng.random() < 0.5
        make = _soup_step if self.is_soup else _parsel_step
        fresh = [(make(rng), rng.choice([slice(1), slice(3), slice(-1, None)])) for _ in range(rng.randint(1, 2))]
        self.steps = base.steps + fresh[:1] if base else fresh
        self.read = rng.choice(SOUP_READS if self.is_soup else PARSEL_READS)

    def run(self, selector, soup):
        log, nodes = [], [soup if self.is_soup else selector]
        try:
            for step, some in self.steps:
                results = [[found for found in step(node) if found is not None] for node in nodes]
                log.append([len(found) for found in results])
                nodes = [node for found in results for node in found[some]]
            log += [self.read(node) for node in nodes]
        except (AttributeError, TypeError, ValueError) as error:
            log.append(type(error))
        return log


def real_parsers(html):
    return parsel.Selector(text=html, type="html"), bs4.BeautifulSoup(html, "lxml")
