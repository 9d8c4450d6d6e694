"""One use of a page: it answers questions exactly or not at all, and records them."""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache, partial
from typing import Any

from ..errors import PageChanged, TrimmedPageMiss
from . import causes, ids, numbered
from .callers import asking_line, blame
from .document import Document, describe
from .html import lxml_tree, xpath
from .html.tree import LayoutMismatch, Untrackable
from .moves import Contradiction, Moves
from .numbered import Handle, Numbered, NumberedTrace
from .trace import Answer, Trace, Transaction, Value, WholeReason, merge
from .views import LXML, parser_of
from .walk import MAX_COUNTERPARTS, Walk

MAX_TRACKED_BYTES = 64 * 2**20
# A page may record this many matches, and one more for every two bytes of it. Loops that ask each row about
# all the rows after it get there, and their traces would take far more memory than the page.
BASE_MATCHES = 200_000
# The values beyond this many characters are not kept, and reading them again parses the page.
MAX_KEPT_CHARACTERS = 2**16

_NOTHING: dict[str, Any] = {}


class Page:
    """A document as one callback or script sees it. Selectors and tags put their questions to it.

    A question that an earlier trace holds is answered from there, with no parsing. Any other goes to the
    document, and if that is trimmed and can't be shown to give the whole page's answer, it is a miss.

    Selectors and tags know their nodes by *handles*. A handle is the id that the node had when it was found or, on a
    page with very many matches, its number and the node itself (see `numbered`).
    """

    def __init__(self, document: Document, traces: Iterable[Trace] = ()) -> None:
        """`traces` are those stored with this very document."""
        self.document = document
        # What earlier uses have asked and been told, as opposed to `trace`, which is what this one does.
        self._known = merge(trace.named for trace in traces if trace.fits(document.versions))
        self.trace = Trace()
        self.tracking = True
        self.read_whole = False
        # Called on a miss. It may call `switch_to`, and then the question is answered after all.
        self.on_miss: Callable[[TrimmedPageMiss], None] | None = None
        # Called after each thing that is recorded, by whoever can't know when the page's use has ended.
        self.on_activity: Callable[[Page], None] | None = None

        self._transactions: dict[Transaction, Trace] = {}  # the reads that were given a `t=`
        self._drained: list[Trace] = []  # the traces already taken, whose handles may still be in use
        self._moves: Moves | None = None  # set by `switch_to`
        self._numbered_part = Numbered()  # of `trace`
        self._gives_numbers = document.layout is None  # until its first trace is taken, or tracking ends

        # What has been recorded, in order to keep to the limits.
        self._matches = 0
        self._named_matches = 0
        self._characters = 0
        if document.layout is None and len(document.content) > MAX_TRACKED_BYTES:
            self.hand_over(causes.TOO_LARGE)

    @property
    def is_trimmed(self) -> bool:
        return self.document.layout is not None

    def select(self, context: Handle, query: str) -> Sequence[Handle] | dict[str, Any]:
        """Like `ask`, for a CSS or XPath query. Once a page has very many matches, they get numbers instead of ids."""
        is_used_late = self.on_activity is not None  # its trace is saved bit by bit, and numbers need one trace
        is_answer_stored = context in self._known.answers.get(query, _NOTHING)
        if not self._gives_numbers or is_used_late or is_answer_stored:
            return self.ask(self.id_of(context), query)

        tree: Any = self.document.tree(LXML)
        if not isinstance(context, str):  # what is found from a numbered node is numbered too
            number, node = context
            return self._number_matches(number, query, xpath.run(query, node))

        result = xpath.run(query, tree.node(context))
        count = len(result) if isinstance(result, list) else 0
        if self._named_matches + count >= numbered.MAX_NAMED:
            return self._number_matches(context, query, result)
        try:
            answer: Answer = tree.named(result)
        except Untrackable:
            return self.ask(context, query)  # which meets the same, and ends the tracking
        self._record_answer(context, query, answer)
        return answer

    def _number_matches(self, context: str | int, query: str, result: Any) -> Sequence[Handle] | dict[str, Any]:
        """Record what `xpath.run` has given in the numbered part of the trace, and return its handles."""
        self._note_query(query)
        if not isinstance(result, list):  # a computed result, such as a count, which has no nodes to number
            tree: Any = self.document.tree(LXML)
            computed: dict[str, Any] = tree.named(result)
            self._numbered_part.add_asking(context, query, computed)
            self._keep_to_limit(more_matches=0)
            return computed
        numbers = self._numbered_part.add_asking(context, query, result)
        assert isinstance(numbers, range)
        self._keep_to_limit(more_matches=len(result))
        return list(zip(numbers, result, strict=True))

    def id_of(self, handle: Handle) -> str:
        """Return a handle as an id."""
        if isinstance(handle, str):
            return handle
        _number, node = handle
        tree: Any = self.document.tree(LXML)
        try:
            return str(tree.id_of_match(node))
        except Untrackable as error:
            self.hand_over(str(error))  # after which the tree makes ids up
            return self.id_of(handle)

    def kind_of(self, handle: Handle) -> str:
        """Return a node's tag, or `#text`, `#comment` or `@NAME`."""
        if isinstance(handle, str):
            return ids.kind_of(handle)
        _number, node = handle
        return lxml_tree.kind_of(node)

    def ask(self, context: str, query: str) -> Answer:
        """Run a query from a node, and record its answer."""
        node = context if self._moves is None else self._moves.node(context)  # `_node_of`, but this is a hot path
        answer = self._known.answers.get(query, _NOTHING).get(node)
        if answer is None:
            if self.is_trimmed and not self._can_answer(node, query):
                self._fail(describe(query))
                return self.ask(context, query)  # of the whole page, which has taken its place
            try:
                answer = self.document.evaluate(node, query)
            except Untrackable as error:
                self.hand_over(str(error))
                return self.ask(context, query)
        if self.tracking:
            self._record_answer(node, query, answer)
        return answer if self._moves is None else self._moves.handles(answer)

    def _record_answer(self, context: str, query: str, answer: Answer) -> None:
        self._note_query(query)
        self.trace.answers[query][context] = answer
        self._named_matches += len(answer) + 1
        self._keep_to_limit(len(answer))
        if self.on_activity:
            self.on_activity(self)

    def _note_query(self, query: str) -> None:
        """Give a query its place in the trace, with the line that first asks it."""
        if query not in self.trace.answers:
            self.trace.answers[query] = {}
            self.trace.asked_at[query] = asking_line()

    def _keep_to_limit(self, more_matches: int) -> None:
        """Count an answer's matches. If there are too many in all, drop the trace, and count the page as read whole."""
        self._matches += more_matches + 1
        if self._matches <= BASE_MATCHES or self.is_trimmed:
            return
        if self._matches > BASE_MATCHES + len(self.document.content) // 2:
            self.hand_over(causes.TOO_MANY_MATCHES)
            self.trace = Trace(whole=self.trace.whole)
            self._numbered_part = Numbered()

    def _can_answer(self, context: str, query: str) -> bool:
        if self.document.can_answer(context, query):
            return self._parses(query)
        _raise_if_malformed(query, from_comment=ids.name_of(context) == ids.COMMENT)
        return False

    def _parses(self, query_or_view: str) -> bool:
        try:
            self.document.tree(parser_of(query_or_view))
        except LayoutMismatch:
            return False
        return True

    def value(self, handle: Handle, view: str, query: str = "", t: Transaction | None = None, step: str = "") -> Any:
        """Read a node, or its attribute at a step such as `/@href`, as plain data that the caller must not change.

        `Document.value` describes that data.
        """
        if not isinstance(handle, str):
            if self._gives_numbers:
                number, found = handle
                value = lxml_tree.value_at(found, view, step)
                self._numbered_part.add_read(number, view, step, value)
                return value
            handle = self.id_of(handle)
        handle += step
        node = handle if self._moves is None else self._moves.node(handle)
        value = self._known.reads.get(view, _NOTHING).get(node)
        if value is None:
            node = self._reach(handle, view, query, t)
            value = self.document.value(node, view)
            if ids.needs_whole_page(node):  # `_reach` has recorded that, which covers this read
                return value
        if self.tracking:
            self._characters += len(value) if type(value) is str else len(repr(value))
            kept = value if self._characters <= MAX_KEPT_CHARACTERS else None
            self._record_read(node, view, kept, t)
        return value

    def read(self, handle: Handle, view: str, query: str = "", t: Transaction | None = None) -> Any:
        """Read the real node, for the caller to look into but not to change, leave or give away."""
        if not isinstance(handle, str) and self._gives_numbers:
            self.value(handle, view)
            _number, found = handle
            return found
        handle = self.id_of(handle)
        node = self._reach(handle, view, query, t)
        if self.tracking and not ids.needs_whole_page(node):
            self._record_read(node, view, None, t)
        return self.document.node(node, view)

    def _reach(self, handle: str, view: str, query: str, t: Transaction | None) -> str:
        """Make sure that the document holds a node, and return the node's id there."""
        node = self._node_of(handle)
        if ids.needs_whole_page(node):
            self.use_whole(causes.ROOT_READ if node == ids.ROOT else causes.DOCUMENT_READ, t)
        elif self.document.layout is None:
            return node
        elif not (self.document.holds(node, view) and self._parses(view)):
            place = ids.record_id(node)
            self._fail(f"{describe(query)} at {place}" if query else place)
        return self._node_of(handle)  # a miss may have brought another document

    def _record_read(self, node: str, view: str, value: Value, t: Transaction | None) -> None:
        trace = self.trace if t is None else self._trace_of(t)
        values = trace.reads.get(view)
        if values is None:
            values = trace.reads[view] = {}
        if value is not None or node not in values:
            values[node] = value
        if self.on_activity:
            self.on_activity(self)

    def use_whole(self, cause: str | WholeReason, t: Transaction | None = None) -> None:
        """Count the whole page as read, as after `response.text`. On a trimmed page that is a miss."""
        if self.read_whole and t is None:
            return
        reason = blame(cause) if isinstance(cause, str) else cause
        if self.is_trimmed:
            self._fail(reason.cause)
        if t is None:
            self.read_whole = True
        self._trace_of(t).whole = reason
        if self.on_activity:
            self.on_activity(self)

    def hand_over(self, cause: str, handle: Handle | None = None, parser: str = LXML) -> Any:
        """Give out a real node. Its holder may go anywhere and change the tree, so tracking ends."""
        self.use_whole(cause)
        if self.tracking:
            self._stop_tracking()
        if handle is None:
            return None
        return self.document.node(self._node_of(self.id_of(handle)), parser)

    def _stop_tracking(self) -> None:
        if self._known:  # ids that came from a stored trace must be tied to their nodes before the tree can change
            self.document.pin(self._all_given_out())
        self.document.stop_tracking()
        self.tracking = False
        self._gives_numbers = False
        self._known = Trace()
        self._drained = []

    def drain(self) -> list[tuple[Transaction | None, Trace]]:
        """Take what has been recorded since the last call. The page's own trace comes last, even if empty."""
        traces: list[tuple[Transaction | None, Trace]] = list(self._transactions.items())
        own = self.trace
        self._transactions = {}
        self.trace = Trace()
        # Numbers count from the first query of a trace, so only one trace of a page can have them.
        self._gives_numbers = False

        for _, trace in traces:
            self._finish(trace)
        self._finish(own)
        if self._numbered_part.askings:
            as_downloaded = partial(Document, self.document.url, self.document.content, self.document.encoding)
            own = NumberedTrace(own, self._numbered_part, as_downloaded)
            self._numbered_part = Numbered()
        traces.append((None, own))
        return traces

    def _finish(self, trace: Trace) -> None:
        """Get a trace ready to be taken. `switch_to` and `hand_over` may still need to know what it gave out."""
        trace.versions = self.document.versions
        if trace and (self._known or self.is_trimmed):
            self._drained.append(trace)

    def switch_to(self, whole: "Page") -> None:
        """Go on with the whole page and the same handles. Raise PageChanged if an earlier answer doesn't hold there."""
        try:
            moves = Moves(self._all_given_out(), self.document, whole.document)
        except Contradiction:
            url = self.document.url
            raise PageChanged(f"{url} has changed since it was cached, in a part that was already read") from None
        self.document = whole.document
        self._moves = moves
        self._known = Trace()
        self._drained = []
        self.trace = moves.translate(self.trace)
        self._transactions = {t: moves.translate(trace) for t, trace in self._transactions.items()}

    def first_miss(self, traces: Iterable[Trace]) -> TrimmedPageMiss | None:
        """Return the first thing in these traces that this trimmed page couldn't have answered. Record nothing.

        The traces may be from another version of the page, so matches are paired by position. Their numbered parts
        are left out.
        """
        if not self.is_trimmed:
            return None
        trace = merge(trace.named for trace in traces)
        url = self.document.url
        if trace.whole:
            return TrimmedPageMiss(url, trace.whole.cause, trace.whole.file, trace.whole.line)

        trial = Page(self.document)
        trial._known = self._known
        walk = Walk(trace, MAX_COUNTERPARTS)
        # The queries go first, since it is their answers that pair the trace's nodes with this page's.
        for place in walk:
            for query, answer in walk.askings_at(place):
                try:
                    own_answer = trial.ask(place.twin, query)
                except TrimmedPageMiss as miss:
                    return _at_line_of(query, trace, miss)
                if isinstance(answer, list) and isinstance(own_answer, list):
                    walk.follow(place, query, zip(answer, own_answer, strict=False))
        for place in walk:
            for view, step in walk.reads_at(place):
                was_kept = trace.reads[view][place.node + step] is not None
                read = trial.value if was_kept else trial.read
                try:
                    read(place.twin + step, view, place.found_by)
                except TrimmedPageMiss as miss:
                    return _at_line_of(place.found_by, trace, miss)
        return None

    def _node_of(self, handle: str) -> str:
        """Return the id that a handle's node has in the present document."""
        return handle if self._moves is None else self._moves.node(handle)

    def _all_given_out(self) -> Trace:
        """Return all the answers and values that the page's user has had."""
        return merge([*self._drained, *self._transactions.values(), self.trace])

    def _trace_of(self, t: Transaction | None) -> Trace:
        if t is None:
            return self.trace
        if t not in self._transactions:
            self._transactions[t] = Trace()
        return self._transactions[t]

    def _fail(self, question: str) -> None:
        """Report a miss. This returns only if the page has been switched to a whole one."""
        miss = TrimmedPageMiss(self.document.url, question, *asking_line())
        try:
            if self.on_miss:
                self.on_miss(miss)
            if self.is_trimmed:
                raise miss
        finally:
            del miss  # its traceback has this frame, and that cycle would keep every caller's response alive


def _at_line_of(query: str, trace: Trace, miss: TrimmedPageMiss) -> TrimmedPageMiss:
    """Return a miss that names the spider's line which asked a query, and not ours, which has asked it again."""
    file, line = trace.asked_at.get(query, ("", 0))
    return TrimmedPageMiss(miss.url, miss.question, file, line)


@lru_cache(maxsize=256)
def _raise_if_malformed(query: str, from_comment: bool) -> None:
    """Raise what a malformed query raises. That is the same on any page, so it is no reason to fetch one."""
    blank = Document("about:blank", b"<html><!----></html>", "utf-8")
    blank.evaluate(f"{ids.ROOT}/{ids.COMMENT}:0" if from_comment else ids.ROOT, query)
