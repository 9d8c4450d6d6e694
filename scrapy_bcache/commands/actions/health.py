"""Say whether each spider's last crawl can be trusted, and suggest fixes. With no POLICY, check them all."""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ...errors import BCacheError, ConfigError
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


class _Findings(NamedTuple):
    """All that the command has to say."""

    spiders: list[_Spider]
    unreadable: "list[Alarm]"  # one for each policy that can't be read


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--spider", metavar="NAME", help="only this spider")
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--accept", action="store_true", help="take what is broken now as usual")
    choice.add_argument("--json", action="store_true", help="print JSON")


def run(options: Options, args: argparse.Namespace) -> int:
    if args.accept:
        return _accept(options, args.policy, args.spider)

    findings = _findings(options, args.policy, args.spider)
    alarms = [alarm for spider in findings.spiders for alarm in spider.alarms]
    if args.json:
        print_json_list([*findings.unreadable, *alarms])
    else:
        _print(findings)
    return 1 if alarms or findings.unreadable else 0


def _accept(options: Options, name: str | None, spider: str | None) -> int:
    from ...monitoring.health.spiders import accept

    if name is None:
        raise ConfigError("name the policy whose alarms to accept")
    with opened_to_change(options, name) as policy:
        print(f"Accepted {accept(policy.store, spider) or 'nothing'}.")
    return 0


def _findings(options: Options, named_policy: str | None, wanted: str | None) -> _Findings:
    """Look at one policy, or at all. Among all, one that is damaged must not hide how the others stand."""
    from ...monitoring.health.alarms import alarm_of_unreadable, alarms_of
    from ...monitoring.health.spiders import spider_states
    from ...monitoring.history import unknown_spider

    found = _Findings(spiders=[], unreadable=[])
    known_names = []
    for name in every_policy(options) if named_policy is None else [named_policy]:
        try:
            with opened(options, name) as policy:
                for state in spider_states(policy.store):
                    known_names.append(state.name)
                    if wanted in (None, state.name):
                        found.spiders.append(_Spider(policy.name, state, alarms_of(policy, state)))
        except BCacheError as error:
            if named_policy is not None:
                raise
            found.unreadable.append(alarm_of_unreadable(Path(name).name, str(error)))
    if wanted is not None and not (found.spiders or found.unreadable):
        raise unknown_spider(wanted, known_names)  # A misspelt name in a crontab must not pass for good news.
    return found


def _print(findings: _Findings) -> None:
    rows: list[list[object]] = [[alarm.spider, "", "", "", alarm.verdict] for alarm in findings.unreadable]
    rows += map(_row, findings.spiders)
    print_table(HEADINGS, rows, NO_CRAWL)

    paragraphs = [[f"{alarm.spider} is {alarm.verdict}: {alarm.problem}."] for alarm in findings.unreadable]
    for spider in findings.spiders:
        paragraphs += _details(spider)
    for paragraph in paragraphs:
        print("", *map(printable, paragraph), sep="\n")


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
