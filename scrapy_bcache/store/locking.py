"""The policy's lock, and the counters that only its holder may change.

Every write begins by updating the policy's row in `bcache_policies`. In each database, that makes all other writers
wait until the transaction ends. It is plain SQL, since a replay writes too, and mustn't import SQLAlchemy.
"""

from collections.abc import Callable
from typing import Any

from ..tracking.trace import Transaction

# Runs plain SQL with a dict of parameters, or once for each in a list, and returns the cursor.
Run = Callable[[str, Any], Any]

# A write takes the lock even if it changes nothing.
_TAKE_LOCK = "UPDATE bcache_policies SET clock = clock WHERE id = :policy"
_READ = "SELECT total, clock, sweeps, salt FROM bcache_policies WHERE id = :policy"
_WRITE = "UPDATE bcache_policies SET total = :total, clock = :clock, sweeps = :sweeps WHERE id = :policy"


class Locked:
    """A database transaction that holds a policy's lock. Call `settle` before it commits."""

    def __init__(self, run: Run, policy: int, now: float) -> None:
        """Wait for the lock. `run` runs plain SQL in the transaction."""
        self.run = run
        self.policy = policy
        run(_TAKE_LOCK, {"policy": policy})
        rows = run(_READ, {"policy": policy}).fetchall()
        if not rows:
            raise FileNotFoundError("the policy has been removed")
        total, clock, sweeps, salt = rows[0]
        self.total: int = total  # what the entries, traces and blobs cost
        self.clock: int = max(clock, int(now * 1e6))  # the last timestamp given out, in microseconds
        self.sweeps: int = sweeps  # how often files have been deleted
        self._salt: bytes = salt

    def stamp(self, transaction: Transaction) -> int:
        """Return the timestamp of a transaction's records.

        The first time, that is later than every other in the policy, whatever the writers' own clocks say. A
        transaction that spans several pages, and so perhaps several writes, keeps it.
        """
        if self._salt not in transaction.stamps:
            self.clock += 1
            transaction.stamps[self._salt] = self.clock
        return transaction.stamps[self._salt]

    def settle(self) -> None:
        """Write the counters."""
        self.run(_WRITE, {"policy": self.policy, "total": self.total, "clock": self.clock, "sweeps": self.sweeps})
