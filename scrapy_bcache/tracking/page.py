"""One use of a page: it answers questions exactly or not at all, and records them."""

from collections.abc import Callable, Iterable
from typing import Any

from ..errors import PageChanged, TrimmedPageMiss
from ..transaction import Transaction
from . import ids
from .callers import blame
from .carry import Replay
from .document import LXML, Document, describe, parser_of
from .trace import Answer, Answers, Trace, WholeReason, merge
from .tree import LayoutMismatch, Tree, Untrackable

MAX_TRACKED_BYTES = 64 * 2**20
MAX_TRACKED_MATCHES = 5_000_000

_NO_ANSWERS: dict[str, Answer] = {}


class Page:
    def __init__(self, document: Document, known: Answers | None = None) -> None:
        self.document = document
        self.known = known or {}
        self.trace = Trace()
        self.tracking = True
        # Kept as well as raised, because spiders swallow exceptions.
        self.miss: TrimmedPageMiss | None = None
        # Called on a miss. It may put a whole document in place, and then the question is answered after all.
        self.on_miss: Callable[[TrimmedPageMiss], None] | None = None
        self.on_activity: Callable[[Page], None] | None = None
        self._transactions: dict[Transaction, Trace] = {}
        self._trees: dict[str, Tree] = {}  # by view, once a read in it has succeeded
        self.read_whole = False
        self._matches = 0
        self._given: list[Trace] = []  # the drained answers of a trimmed page
        if document.layout is None and len(document.body) > MAX_TRACKED_BYTES:
            self.hand_over("a page too large to track")

    @property
    def is_trimmed(self) -> bool:
        return self.document.layout is not None

    def ask(self, context: str, query: str) -> Answer:
        answer = self.known.get(query, _NO_ANSWERS).get(context) if self.document.layout else None
        if answer is None:
            answer = self._evaluate(context, query)
        if self.tracking:
            self.trace.answers.setdefault(query, {})[context] = answer
            self._matches += len(answer) + 1
            if self._matches > MAX_TRACKED_MATCHES and not self.is_trimmed:
                self.trace.answers.clear()
                self.hand_over("too many matches to track")
            if self.on_activity:
                self.on_activity(self)
        return answer

    def _evaluate(self, context: str, query: str) -> Answer:
        if self.document.layout is not None and not self._can_answer(context, query):
            self._fail(describe(query))
        try:
            return self.document.evaluate(context, query)
        except Untrackable as error:
            self.hand_over(str(error))
            return self.document.evaluate(context, query)

    def _can_answer(self, context: str, query: str) -> bool:
        if self.document.can_answer(context, query):
            return self._parses(query)
        # A malformed query raises the same on any page, so it is no reason to fetch this one.
        blank = Document(self.document.url, b"<html><!----></html>", "utf-8")
        is_comment = ids.name_of(context) == ids.COMMENT
        blank.evaluate(f"{ids.ROOT}/{ids.COMMENT}:0" if is_comment else ids.ROOT, query)
        return False

    def _parses(self, query_or_view: str) -> bool:
        try:
            self.document.tree(parser_of(query_or_view))
        except LayoutMismatch:
            return False
        return True

    def read(self, node: str, view: str, query: str = "", t: Transaction | None = None) -> Any:
        """The real node, for the caller to look into but not to change, leave or give away."""
        if ids.needs_whole_page(node):
            self.use_whole("reading the <html> element" if node == ids.ROOT else "reading the document", t)
            return self.document.node(node, view)
        tree = self._trees.get(view)
        layout = self.document.layout
        if layout is not None and not ((tree and node in layout.kept) or self._holds(node, view)):
            self._fail(f"{describe(query)} at {ids.record_id(node)}" if query else ids.record_id(node))
            tree = None
        if tree is None:
            tree = self._trees[view] = self.document.tree(parser_of(view))
        if self.tracking:
            reads = (self.trace if t is None else self._trace_of(t)).reads
            if view not in reads:
                reads[view] = {}
            reads[view][node] = None
            if self.on_activity:
                self.on_activity(self)
        return tree.node(node)

    def _holds(self, node: str, view: str) -> bool:
        return self.document.holds(node, view) and self._parses(view)

    def use_whole(self, cause: str | WholeReason, t: Transaction | None = None) -> None:
        """Count the whole page as read."""
        if self.read_whole and t is None:
            return
        reason = blame(cause) if isinstance(cause, str) else cause
        if self.is_trimmed:
            self._fail(reason.cause)
        self.read_whole = self.read_whole or t is None
        self._trace_of(t).whole = reason
        if self.on_activity:
            self.on_activity(self)

    def hand_over(self, cause: str, node: str | None = None, parser: str = LXML) -> Any:
        """Give out a real node. Its holder may go anywhere and change the tree, so tracking ends."""
        self.use_whole(cause)
        real = None if node is None else self.document.node(node, parser)
        self.tracking = False
        self.document.stop_tracking()
        return real

    def drain(self) -> list[tuple[Transaction | None, Trace]]:
        """Take what has been recorded since the last call. The page's own trace comes last, even if empty."""
        traces: list[tuple[Transaction | None, Trace]] = [*self._transactions.items(), (None, self.trace)]
        self._transactions, self.trace = {}, Trace()
        if self.is_trimmed:
            self._given += [trace for _, trace in traces if trace]
        return traces

    def switch_to(self, whole: "Page") -> None:
        """Go on with the whole page and the same handles. Raise PageChanged if an earlier answer doesn't hold there."""
        replay = Replay(whole.document, merge([*self._given, *self._transactions.values(), self.trace]))
        if replay.moved or replay.differences(self.document):
            raise PageChanged(f"{self.document.url} has changed since it was cached, in a part that was already read")
        self.document, self.known, self._given = whole.document, {}, []
        self._trees.clear()

    def first_miss(self, traces: Iterable[Trace]) -> TrimmedPageMiss | None:
        """Return the first thing in these traces that this trimmed page couldn't have answered. Record nothing.

        The traces may be from another version of the page, so matches are paired by position.
        """
        trace, url = merge(traces), self.document.url
        if not self.is_trimmed:
            return None
        if trace.whole:
            return TrimmedPageMiss(url, trace.whole.cause, trace.whole.file, trace.whole.line)
        trial = Page(self.document, self.known)
        twins = {ids.DOCUMENT: ids.DOCUMENT, ids.ROOT: ids.ROOT}
        asked: dict[str, list[tuple[str, Answer]]] = {}
        for query, answers in trace.answers.items():
            for context, answer in answers.items():
                asked.setdefault(context, []).append((query, answer))
        try:
            contexts = list(twins)
            for context in contexts:
                for query, answer in asked.get(context, ()):
                    own = trial.ask(twins[context], query)
                    if isinstance(answer, list) and isinstance(own, list):
                        new = {node: twin for node, twin in zip(answer, own, strict=False) if node not in twins}
                        twins.update(new)
                        contexts += new
            for view, nodes in trace.reads.items():
                for node in nodes:
                    parent, _, step = node.rpartition("/")
                    if node in twins:
                        trial.read(twins[node], view)
                    elif step.startswith("@") and parent in twins:
                        trial.read(f"{twins[parent]}/{step}", view)
        except TrimmedPageMiss as miss:
            return TrimmedPageMiss(url, miss.question)
        return None

    def _trace_of(self, t: Transaction | None) -> Trace:
        return self.trace if t is None else self._transactions.setdefault(t, Trace())

    def _fail(self, question: str) -> None:
        asker = blame(question)
        miss = TrimmedPageMiss(self.document.url, question, asker.file, asker.line)
        self.miss = self.miss or miss
        if self.on_miss:
            self.on_miss(miss)
            self._trees.clear()
        if self.is_trimmed:
            raise miss
