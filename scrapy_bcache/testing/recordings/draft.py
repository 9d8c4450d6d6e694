"""A recording that is about to be written, and its secrets. `record` and `--bcache-update` both go through this."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...model.fields import fields_in
from ..replay.results import START, Results
from ..replay.workers import Workers
from ..scrubbing import leaks, looks
from ..scrubbing.judging import LOCAL_SETTING, Contents, Judge, Secret
from ..scrubbing.outside import Holder, Kind
from ..scrubbing.scrubber import Scrubber
from ..scrubbing.watching import Carrier, Seen, Watcher
from . import files
from .folder import replace_files
from .outcomes import Outcomes, outcomes_of
from .player import Player
from .recording import RecordedResponse, Recording


@dataclass(frozen=True)
class SecretsReport:
    """What has been done about the values from outside, and about the site's tokens."""

    replaced: list[str]  # the labels of the secrets that have a stand-in
    redacted: list[str]
    in_clear: dict[str, str]  # by the argument, setting or variable

    def lines(self) -> Iterator[str]:
        if self.replaced:
            yield f"Replaced by stand-ins: {'; '.join(self.replaced)}."
        if self.redacted:
            yield f"Neither written nor compared in requests: {', '.join(self.redacted)}."
        for holder, value in self.in_clear.items():
            yield f"Kept in clear: {holder} = {value}"


@dataclass
class Draft:
    """A recording in memory."""

    recording: Recording
    project: Path
    workers: Workers
    secrets: list[Secret] = field(default_factory=list)  # all that have been found so far

    def play(self, by_place: bool = False) -> Results:
        """Run the spider on it, in a worker, where the hashes have the same seed every time."""
        watcher = Watcher(self.recording.overrules.secret)
        return self.workers.run(self.recording.job(self.project, Player(self.recording, by_place), watcher))

    def judge(self, seen: Seen, responses: Mapping[int, RecordedResponse], items: list[Any]) -> Judge:
        """Return the judge of a replay that has given these responses, by their numbers in it, and these items."""
        bodies = {START: ""} | {number: response.body.text for number, response in responses.items()}
        other_text = json.dumps([[response.head.final_url, response.head.headers] for response in responses.values()])
        recording = self.recording
        contents = Contents(bodies, other_text, items)
        return Judge(self.project, recording.arguments, recording.settings, seen, contents, recording.overrules)

    def scrubber_for(self, secrets: list[Secret]) -> Scrubber:
        self.secrets += secrets
        return Scrubber(secrets, self.recording.stand_ins)

    def note_stand_ins(self, scrubber: Scrubber) -> None:
        self.recording.stand_ins = dict(sorted({**self.recording.stand_ins, **scrubber.used}.items()))

    def take_outside_values(self, judge: Judge, scrubber: Scrubber) -> None:
        """Give the recording what the spider needs from outside, with stand-ins for the secrets in it."""
        recording = self.recording
        # A setting whose secret is from the environment gets its stand-in from there.
        own_secrets = [secret for secret in scrubber.secrets if {one.kind for one in secret.holders} == {Kind.SETTING}]
        secret_settings = {holder for secret in own_secrets for holder in secret.holders}
        for holder, value in judge.outside.items():
            given = recording.given(holder.kind)
            if holder.kind is Kind.VARIABLE and holder.name not in given and judge.is_projects_own(holder.name):
                value = None
            is_needed = holder.kind is not Kind.SETTING or holder.name in given or holder in secret_settings
            if holder.kind is Kind.SETTING and LOCAL_SETTING.match(holder.name):
                given.pop(holder.name, None)
            elif is_needed:
                given[holder.name] = scrubber.given(holder, given.get(holder.name, value))
        self.note_stand_ins(scrubber)

    def settle(self) -> tuple[Results, Outcomes]:
        """Run the spider with the stand-ins, and give each page the request that the spider then makes for it.

        A spider that still sends a secret has it from somewhere else, such as a file. That field is then redacted.
        """
        results = self.play(by_place=True)
        if names := set(self._fields_with_secrets(results.finding(Seen))) - set(self.recording.redacted):
            self.recording.redacted = sorted({*self.recording.redacted, *names})
            results = self.play(by_place=True)
        outcomes = outcomes_of(results, self.recording)
        for page, outcome in outcomes.items():
            page.request = outcome.request
        return results, outcomes

    def _fields_with_secrets(self, seen: Seen) -> Iterator[str]:
        for one in seen.exchanged:
            if one.carrier is not Carrier.COOKIE and any(
                _is_in(secret, one.name, one.value) for secret in self.secrets
            ):
                yield one.name

    def write(self, folder: Path) -> int:
        """Write it, unless a secret is still in it. Return the size of its files."""
        contents = files.files_of(self.recording)
        leaks.check_files(contents, self.secrets)
        replace_files(folder, contents)
        return sum(map(len, contents.values()))

    def report(self) -> SecretsReport:
        recording = self.recording
        in_clear = {}
        for kind in Kind:
            for name, value in recording.given(kind).items():
                if value is not None and value not in recording.stand_ins.values():
                    text = value if isinstance(value, str) else json.dumps(value)
                    in_clear[str(Holder(kind, name))] = text
        return SecretsReport(list(recording.stand_ins), recording.redacted, in_clear)


def scrubbed(response: RecordedResponse, scrubber: Scrubber) -> RecordedResponse:
    """Return a response without the secrets."""
    head, body, meta = response
    headers = [(name, scrubber.header(name, value)) for name, value in head.headers]
    head = head._replace(headers=headers, final_url=head.final_url and scrubber.text(head.final_url))
    body = body._replace(
        text=scrubber.text(body.text), thin=scrubber.data(body.thin), emptied=scrubber.data(body.emptied)
    )
    return RecordedResponse(head, body, scrubber.data(meta))


def may_read_otherwise(line: str, scrubber: Scrubber) -> bool:
    """Return whether a request may have a secret in it, or something that is made from one, such as a signature."""
    if not scrubber.secrets:
        return False
    values = {found.value for found in fields_in(line)}
    has_short_secret = any(secret.value in (line if secret.holders else values) for secret in scrubber.secrets)
    has_own_parts = " " in line  # such as a header, or a body
    return has_short_secret or has_own_parts or scrubber.text(line) != line or bool(looks.random_parts(line))


def _is_in(secret: Secret, name: str, value: str) -> bool:
    if secret.is_everywhere:
        return secret.value in value
    return secret.value == value and name in secret.fields
