"""A recording that is about to be written, and its secrets. `record` and `--bcache-update` both go through this."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

from ...model.fields import fields_in
from ...model.secrets import Naming, naming_of
from ..replay.results import START, Results
from ..replay.workers import Workers
from ..scrubbing import leaks, looks, paths
from ..scrubbing.judging import LOCAL_SETTING, Contents, Judge, Secret
from ..scrubbing.outside import Holder, Kind
from ..scrubbing.scrubber import Scrubber
from ..scrubbing.watching import Carrier, Seen, Watcher
from . import files
from .folder import replace_files
from .lines import url_in
from .outcomes import Outcomes, outcomes_of
from .player import Player
from .recording import RecordedResponse, Recording


@dataclass(frozen=True)
class SecretsReport:
    """What has been done about the values from outside, and about the site's tokens."""

    replaced: list[str]  # the labels of the secrets that have a stand-in
    redacted: list[str]
    in_clear: dict[str, str]  # by the argument, setting or variable
    maybe_public: list[str]  # the names of the values from outside that only look like secrets

    def lines(self) -> Iterator[str]:
        if self.replaced:
            yield f"Replaced by stand-ins: {'; '.join(self.replaced)}."
        if self.redacted:
            yield f"Neither written nor compared in requests: {', '.join(self.redacted)}."
        for name in self.maybe_public:
            yield f"The value of {name} looks like a key. If it is public, record again with --public {name}."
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

    def judge(
        self, seen: Seen, responses: Mapping[int, RecordedResponse], items: list[Any], other_pages: Iterable[int] = ()
    ) -> Judge:
        """Return the judge of a replay that has given these responses, by their numbers in it, and these items.

        Of `other_pages`, only the requests are going to be written.
        """
        bodies = dict.fromkeys([START, *other_pages], "")
        bodies |= {number: response.body.text for number, response in responses.items()}
        other_text = json.dumps([[response.head.final_url, response.head.headers] for response in responses.values()])
        recording = self.recording
        earlier_requests = "\n".join(line for page in recording.pages for line in page.expected.requests)
        contents = Contents(bodies, other_text, items, earlier_requests)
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

        A spider that still sends a secret has it from somewhere else, such as a file. That place is then redacted.
        """
        results = self.play(by_place=True)
        places = {*self._fields_with_secrets(results.finding(Seen)), *self._paths_with_secrets(results)}
        if not places.issubset(self.recording.redacted):
            self.recording.redacted = sorted({*self.recording.redacted, *places})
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

    def _paths_with_secrets(self, results: Results) -> set[str]:
        values = [secret.value for secret in self.secrets if secret.is_everywhere]
        requests = results.rows("SELECT request FROM links UNION SELECT request FROM pages")
        all_paths = {urlsplit(url_in(request)).path for (request,) in requests}
        return paths.patterns_for(all_paths, {*values, *(quote(value, safe="") for value in values)})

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
        return SecretsReport(list(recording.stand_ins), recording.redacted, in_clear, self._maybe_public())

    def _maybe_public(self) -> list[str]:
        """Return the names of the secrets from outside that are taken for such by their looks alone."""
        names = set()
        for secret in self.secrets:
            is_from_outside = bool(secret.holders) or secret.label.startswith("URL: ")
            holder_names = {holder.name for holder in secret.holders}
            own_names = (holder_names | secret.fields) or {secret.name}
            is_named = any(naming_of(name) > Naming.PLAIN for name in own_names)
            if is_from_outside and not is_named and self.recording.overrules.say(*own_names) is None:
                names.add(secret.name)
        return sorted(names)

    def unmatched_secret_names(self, seen: Seen) -> list[str]:
        """Return the names that were given with --secret, and that nothing has."""
        names = {one.name for one in seen.exchanged}
        for secret in self.secrets:
            names.update(secret.fields, secret.cookies, [secret.name], (holder.name for holder in secret.holders))
        known = {name.lower() for name in names}
        return [name for name in self.recording.overrules.secret if name.lower() not in known]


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
