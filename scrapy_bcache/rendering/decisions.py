"""The decisions of `BCACHE_RENDER = "auto"`, as values. Nothing here fetches, parses or stores a page."""

import hashlib
import json
from dataclasses import dataclass, replace
from enum import Enum
from functools import cached_property
from typing import Any, NamedTuple

# The steps that lead from the top of a page to some of its nodes. The `reads` module makes and follows them.
QueryChain = tuple[str, ...]
SOME = "some"
EACH = "each"


class Fact(NamedTuple):
    """That the last step of a chain finds something on a page, such as a price in each of its rows.

    A *check* is the facts that held on every rendered sample. A plain page that lacks one has probably lost it to a
    script.
    """

    chain: QueryChain
    extent: str  # in SOME or in EACH of the nodes that the steps before it have found


SAMPLES = 5
MAX_DIFFERING = 2
MAX_QUERIES = 500


class RenderMode(str, Enum):
    """How the next page is fetched."""

    BOTH = "both"  # as there have been too few samples to decide
    PLAIN = "plain"
    BROWSER = "browser"


@dataclass(frozen=True)
class Sample:
    """A page that was fetched both ways."""

    rendered: frozenset[Fact]  # what holds on the rendered page
    plain: frozenset[Fact]  # and on the plain one
    difference: str | None = None  # the first selector that gave something else on the plain page

    def slips_past(self, check: frozenset[Fact]) -> bool:
        """Return whether the plain page would have passed this check, and then given a wrong answer."""
        return self.difference is not None and check <= self.plain


@dataclass(frozen=True)
class RenderDecision:
    """What is known about one callback on one site. Each event returns the next decision."""

    code: str  # a digest of the strings in the callback's code, among which are its selectors
    mode: RenderMode = RenderMode.BOTH
    reason: str = ""  # why the mode is the browser
    check: frozenset[Fact] | None = None  # what a plain page must have; None while no plain page is trusted
    queries: frozenset[str] = frozenset()  # those that have been compared
    samples: tuple[Sample, ...] = ()  # those that wait for a decision

    def after_sample(self, sample: Sample) -> "RenderDecision":
        """Take in a page that was fetched both ways.

        A difference is harmless if the check would have sent that page to the browser anyway. That is how a few
        pages of a site can need their script without costing all the others a browser.
        """
        if self.check is not None and sample.slips_past(self.check):
            return self.after_difference(sample.difference)
        if self.mode is not RenderMode.BOTH:
            return self
        samples = (*self.samples, sample)
        check = frozenset.intersection(*(each.rendered for each in samples))
        if slipped := next((each for each in samples if each.slips_past(check)), None):
            return self.after_difference(slipped.difference)
        differing = [each for each in samples if each.difference is not None]
        if len(differing) > MAX_DIFFERING:
            # The plain pages that passed an earlier check were right, so that check stays for their hits.
            return replace(self, mode=RenderMode.BROWSER, reason=f"{sample.difference} needs it", samples=())
        if len(samples) < SAMPLES:
            return replace(self, samples=samples)
        return replace(self, mode=RenderMode.PLAIN, check=check, samples=())

    def after_queries(self, queries: frozenset[str]) -> "RenderDecision":
        """Count these queries as compared."""
        if self.mode is RenderMode.BROWSER or queries <= self.queries:
            return self
        if len(self.queries | queries) > MAX_QUERIES:
            return self.needing_browser("its selectors differ from page to page")
        return replace(self, queries=self.queries | queries)

    def after_difference(self, selector: str | None) -> "RenderDecision":
        """Take in a difference that no check would have caught."""
        return self.needing_browser(f"{selector} gives something else without it")

    def needing_browser(self, reason: str) -> "RenderDecision":
        """Trust no plain page any more, stored or new."""
        return RenderDecision(self.code, RenderMode.BROWSER, reason)

    def outdated(self) -> "RenderDecision":
        """Take new samples, since the site's pages no longer look like the old ones."""
        return replace(self, mode=RenderMode.BOTH) if self.mode is RenderMode.PLAIN else self

    def anew(self, code: str) -> "RenderDecision":
        """Start again, since the callback's selectors have changed."""
        return RenderDecision(code, queries=self.queries)

    @cached_property
    def stamp(self) -> str:
        """A digest of the check. A stored page that bears it has passed, and needn't be checked again."""
        return digest(sorted(self.check or ()))

    def to_json(self) -> dict[str, Any]:
        """Return the decision as JSON data, which `from_json` reads."""
        return {
            "code": self.code,
            "way": self.mode.value,
            "reason": self.reason,
            "check": None if self.check is None else sorted(self.check),
            "queries": sorted(self.queries),
            "samples": [[sorted(each.rendered), sorted(each.plain), each.difference] for each in self.samples],
        }

    @classmethod
    def from_json(cls, data: dict[str, Any] | None, code: str) -> "RenderDecision":
        """Return the decision for a callback whose code is now `code`, given what was stored for it."""
        if data is None:
            return cls(code)
        check = None if data["check"] is None else _facts(data["check"])
        samples = [
            Sample(_facts(rendered), _facts(plain), difference) for rendered, plain, difference in data["samples"]
        ]
        decision = cls(
            code=data["code"],
            mode=RenderMode(data["way"]),
            reason=data["reason"],
            check=check,
            queries=frozenset(data["queries"]),
            samples=tuple(samples),
        )
        return decision if decision.code == code else decision.anew(code)


def digest(value: Any) -> str:
    """Return a short hash of JSON data."""
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]


def _facts(data: list[Any]) -> frozenset[Fact]:
    return frozenset(Fact(tuple(chain), extent) for chain, extent in data)
