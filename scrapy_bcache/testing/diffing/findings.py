"""What `diff` has found. `--json` prints a `Diff` as it is, so the names here are those of the manual."""

from dataclasses import dataclass, field
from enum import Enum
from typing import Any


class Verdict(Enum):
    """The value is the exit code."""

    SAME = 0
    DIFFERENT = 1
    INCOMPLETE = 3  # Something hasn't been compared, whether or not the rest differs.


@dataclass
class ValueChange:
    url: str
    old: Any
    new: Any
    absent_in: str | None = None  # "old" or "new", if that item lacks the field; its value is then None


@dataclass
class FieldChange:
    """How one field differs. An item that is new or gone counts in `filled_before` or `filled_after` alone."""

    changed: int = 0  # on how many items
    filled_before: int = 0
    filled_after: int = 0
    status: str = "changed"  # or "new" or "gone", if no item of one side has it
    examples: list[ValueChange] = field(default_factory=list)


@dataclass
class LoneItem:
    """An item that only one side has."""

    url: str
    item: dict[str, Any]


@dataclass
class UnansweredPage:
    url: str
    question: str  # what it is trimmed too far for; empty if the cache lacks the page


@dataclass
class Raised:
    """One kind of exception at one line."""

    error: str
    line: str
    pages: int
    url: str  # of one of them


@dataclass
class RequestCounts:
    new: int = 0
    gone: int = 0


@dataclass
class Examples:
    new: list[LoneItem] = field(default_factory=list)
    gone: list[LoneItem] = field(default_factory=list)
    unanswered: list[UnansweredPage] = field(default_factory=list)
    requests_new: list[str] = field(default_factory=list)
    requests_gone: list[str] = field(default_factory=list)


@dataclass
class Diff:
    """The differences between two replays. Every list is short, and in a stable order."""

    items: int = 0  # of the new side, on the pages that were compared
    changed: int = 0
    new: int = 0
    gone: int = 0
    pages: int = 0  # that were compared
    unanswered: int = 0  # pages
    requests: RequestCounts = field(default_factory=RequestCounts)
    errors: list[Raised] = field(default_factory=list)  # on the new side alone
    errors_gone: list[Raised] = field(default_factory=list)
    errors_on_both_sides: list[Raised] = field(default_factory=list)
    not_compared: list[str] = field(default_factory=list)  # a sentence for each thing but the unanswered pages
    timestamp_parameters: list[str] = field(default_factory=list)  # in the unanswered pages' URLs
    fields: dict[str, FieldChange] = field(default_factory=dict)
    examples: Examples = field(default_factory=Examples)

    @property
    def differs(self) -> bool:
        counts = self.changed, self.new, self.gone, self.requests.new, self.requests.gone
        return any(counts) or bool(self.errors or self.errors_gone)

    @property
    def verdict(self) -> Verdict:
        if self.unanswered or self.not_compared:
            return Verdict.INCOMPLETE
        return Verdict.DIFFERENT if self.differs else Verdict.SAME
