"""Choose which records to give up. Nothing here touches a database."""

import heapq
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, groupby

from ..store.evicting import Record


def next_victims(roots: Iterable[Record], others: Iterable[Record], priority: str) -> Iterator[list[Record]]:
    """Yield transactions in the order in which compaction gives them up. Both inputs are oldest first."""
    orders = {"fifo": heapq.merge(roots, others), "root-first": chain(roots, others), "root-only": roots}
    return (list(records) for _, records in groupby(orders[priority], key=lambda record: record.ts))


def surely_needed(transactions: Sequence[list[Record]], held: Mapping[int, int], excess: int) -> int:
    """How many of these must go before `excess` bytes can have been freed, given what each entry holds.

    They can all be handled at once without overshooting the budget.
    """
    touched: set[int] = set()
    for count, records in enumerate(transactions, 1):
        for entry in {record.entry for record in records} - touched:
            touched.add(entry)
            excess -= held.get(entry, 0)
        if excess <= 0:
            return count
    return len(transactions)
