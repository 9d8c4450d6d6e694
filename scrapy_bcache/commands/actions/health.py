"""Say whether each spider's last crawl can be trusted, and suggest fixes. With no POLICY, check them all."""

import argparse
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ...errors import ConfigError
from ...runtime.options import Options
from ..printing import local_time, print_json_list, print_table, printable
from . import PolicyArgument, every_policy, opened, opened_to_change

if TYPE_CHECKING:
    from ...monitoring.health.alarms import Alarm
    from ...monitoring.health.spiders import SpiderState

POLICY = PolicyArgument.OPTIONAL
HEADINGS = ["Spider", "Last crawl", "Items", "Usual", "Verdict"]
NO_CRAWL = "No crawl has asked the server about pages yet."


class _Spider(NamedTuple):
    """One spider in one policy, with what is wrong with it."""

    policy: str
    state: "SpiderState"
    alarms: "list[Alarm]"

    @property
    def title(self) -> str:
        """A policy is usually named after its spider, and then needs no mention."""
        name = self.state.name
        return name if name == self.policy else f"{name} (in {self.policy})"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--spider", metavar="NAME", help="only this spider")
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--accept", action="store_true", help="take what is broken now as usual")
    choice.add_argument("--json", action="store_true", help="print JSON")


def run(options: Options, args: argparse.Namespace) -> int:
    if args.accept:
        return _accept(options, args.policy, args.spider)

    policies = every_policy(options) if args.policy is None else [args.policy]
    spiders = _spiders(options, policies, args.spider)
    alarms = [alarm for spider in spiders for alarm in spider.alarms]
    if args.json:
        print_json_list(alarms)
    else:
        print_table(HEADINGS, map(_row, spiders), NO_CRAWL)
        for spider in spiders:
            for paragraph in _details(spider):
                print("", *map(printable, paragraph), sep="\n")
    return 1 if alarms else 0


def _accept(options: Options, name: str | None, spider: str | None) -> int:
    from ...monitoring.health.spiders import accept

    if name is None:
        raise ConfigError("name the policy whose alarms to accept")
    with opened_to_change(options, name) as policy:
        print(f"Accepted {accept(policy.store, spider) or 'nothing'}.")
    return 0


def _spiders(options: Options, policies: Sequence[str], wanted: str | None) -> list[_Spider]:
    from ...monitoring.health.alarms import alarms_of
    from ...monitoring.health.spiders import spider_states
    from ...monitoring.history import unknown_spider

    spiders = []
    known_names = []
    for name in policies:
        with opened(options, name) as policy:
            for state in spider_states(policy.store):
                known_names.append(state.name)
                if wanted in (None, state.name):
                    spiders.append(_Spider(policy.name, state, alarms_of(policy, state)))
    if wanted is not None and not spiders:  # A misspelt name in a crontab must not pass for good news.
        raise unknown_spider(wanted, known_names)
    return spiders


def _row(spider: _Spider) -> list[object]:
    summary = spider.state.summary()
    items = "" if summary.items is None else summary.items
    usual = "" if summary.usual_items is None else summary.usual_items
    return [spider.title, local_time(summary.last_crawl), items, usual, summary.verdict]


def _details(spider: _Spider) -> Iterator[list[str]]:
    """Yield the lines of each paragraph that follows the table for a spider."""
    from ...monitoring.health.alarms import failures_in_words, remarks_on

    crawl = spider.state.crawl
    remarks = [f"  {remark}" for remark in remarks_on(spider.state)]
    heading = f"{spider.title} is {spider.state.verdict}"
    problems = [alarm.problem for alarm in spider.alarms if not alarm.is_of_a_check]
    if problems:
        yield [f"{heading}: {'; '.join(problems)}.", *remarks]
    elif crawl.counts and crawl.counts.failed:
        yield [f"{heading}. {failures_in_words(crawl.counts.failed, crawl.failures)}.", *remarks]
    elif spider.alarms or remarks:
        yield [f"{heading}:", *remarks]
    for alarm in spider.alarms:
        if alarm.is_of_a_check:
            yield _paragraph(alarm)


def _paragraph(alarm: "Alarm") -> list[str]:
    problem = alarm.problem
    if alarm.examples and not alarm.old_path:
        problem += f". For example {alarm.examples[0]}"
    title = f"{_place(alarm)}  {alarm.subject}" if alarm.file else f"{alarm.subject} (in {alarm.spider})"
    lines = [title, f"  {problem}"]
    if alarm.advice:
        lines.append(f"  {alarm.advice}")
    return lines


def _place(alarm: "Alarm") -> str:
    """Return where to look. A selector has a line of its own, but a field may be set anywhere in its callback."""
    file = Path(alarm.file)
    if file.is_relative_to(Path.cwd()):
        file = file.relative_to(Path.cwd())
    return f"{file}:{alarm.line}" if alarm.query else str(file)
