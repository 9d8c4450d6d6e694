"""Put stand-ins in the places of secrets."""

import base64
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import count
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from ...model.fields import Field, replace_fields
from . import looks
from .judging import Secret
from .outside import Holder
from .spellings import DIGESTS, ESCAPES, base64_cores
from .stand_ins import base64_like, stand_in_for

BASE64_RUN = re.compile(r"[A-Za-z0-9+/_-]{8,}={0,2}")
COOKIE = re.compile(r'(?P<name>[^=;]*)=\s*"?(?P<value>[^;"]*)')


class Replacement(NamedTuple):
    secret: Secret
    label: str  # the secret's, with a number if an earlier one has the same
    stand_in: str


class Respelling(NamedTuple):
    """A replacement whose stand-in is escaped as the secret is in some place."""

    replacement: Replacement
    text: str


class Scrubber:
    """Replaces some secrets. `used` has the stand-in of each that it has met, by its label."""

    def __init__(self, secrets: Iterable[Secret], earlier: Mapping[str, str]) -> None:
        """`earlier` are the stand-ins of a recording by their labels. They stay, so that its other pages still fit."""
        self.used: dict[str, str] = {}
        self._replacements = _with_stand_ins(list(secrets), earlier)
        self._spellings: dict[str, Respelling] = {}
        self._base64_cores: list[str] = []
        for replacement in self._replacements.values():
            self._learn_spellings(replacement)

    def _learn_spellings(self, replacement: Replacement) -> None:
        secret = replacement.secret
        escapes = ESCAPES if secret.is_everywhere else ()
        digests = DIGESTS if secret.is_password or secret.holders else ()
        for spell in *escapes, *digests:
            if looks.is_distinctive(spelling := spell(secret.value)):
                self._spellings.setdefault(spelling, Respelling(replacement, spell(replacement.stand_in)))
        if secret.is_everywhere:
            self._base64_cores.extend(base64_cores(secret.value))

    @property
    def secrets(self) -> list[Secret]:
        return [replacement.secret for replacement in self._replacements.values()]

    def text(self, text: str) -> str:
        """Return a text without the secrets."""
        text = self._without_spellings(text)
        if any(core in text for core in self._base64_cores):
            text = BASE64_RUN.sub(self._scrubbed_base64, text)
        if any(secret.fields and not secret.is_everywhere for secret in self.secrets):
            text = replace_fields(text, self._for_field)
        return text

    def data(self, data: Any, name: str = "") -> Any:
        """Return what JSON can hold without the secrets. `name` is that of the field which holds it."""
        if isinstance(data, dict):
            return {self.text(key): self.data(value, key) for key, value in data.items()}
        if isinstance(data, list):
            return [self.data(member, name) for member in data]
        if isinstance(data, str):
            return self._in_field(name, data) or self.text(data)
        if type(data) is int and (scrubbed := self.data(str(data), name)).isdigit():
            return int(scrubbed)
        return data

    def header(self, name: str, value: str) -> str:
        """Return the value of a response's header without the secrets."""
        if name.lower() == "set-cookie":
            value = self._without_cookie(value)
        return self._in_field(name.lower(), value) or self.text(value)

    def _without_cookie(self, header: str) -> str:
        """Replace a cookie's value that is a secret only in that cookie. `text` sees to those that are anywhere."""
        cookie = COOKIE.match(header)
        if cookie is None:
            return header
        replacement = self._replacements.get(unquote(cookie["value"]))
        if replacement is None or replacement.secret.is_everywhere:
            return header
        if cookie["name"].strip() not in replacement.secret.cookies:
            return header
        stand_in = quote(self._use(replacement), safe="=/+:|")
        return header[: cookie.start("value")] + stand_in + header[cookie.end("value") :]

    def given(self, holder: Holder, value: Any) -> Any:
        """Return the value of an argument, a setting or a variable without the secrets."""
        scrubbed = self.data(value, holder.name)
        for replacement in self._replacements.values():
            secret = replacement.secret
            if holder in secret.holders and not secret.is_everywhere and not self._has_in_field(value, secret, holder):
                scrubbed = self._without_piece(scrubbed, replacement)
        return scrubbed

    def _has_in_field(self, value: Any, secret: Secret, holder: Holder) -> bool:
        alone = Scrubber([secret], {})
        return bool(alone.data(value, holder.name) != value)

    def _without_piece(self, data: Any, replacement: Replacement) -> Any:
        """Replace a short secret that is in no field, as in `ann:PASSWORD`."""
        if isinstance(data, dict):
            return {name: self._without_piece(value, replacement) for name, value in data.items()}
        if isinstance(data, list):
            return [self._without_piece(member, replacement) for member in data]
        if not isinstance(data, str):
            return data
        piece = rf"(?<![A-Za-z0-9]){re.escape(replacement.secret.value)}(?![A-Za-z0-9])"
        return re.sub(piece, lambda _: self._use(replacement), data)

    def _without_spellings(self, text: str) -> str:
        present = sorted((spelling for spelling in self._spellings if spelling in text), key=len, reverse=True)
        if not present:
            return text
        return re.sub("|".join(map(re.escape, present)), self._respelled, text)

    def _respelled(self, found: "re.Match[str]") -> str:
        respelling = self._spellings[found[0]]
        self._use(respelling.replacement)
        return respelling.text

    def _scrubbed_base64(self, found: "re.Match[str]") -> str:
        run = found[0]
        if not any(core in run for core in self._base64_cores):
            return run
        try:
            content = base64.urlsafe_b64decode(run + "==").decode(errors="surrogateescape")
        except ValueError:
            return run
        scrubbed = self._without_spellings(content)
        return run if scrubbed == content else base64_like(run, scrubbed.encode(errors="surrogateescape"))

    def _for_field(self, field: Field) -> str | None:
        return self._in_field(field.name, field.value)

    def _in_field(self, name: str, value: str) -> str | None:
        replacement = self._replacements.get(value)
        if replacement and name in replacement.secret.fields:
            return self._use(replacement)
        return None

    def _use(self, replacement: Replacement) -> str:
        self.used[replacement.label] = replacement.stand_in
        return replacement.stand_in


def _with_stand_ins(secrets: list[Secret], earlier: Mapping[str, str]) -> dict[str, Replacement]:
    """Give each secret a stand-in that is no other's, so that two requests that differed still do."""
    replacements: dict[str, Replacement] = {}
    labels: Counter[str] = Counter()
    values = {secret.value for secret in secrets}
    taken = {*earlier.values(), *values}
    numbers = count(1)
    derived: set[str] = set()  # A password's digest that the spider has sent is to become that of its stand-in.
    for secret in secrets:
        if secret.value in derived:
            continue
        if secret.is_password or secret.holders:
            derived.update(digest(secret.value) for digest in DIGESTS)
        labels[secret.label] += 1
        label = secret.label if labels[secret.label] == 1 else f"{secret.label} #{labels[secret.label]}"

        stand_in = earlier.get(label, "")
        if stand_in in values or not _has_same_form(stand_in, stand_in_for(secret.value, 1, secret.is_password)):
            fresh = (stand_in_for(secret.value, number, secret.is_password) for number in numbers)
            stand_in = next(one for one in fresh if one not in taken)
        taken.add(stand_in)
        replacements[secret.value] = Replacement(secret, label, stand_in)
    return replacements


def _has_same_form(first: str, second: str) -> bool:
    if first.startswith("secret") and second.startswith("secret"):
        return True
    return re.sub(r"[^\W_]", "x", first) == re.sub(r"[^\W_]", "x", second)
