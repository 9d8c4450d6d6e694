"""Carry traces over to another version of their page, so that trimming it keeps what their spiders will read."""

from . import ids
from .document import Document
from .html.tree import Untrackable
from .trace import Answer, Answers, Trace, WholeReason
from .walk import MAX_COUNTERPARTS, MISFITS, Walk


class Carrier:
    """Asks the new page every old query, and pairs the old matches with the new ones by position.

    A wrong pair costs nothing but room or a later download: every answer that is carried is the new page's own.
    """

    def __init__(self, new: Document, trace: Trace) -> None:
        """`trace` is all the traces that are to be carried, merged."""
        self._new = new
        self._answers: Answers = {}  # the new page's
        self._untrackable: WholeReason | None = None
        self._walk = Walk(trace, MAX_COUNTERPARTS)
        for place in self._walk:
            for query, old_answer in self._walk.askings_at(place):
                new_answer = self._ask(place.twin, query)
                self._walk.follow(place, query, _pairs(old_answer, new_answer))

    def _ask(self, context: str, query: str) -> Answer | None:
        answers = self._answers.setdefault(query, {})
        if context not in answers:
            try:
                answers[context] = self._new.evaluate(context, query)
            except Untrackable as error:
                self._untrackable = WholeReason(str(error))
            except MISFITS:
                pass
        return answers.get(context)

    def carry(self, trace: Trace) -> Trace:
        """Return one of the old traces as it would have been recorded on the new page."""
        carried = Trace(whole=trace.whole or self._untrackable, callback=trace.callback)
        for query, old_answers in trace.answers.items():
            known = self._answers.get(query, {})
            contexts = [twin for context in old_answers for twin in self._twins(context) if twin in known]
            if contexts:
                carried.answers[query] = {context: known[context] for context in contexts}
                if query in trace.asked_at:
                    carried.asked_at[query] = trace.asked_at[query]
        for view, old_nodes in trace.reads.items():
            twins = [twin for node in old_nodes for twin in self._twins_to_read(node)]
            nodes = [twin for twin in twins if not ids.needs_whole_page(twin)]
            if nodes:
                carried.reads[view] = dict.fromkeys(nodes)
        return carried

    def _twins(self, node: str) -> list[str]:
        return [place.twin for place in self._walk.places_of(node)]

    def _twins_to_read(self, node: str) -> list[str]:
        twins = self._twins(node)
        if ids.is_attribute(node):  # it can be read off its element, with no query
            elements = filter(ids.is_element, self._twins(ids.parent_of(node)))
            twins += [f"{element}/{ids.step_of(node)}" for element in elements]
        return twins


def _pairs(old: Answer, new: Answer | None) -> list[tuple[str, str]]:
    """Pair two answers' matches by position. One more row is likely to be read like the last one."""
    if not isinstance(old, list) or not isinstance(new, list) or not old:
        return []
    last = len(old) - 1
    return [(old[min(position, last)], twin) for position, twin in enumerate(new)]
