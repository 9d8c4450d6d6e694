"""Run the shares of a replay, and again with less sharing until they fit together."""

from collections.abc import Callable, Iterable
from pathlib import Path
from tempfile import mkdtemp
from typing import NamedTuple

from ...errors import ConfigError
from ..replay.results import Results
from .shares import CALLED_OFF, FINISHED, Plan, SeenByShare, Share

RunPlans = Callable[[list[Plan]], list[Results | ConfigError]]


class Part(NamedTuple):
    """What has come of one process."""

    plan: Plan
    outcome: Results | ConfigError


class Misfit(ConfigError):
    """One shard can't be run apart from the others, and only its user can tell them."""


def run_rounds(
    run: RunPlans,
    folder: Path,
    shard: Share,
    processes: int,
    leads_on: Iterable[str] = (),
    on_restart: Callable[[str], object] = lambda reason: None,
) -> list[Part]:
    """Return the parts of the first round whose processes have seen one crawl. Any of them may have failed."""
    linking_callbacks = frozenset(leads_on)
    is_whole_crawl = shard.count == 1
    while True:
        stop_file = Path(mkdtemp(dir=folder)) / "stop"
        plans = [Plan(share, linking_callbacks, stop_file) for share in shard.split(processes)]
        parts = list(map(Part, plans, run(plans)))
        all_seen = seen_by(parts)

        if found := {callback for seen in all_seen for callback in seen.linking_callbacks}:
            linking_callbacks |= found
            reason = f"{', '.join(sorted(found))} now yields requests on pages that were leaves when they were stored"
            if not is_whole_crawl:
                raise Misfit(f"{reason}; run every shard again with {leads_on_options(linking_callbacks)}")
            on_restart(f"Starting again, as {reason}. Every process will run all of its pages.")
        elif is_whole_crawl and processes == 1:
            return parts
        elif obstacle := _reason_not_to_share(all_seen):
            if not is_whole_crawl:
                raise Misfit(f"this crawl can't be split, as {obstacle}; leave out --shard")
            on_restart(f"Starting again in one process, as {obstacle}.")
            processes = 1
        else:
            return parts


def seen_by(parts: list[Part]) -> list[SeenByShare]:
    """Return what each process has seen that has got to its end."""
    return [part.outcome.finding(SeenByShare) for part in parts if isinstance(part.outcome, Results)]


def leads_on_options(callbacks: Iterable[str]) -> str:
    return " ".join(f"--leads-on {callback}" for callback in sorted(callbacks))


def _reason_not_to_share(all_seen: list[SeenByShare]) -> str | None:
    if any(seen.has_own_filter for seen in all_seen):
        return "the project's dupe filter may take the pages of different shares for one"
    if pages := [seen.contested_page for seen in all_seen if seen.contested_page]:
        return (
            f"pages link to {min(pages)} in different ways, and only one process keeps the order that says which "
            "link wins (if any will do, raise CONCURRENT_REQUESTS_PER_DOMAIN and CONCURRENT_REQUESTS above 1)"
        )
    if reasons := {seen.close_reason for seen in all_seen} - {FINISHED}:
        cause = min(reasons - {CALLED_OFF}, default=CALLED_OFF)
        return f"the crawl was closed early ({cause}), and each process would stop at another page"
    if len({seen.checksum for seen in all_seen}) > 1:
        return "the processes have made different requests"
    has_state = any(seen.is_spider_changed for seen in all_seen)
    if has_state and len({seen.shared_items_checksum for seen in all_seen}) > 1:
        return "the spider keeps state, and the same pages have given other items in each process"
    return None
