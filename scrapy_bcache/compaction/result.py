"""What a compaction tells its caller, on the way and at the end."""

from collections.abc import Callable
from dataclasses import dataclass

# Told how much is done and how much there is: bytes to free under a budget, and otherwise pages.
Progress = Callable[[int, int], None]


@dataclass
class Compaction:
    """What a compaction did, or would do. The bytes are those that count against the budget."""

    policy: str
    max_bytes: int | None
    bytes_before: int
    bytes_after: int
    pages_trimmed: int = 0
    pages_deleted: int = 0
    checks_failed: int = 0  # pages left as they were because the trimmed copy didn't read back the same
    root_first_keeps_more: bool = False
    dry_run: bool = False
    disk_before: int | None = None  # as `du` counts it; None in a dry run and with a shared database
    disk_after: int | None = None
    kept_over_by: str | None = None  # what keeps the policy over its budget, if it is
