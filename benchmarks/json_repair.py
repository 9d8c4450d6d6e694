"""Measure JMESPath suggestions: rename, nest and move keys in the JSON that real pages embed, and look for the values.

The folder holds a folder of pages for each site, at any depth. Pages are only parsed, and nothing is fetched.
"""

import argparse
import copy
import json
import random
from collections import Counter
from pathlib import Path

import jmespath

from scrapy_bcache.model import embedded
from scrapy_bcache.monitoring import json_data

from .repair import CHANGED_SHARE, OUTCOMES, WORDS

MUTATIONS = ["rename", "rename all", "nest", "move up", "move parent", "removed"]
ALL = None  # the step into every member of a list


def documents(page):
    return [one for script in embedded.SCRIPT.findall(page) for one in embedded.split(script)[0]]


def leaves(value, steps=()):
    """Yield the steps to each text or number, with the object that holds it."""
    if isinstance(value, list):
        for member in value:
            yield from leaves(member, (*steps, ALL))
    elif isinstance(value, dict):
        for name, member in value.items():
            if type(member) in (str, int, float) and str(member).strip():
                yield (*steps, name), value
            yield from leaves(member, (*steps, name))


def fields(pages, rng, count):
    """Choose paths that a spider could read: each gives values on every page, and they differ between pages."""
    found = [{} for _ in pages]
    for columns, page in zip(found, pages, strict=True):
        for steps, holder in (leaf for document in page for leaf in leaves(document)):
            columns.setdefault(steps, []).append(holder[steps[-1]])
    usable = [s for s in found[0] if all(s in each for each in found) and len({str(each[s]) for each in found}) > 1]
    return [(steps, [each[steps] for each in found]) for steps in rng.sample(usable, min(count, len(usable)))]


def mutate(value, steps, mutation, names):
    """Change a document in place, as a new version of the site's code would."""
    if not steps or not isinstance(value, list if steps[0] is ALL else dict):
        return
    keys = [step for step in steps if step is not ALL]
    if steps[0] is ALL:
        for member in value:
            mutate(member, steps[1:], mutation, names)
    elif steps[0] not in value:
        return
    elif mutation == "move up" and len(steps) == 2 and isinstance(value[steps[0]], dict):
        if steps[1] in value[steps[0]]:
            value[names(steps[1])] = value[steps[0]].pop(steps[1])
    elif mutation == "move parent" and len(keys) <= 2:
        value.setdefault(names("parent"), {})[steps[0]] = value.pop(steps[0])
    elif steps[1:]:
        mutate(value[steps[0]], steps[1:], mutation, names)
    elif mutation == "rename all":
        value.update({names(name): value.pop(name) for name in list(value)})
    elif (taken := value.pop(steps[0])) is not None and mutation != "removed":
        value[names(steps[0])] = {names("inner"): taken} if mutation == "nest" else taken


def change_value(value, old):
    """Change every copy of a value, as a new price changes wherever it is given."""
    for steps, holder in list(leaves(value)):
        if holder[steps[-1]] == old:
            holder[steps[-1]] = old + ("2" if isinstance(old, str) else 2)


def flat(found):
    if isinstance(found, list):
        return [one for member in found for one in flat(member)]
    return [json.dumps(found)] if type(found) in (str, int, float) and str(found).strip() else []


def trial(pages, steps, values, mutation, rng):
    """Return the outcome and the suggestion, which is right if it gives the field's present values on every page."""
    words = {}

    def names(name):
        return words.setdefault(name, f"{rng.choice(WORDS)}_{rng.choice(WORDS)}_{chr(97 + len(words) % 26)}")

    # The item's field has a name that says nothing of its key.
    old = [json_data.columns_of(map(json.dumps, page)) for page in pages]
    votes = Counter()
    for columns, sample in list(zip(old, values, strict=True))[:3]:
        votes.update(json_data.sources_of("field", sample[:20], columns))
    sources, new, truths = json_data.likeliest(votes), copy.deepcopy(pages), []
    was = "@" + "".join("[*]" if step is ALL else f".{json.dumps(step)}" for step in steps)
    for page, sample in zip(new, values, strict=True):
        if rng.random() < CHANGED_SHARE:
            change_value(page, sample[0])
        truths.append(flat([jmespath.search(was, document) for document in page]))
        for document in page:
            mutate(document, steps, mutation, names)
    after = [json_data.columns_of(map(json.dumps, page)) for page in new]
    moves = list(filter(None, map(json_data.moves, [sources] * len(old), old, after)))
    path = json_data.suggest(moves).new_path if moves else None
    if path is None:
        return "none", None
    given = [flat([jmespath.search(path, document) for document in page]) for page in new]
    return "right" if list(map(sorted, given)) == list(map(sorted, truths)) else "wrong", path


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.json_repair", description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--fields", type=int, default=7, help="paths to break on each site (default: 7)")
    parser.add_argument("--seed", default="1")
    parser.add_argument("--verbose", action="store_true", help="print each trial that isn't right")
    options = parser.parse_args()
    counts, sites = {mutation: Counter() for mutation in MUTATIONS}, set()
    for site in sorted({page.parent for page in options.folder.rglob("*.html")}):
        pages = [documents(page.read_text("utf-8", "replace")) for page in sorted(site.glob("*.html"))]
        rng = random.Random(options.seed + site.name)
        for steps, values in fields(pages, rng, options.fields):
            outcome, path = trial(pages, steps, values, mutation := rng.choice(MUTATIONS), rng)
            counts[mutation][outcome] += 1
            sites.add(site)
            if options.verbose and outcome != ("none" if mutation == "removed" else "right"):
                print(f"{outcome:6}{site.name} ({len(pages)}), {mutation}: {steps} {str(values)[:60]} -> {path}")
    removed = counts.pop("removed")
    print(f"{f'{len(sites)} sites':20}{'trials':>8}" + "".join(f"{outcome:>8}" for outcome in OUTCOMES))
    for mutation, found in {**counts, "every change": sum(counts.values(), Counter()), "removed": removed}.items():
        shares = "".join(f"{found[outcome] / (found.total() or 1):>8.1%}" for outcome in OUTCOMES)
        print(f"{mutation:20}{found.total():>8}{shares}")


if __name__ == "__main__":
    main()
