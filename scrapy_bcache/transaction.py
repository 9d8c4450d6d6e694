"""Groups of records."""


class Transaction:
    """Reads that share one timestamp, so that compaction deletes them together.

    Pass it as `t=` to `find`, `find_all` and the like. Tags found that way pass it on.
    """

    __slots__ = ("stamps",)

    def __init__(self) -> None:
        # A policy stamps a transaction when it first writes it. The key is the policy's salt.
        self.stamps: dict[bytes, int] = {}
