"""Random trees of requests, one at a time, on a site where every page shows all that its session has done."""

import os
import random

import pytest

from tests.sessions.support import InTurn, heading

SEEDS = int(os.environ.get("BCACHE_TEST_SEEDS", 5))


def random_tree(rng, depth, pages):
    """Each page is asked for once, so that the dupe filter has no say."""
    tree = {}
    for _ in range(rng.randint(1, 3) if depth else 0):
        is_step = rng.random() < 0.3
        request = f"/set?{next(pages)} {rng.choice('ab')}={rng.choice('12')}" if is_step else f"/page?{next(pages)}"
        tree[request] = random_tree(rng, depth - 1, pages) if rng.random() < 0.6 else {}
    return tree


def edited(tree, rng):
    """The tree with a few requests dropped, or with other values in its steps."""
    kept = (request for request in tree if rng.random() < 0.9)
    return {
        request[:-1] + rng.choice("12") if " " in request else request: edited(tree[request], rng) for request in kept
    }


@pytest.mark.parametrize("seed", range(SEEDS))
def test_each_crawl_is_as_with_no_cache(site, visitors, grow, seed):
    rng = random.Random(seed)
    visitors["/"] = visitors["/page"] = lambda state, given: heading("state", *sorted(state.items()))
    visitors["/set"] = lambda state, given: state.update(given) or heading("set", *sorted(state.items()))
    first = random_tree(rng, 3, iter(range(100)))
    options = {"CONCURRENT_REQUESTS": 1, "SCHEDULER": InTurn}
    trees = [{"/": tree} for tree in (edited(first, rng), first, edited(first, rng))]
    expected = [grow(tree, cache=False, **options).items for tree in trees]
    for tree, items in [*zip(trees, expected, strict=True)] * 2:
        visitors.sessions.clear()
        assert grow(tree, **options).items == items
        assert (grow(tree, **options).items, site.take()) == (items, [])
