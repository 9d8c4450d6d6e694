"""Measure selector suggestions: redesign real pages at random, and see whether the suggestion finds the same nodes.

The folder holds a folder of pages for each site, at any depth. Pages are only parsed, and nothing is fetched.
"""

import argparse
import random
import re
import string
import time
from collections import Counter, defaultdict
from pathlib import Path

from lxml import etree
from parsel import Selector

from scrapy_bcache.monitoring.changes.diff import Readings
from scrapy_bcache.monitoring.repair.lost import lost_values
from scrapy_bcache.monitoring.repair.voting import suggestion_for
from scrapy_bcache.tracking import ids
from scrapy_bcache.tracking.document import Document
from scrapy_bcache.tracking.html import xpath
from scrapy_bcache.tracking.html.selector import TrackedSelector
from scrapy_bcache.tracking.page import Page

ENDINGS = {"a": "::attr(href)", "img": "::attr(src)"}
OTHER_TAGS = {"span": "b", "div": "section", "p": "div", "h1": "h2", "h2": "h3", "h3": "h4", "strong": "em"}
WORDS = ["amount", "box", "card", "detail", "entry", "field", "group", "info", "line", "main", "panel", "piece"]
WORDS += ["slot", "tile", "unit", "value", "view"]
MUTATIONS = ["rename classes", "generated classes", "wrap", "change tags", "reorder", "all at once", "field removed"]
CHANGED_SHARE = 0.15
OUTCOMES = ["right", "none", "wrong"]


def values(tree, query):
    return [" ".join(value.split()) for value in Selector(root=tree).css(query).getall() if value.strip()]


def fields(trees, rng, count):
    """Choose selectors that a spider could use: each gives values on every page, and they differ between pages."""
    names = set()
    for element in trees[0].iterfind("body//*"):
        parent = element.getparent()
        if isinstance(element.tag, str) and element.tag.isalnum() and element.tag not in ("script", "style"):
            ending = rng.choice(["::text", ENDINGS.get(element.tag, "::text")])
            names.update(f"{element.tag}.{name}{ending}" for name in classes(element)[:1])
            names.update(f"{parent.tag}.{name} > {element.tag}{ending}" for name in classes(parent)[:1])
    chosen, seen = [], set()
    for query in rng.sample(sorted(name for name in names if ":" not in name.partition("::")[0]), k=len(names))[:400]:
        found = tuple(tuple(values(tree, query)) for tree in trees)
        if all(0 < len(page) <= 60 for page in found) and len(set(found)) > 1 and found not in seen:
            seen.add(found)
            chosen.append(query)
        if len(chosen) == count:
            break
    return chosen


def classes(element):
    return [name for name in element.get("class", "").split() if re.fullmatch(r"[A-Za-z][\w-]*", name, re.ASCII)]


class Redesign:
    """The same edits for every page of a site, as a new template would make."""

    def __init__(self, mutation, query, rng):
        self.mutation, self.query, self.rng = mutation, query, rng
        self.elements, _, self.ending = query.partition("::")
        self.names = defaultdict(self.new_name)

    def new_name(self):
        if self.mutation == "generated classes":
            return "css-" + "".join(self.rng.choices(string.ascii_lowercase + string.digits, k=6))
        return "-".join(self.rng.sample(WORDS, 5))

    def does(self, mutation):
        return self.mutation in (mutation, "all at once")

    def apply(self, tree, changes_values):
        """Edit a page, and return the values that a right selector gives on it."""
        targets = [match.root for match in Selector(root=tree).css(self.elements)]
        if changes_values:
            self.change_value(tree, values(tree, self.query)[0])
        truth = values(tree, self.query)
        # The class in the query always goes, so that the query breaks.
        named = re.search(r"\.([\w-]+)", self.query)[1]
        renames_all = self.does("rename classes") or self.does("generated classes")
        for element in tree.iterfind(".//*[@class]"):
            names = element.get("class").split()
            element.set("class", " ".join(self.names[n] if renames_all or n == named else n for n in names))
        if self.does("reorder"):
            for parent in {target.getparent() for target in targets}:
                self.reorder(parent, targets)
        if self.does("change tags"):
            for element in list(tree.iter(*OTHER_TAGS)):
                element.tag = OTHER_TAGS[element.tag]
        for target in targets:
            if self.does("wrap"):
                wrap(target)
            if self.does("field removed") and self.mutation != "all at once":
                target.clear(keep_tail=True)
        return truth

    def change_value(self, tree, value):
        """Change every copy of a value, as a new price changes wherever it is shown."""
        for element in tree.iter("*"):
            for part in ("text", "tail"):
                if " ".join((getattr(element, part) or "").split()) == value:
                    setattr(element, part, value + "2")
            for name, text in element.items():
                if text.strip() == value and re.fullmatch(r"[\w-]+", name):
                    element.set(name, value + "2")

    def reorder(self, parent, targets):
        """Move the other children to the other side of the field, and put a new block before its parent."""
        others = [child for child in parent if child not in targets and not (child.tail or "").strip()]
        before = [child for child in others if any(after in targets for after in child.itersiblings())]
        for child in others:
            parent.append(child) if child in before else parent.insert(0, child)
        if parent.tag not in ("body", "html"):
            parent.addprevious(etree.fromstring(f"<{parent.tag}><span>New this week</span></{parent.tag}>"))


def wrap(element):
    if element.tag not in ("td", "th", "li", "dd", "dt", "option"):
        wrapper = etree.Element("span" if element.tag in ("a", "span", "b", "i", "em", "img") else "div")
        wrapper.tail, element.tail = element.tail, None
        element.addprevious(wrapper)
        wrapper.append(element)


def written(tree):
    return etree.tostring(tree, method="html", encoding="unicode")


def document(text):
    return Document("http://site.example/", text.encode(), "utf-8")


def old_values(text, query):
    """Read a page as a spider would, and return what the monitor keeps of that."""
    page = Page(document(text))
    TrackedSelector.on(page, ids.ROOT, "", xpath.NAMESPACES).css(query).getall()
    return lost_values(Readings(page.drain()[-1][1], page.document), ("css " + query,))


def trial(texts, query, lost, mutation, rng, hold_out):
    """Return the outcome and the suggestion, which is right if it gives the field's present values on every page."""
    redesign, new, truths = Redesign(mutation, query, rng), [], []
    for text in texts:
        tree = Selector(text=text).root
        truths.append(redesign.apply(tree, changes_values=rng.random() < CHANGED_SHARE))
        new.append(written(tree))
    shown = len(texts) - hold_out
    pages = [(old, document(text)) for old, text in zip(lost[:shown], new, strict=False) if old]
    found = suggestion_for(("css " + query,), pages)
    if found is None:
        return "none", None
    given = [values(Selector(text=text).root, found.selector) for text in new]
    return "right" if list(map(sorted, given)) == list(map(sorted, truths)) else "wrong", found.selector


def sites(folder):
    for site in sorted({page.parent for page in folder.rglob("*.html")}):
        # lxml percent-encodes links as it writes them, so the old pages must go through it as the new ones do.
        texts = (page.read_text("utf-8", "replace") for page in sorted(site.glob("*.html")))
        yield site.name, [written(Selector(text=text).root) for text in texts]


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.repair", description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--fields", type=int, default=7, help="selectors to break on each site (default: 7)")
    parser.add_argument("--seed", default="1")
    parser.add_argument("--every", type=int, default=1, help="take only every nth site")
    parser.add_argument("--hold-out", action="store_true", help="hide each site's last page from the suggester")
    parser.add_argument("--verbose", action="store_true", help="print each trial that isn't right")
    options = parser.parse_args()
    counts = {mutation: Counter() for mutation in MUTATIONS}
    for name, texts in list(sites(options.folder))[:: options.every]:
        if len(texts) < 2 + options.hold_out:
            continue
        rng = random.Random(options.seed + name)
        queries = fields([Selector(text=text).root for text in texts], rng, options.fields)
        for query, mutation in zip(queries, rng.sample(MUTATIONS * options.fields, len(queries)), strict=True):
            lost = [old_values(text, query) for text in texts]
            outcome, selector = trial(texts, query, lost, mutation, rng, options.hold_out)
            counts[mutation][outcome] += 1
            if options.verbose and outcome != ("none" if mutation == "field removed" else "right"):
                print(f"{outcome:6}{name} ({len(texts)}), {mutation}: {query} -> {selector}", flush=True)
    removed = counts.pop("field removed")
    rows = {**counts, "every redesign": sum(counts.values(), Counter()), "field removed": removed}
    print(f"{'':20}{'trials':>8}" + "".join(f"{outcome:>8}" for outcome in OUTCOMES))
    for mutation, found in rows.items():
        shares = "".join(f"{found[outcome] / (found.total() or 1):>8.1%}" for outcome in OUTCOMES)
        print(f"{mutation:20}{found.total():>8}{shares}")
    print(f"{time.process_time():.0f} s of CPU")


if __name__ == "__main__":
    main()
