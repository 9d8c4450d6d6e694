"""Decide which values are secrets.

A *candidate* comes from outside, was sent to the site, is a cookie's value, or is a token that a page hands out under
a telling name. It is a secret if it looks random, or is named or used like a credential, unless git has it already.
No other text of a page is ever one.
"""

import json
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from ...model.fields import fields_in
from ...model.secrets import PAGING_NAME, Naming, naming_of
from . import looks
from .outside import Holder, Kind, Part, parts_of
from .tracked import Tracked
from .watching import Carrier, Exchanged, Occasion, Seen

MIN_TOKEN_LENGTH = 4
MIN_ID_DIGITS = 10
# These describe the machine. A test that was given their recorded values would look for its files in the wrong place.
MACHINE_VARIABLE = re.compile(
    r"HOME|PATH|PWD|OLDPWD|SHELL|TERM|TZ|LANG|TE?MP(DIR)?|USERPROFILE|(LOCAL)?APPDATA|VIRTUAL_ENV|CI"
    r"|(LC|XDG|PYTEST|TLDEXTRACT)_.*|PYTHON.*|SSL_CERT_(FILE|DIR)|SCRAPY_(SETTINGS_MODULE|PROJECT|CHECK|PYTHON_SHELL)"
)
# These say where one machine keeps its cache or its log, which is nothing to a test.
LOCAL_SETTING = re.compile(r"BCACHE_(?!IGNORE_|ITEM_KEY|KEY_META)|LOG_|FEED|JOBDIR")
IMPORT_PATH = re.compile(r"(?:[a-z_][a-z0-9_]*\.){2,}[A-Z]\w+")
# What a site gives to a user who has logged in. It is a secret even if this spider has no use for it.
LOGIN_TOKEN_NAME = re.compile(r"(?i)(access|refresh|auth|id|session|api|csrf).?(token|key)|secret|jwt")


@dataclass
class Secret:
    """A value to keep out of a recording."""

    value: str
    label: str  # where it is from, such as "environment: SHOP_KEY" or "cookie: sid"
    is_password: bool = False
    is_everywhere: bool = False  # whether it is replaced wherever it stands, or only in the places below
    holders: set[Holder] = field(default_factory=set)
    fields: set[str] = field(default_factory=set)
    cookies: set[str] = field(default_factory=set)

    @property
    def name(self) -> str:
        """What `--public` calls it."""
        return self.label.rpartition(": ")[2].partition(",")[0]


@dataclass(frozen=True)
class Overrules:
    """The names of arguments, settings, variables, fields, headers and cookies about which the user knows better."""

    secret: tuple[str, ...] = ()
    public: tuple[str, ...] = ()

    def say(self, *names: str) -> bool | None:
        """Return whether the user calls what has these names a secret, or None if the user hasn't said."""
        wanted = {name.lower() for name in names}
        if any(name.lower() in wanted for name in self.secret):
            return True
        if any(name.lower() in wanted for name in self.public):
            return False
        return None

    def after(self, earlier: "Overrules") -> "Overrules":
        """Return these, with those of an earlier recording that they don't take back."""
        secret = {*self.secret, *(name for name in earlier.secret if self.say(name) is None)}
        public = {*self.public, *(name for name in earlier.public if self.say(name) is None)}
        return Overrules(tuple(sorted(secret)), tuple(sorted(public)))


@dataclass(frozen=True)
class Contents:
    """What is going to be in a recording."""

    bodies: Mapping[int, str]  # by the number of the page in the replay
    other_text: str  # their URLs and headers
    items: list[Any]
    earlier_requests: str = ""  # that it expects already, if it is being updated


@dataclass
class Judge:
    """Finds the secrets of one replay."""

    project: Path
    arguments: Mapping[str, str]
    given_settings: Mapping[str, Any]  # with -s
    seen: Seen
    contents: Contents
    overrules: Overrules

    # What comes from outside

    @cached_property
    def outside(self) -> dict[Holder, Any]:
        """Each argument, each variable that the spider uses, and each setting that differs from Scrapy's default."""
        settings = {**self.seen.settings, **self.given_settings}
        return {
            **{Holder(Kind.ARGUMENT, name): value for name, value in self.arguments.items()},
            **{Holder(Kind.VARIABLE, name): self.seen.environment.get(name) for name in self._used_variables()},
            **{Holder(Kind.SETTING, name): settings[name] for name in sorted(settings)},
        }

    def _used_variables(self) -> Iterator[str]:
        """Yield those that the project reads by name, and those whose secret it has got hold of in any other way."""
        for name in sorted({*self.seen.asked_for, *self.seen.environment}):
            parts = parts_of(Holder(Kind.VARIABLE, name), self.seen.environment.get(name))
            secrets = (value for part in parts for value in self._secrets_in_part(part))
            is_used = name in self.seen.asked_for or any(map(self._turns_up, secrets))
            if is_used and not MACHINE_VARIABLE.fullmatch(name):
                yield name

    def _turns_up(self, value: str) -> bool:
        """Return whether a value has been sent or scraped, or is in a setting that has a secret's name."""
        if looks.is_distinctive(value):
            return json.dumps(value)[1:-1] in self._all_output
        return any(one.value == value and naming_of(one.name) >= Naming.CREDENTIAL for one in self.seen.exchanged)

    @cached_property
    def _all_output(self) -> str:
        sent = [one.value for one in self.seen.exchanged]
        settings = [value for name, value in self.seen.settings.items() if naming_of(name) > Naming.PLAIN]
        return json.dumps([sent, list(self.seen.url_words), settings, self.contents.items, self.contents.other_text])

    def is_projects_own(self, variable: str) -> bool:
        """Return whether the project's code sets a variable itself, as with `os.environ.setdefault`."""
        value = self.seen.environment.get(variable, "")
        is_set_late = variable not in self.seen.inherited
        return is_set_late and Tracked(self.project, [value]).has_as_value_of(variable, value)

    def _secrets_in_part(self, part: Part) -> list[str]:
        """Return what a part's name and looks say is secret: all of it, some of it, or nothing."""
        overruled = self.overrules.say(part.name, part.holder.name)
        if overruled is not None:
            return [part.value] if overruled and part.value else []
        if part.value.lower() in looks.SWITCH_VALUES or IMPORT_PATH.fullmatch(part.value):
            return []
        is_one_word = not re.search(r"[\s/]", part.value)
        if part.naming >= Naming.CREDENTIAL:
            return [part.value]
        if part.naming > Naming.PLAIN and is_one_word and _is_like_an_id(part.value, part.naming):
            return [part.value]
        return looks.random_parts(part.value)

    def _outside_secrets(self, used_as_credentials: Collection[str]) -> Iterator[tuple[Part, str]]:
        parts = [part for holder, value in self.outside.items() for part in parts_of(holder, value)]
        found = [(part, value) for part in parts for value in self._secrets_in_part(part)]
        found = [(part, value) for part, value in found if not self._is_idle_setting(part, value)]
        # With `-a user=admin -a password=admin`, the password that is sent is the second.
        unexplained = set(used_as_credentials) - {value for _, value in found}
        for part in parts:
            if part.value in unexplained and self.overrules.say(part.name, part.holder.name) is None:
                found.append((part, part.value))

        tracked = Tracked(self.project, [value for _, value in found])
        for part, value in found:
            is_insisted_on = self.overrules.say(part.name, part.holder.name)
            if is_insisted_on or not tracked.has_as_value_of(part.holder.name, value):
                yield part, value

    def _is_idle_setting(self, part: Part, value: str) -> bool:
        """Return whether a setting of the project's only looks random, and the spider does nothing with it."""
        is_projects = part.holder.kind is Kind.SETTING and part.holder.name not in self.given_settings
        is_named = part.naming > Naming.PLAIN or self.overrules.say(part.name, part.holder.name)
        return is_projects and not is_named and not self._turns_up(value)

    # What is exchanged with the site

    def _secrets_in_exchanged(self, one: Exchanged, occasion: Occasion) -> list[str]:
        """Return what is secret of a value: all of it, its random parts, or nothing. The first rule that fits holds."""
        overruled = self.overrules.say(one.name)
        if overruled is not None:
            return [one.value] if overruled else []
        naming = naming_of(one.name)
        if one.value.lower() in looks.SWITCH_VALUES or self._is_scraped_data(one.value, naming, occasion):
            return []
        if naming is Naming.PASSWORD:
            return [one.value]
        if naming is Naming.CREDENTIAL or one.carrier is Carrier.COOKIE:
            return [one.value] if len(one.value) >= MIN_TOKEN_LENGTH else []
        if naming is Naming.DOUBTFUL and _is_like_an_id(one.value, naming):
            return [one.value]
        if one.name in self.seen.ignored_params and looks.is_like_a_code(one.value):
            return [one.value]

        # A random id in a public page's link is the address of a product, and a cursor that of the next page.
        is_public_address = one.carrier is Carrier.PARAMETER and not occasion.is_behind_login
        is_unremarkable = naming is Naming.PLAIN and not occasion.is_with_password
        if is_unremarkable and (is_public_address or PAGING_NAME.search(one.name)):
            return []
        return looks.random_parts(one.value)

    def _is_scraped_data(self, value: str, naming: Naming, occasion: Occasion) -> bool:
        """Return whether a value is one of those that the spider is there to collect, such as a product's id.

        On a public page that may be called `key`. In private, only a plain name will do, as an item may hold a token.
        """
        is_private = occasion.is_behind_login or occasion.is_with_password
        most_telling = Naming.PLAIN if is_private else Naming.DOUBTFUL
        return naming <= most_telling and value in self._scraped

    @cached_property
    def _scraped(self) -> set[str]:
        return set(_values_in(self.contents.items))

    def _may_be_in_contents(self, value: str, occasion: Occasion) -> bool:
        """Return False for most of the tokens of a large crawl's other pages, which would take long to look for."""
        if occasion.page in self.contents.bodies or occasion.is_with_password or not looks.is_distinctive(value):
            return True
        return not self._word_ends.isdisjoint(_word_ends(value))

    @cached_property
    def _word_ends(self) -> set[str]:
        texts = [*self.contents.bodies.values(), self.contents.other_text, json.dumps(self.contents.items)]
        return {end for text in texts for end in _word_ends(text)}

    def _handed_out(self) -> Iterator[Secret]:
        """Yield the tokens that only the page which gives them has a name for, as when they are sent in a path."""
        for page, body in self.contents.bodies.items():
            is_private = page in self.seen.behind_login
            for found in fields_in(body):
                naming = naming_of(found.name)
                overruled = self.overrules.say(found.name)
                is_sent = naming > Naming.PLAIN and found.value in self.seen.url_words
                is_logins = is_private and naming is Naming.CREDENTIAL and LOGIN_TOKEN_NAME.search(found.name)
                is_token = (is_sent and found.value not in self._scraped) or (is_logins and _is_token(found.value))
                if overruled or (is_token and overruled is None):
                    is_everywhere = looks.is_distinctive(found.value)
                    yield Secret(found.value, f"page: {found.name}", is_everywhere=is_everywhere, fields={found.name})

    def _from_elsewhere(self, known: Collection[str]) -> Iterator[Secret]:
        """Yield the random words of URLs that neither the site nor git has given, such as a key from a local file."""
        judged_before = json.dumps([list(known), list(self.outside.values()), self.contents.earlier_requests])
        candidates = {
            word: sent.name
            for word, sent in self.seen.unexplained.items()
            if not sent.pages.isdisjoint(self.contents.bodies) or _word_ends(word) <= self._word_ends
        }
        tracked = Tracked(self.project, candidates)
        for word, name in candidates.items():
            is_judged = word in judged_before or any(looks.is_distinctive(value) and value in word for value in known)
            if not (is_judged or tracked.has_literal(word) or self.overrules.say(name) is False):
                yield Secret(word, f"URL: {name}", is_everywhere=True)

    # All of them

    def secrets(self) -> list[Secret]:
        """Return the secrets, those from outside first."""
        exchanged = [
            (one, occasion, value)
            for one, occasion in self.seen.exchanged.items()
            for value in self._secrets_in_exchanged(one, occasion)
        ]
        secrets: dict[str, Secret] = {}
        sent = {value for one, _, value in exchanged if one.carrier is not Carrier.COOKIE}
        for part, value in self._outside_secrets(sent):
            label = str(part.holder) if part.name == part.holder.name else f"{part.holder}, {part.name}"
            secret = secrets.setdefault(value, Secret(value, label, is_everywhere=looks.is_distinctive(value)))
            secret.is_password |= part.naming is Naming.PASSWORD
            secret.holders.add(part.holder)
            secret.fields.add(part.name)

        public = {part.value for part in self._public_parts()}
        relevant = [
            (one, value)
            for one, occasion, value in exchanged
            if value not in public and (value in secrets or self._may_be_in_contents(value, occasion))
        ]
        tracked = Tracked(self.project, [value for _, value in relevant])
        for one, value in relevant:
            is_written_in_code = one.carrier is not Carrier.COOKIE and tracked.has_literal(value)
            if value in secrets or self.overrules.say(one.name) or not is_written_in_code:
                self._add_exchanged(secrets, one, value)

        for secret in self._handed_out():
            if secret.value not in public:
                secrets.setdefault(secret.value, secret).fields.update(secret.fields)
        return [*secrets.values(), *self._from_elsewhere(secrets)]

    def _public_parts(self) -> Iterator[Part]:
        for holder, value in self.outside.items():
            yield from (part for part in parts_of(holder, value) if self.overrules.say(part.name, holder.name) is False)

    def _add_exchanged(self, secrets: dict[str, Secret], one: Exchanged, value: str) -> None:
        label = f"{one.carrier.value}: {one.name}"
        secret = secrets.setdefault(value, Secret(value, label))
        if one.carrier is Carrier.COOKIE:
            secret.cookies.add(one.name)
        else:
            secret.is_password |= naming_of(one.name) is Naming.PASSWORD
            secret.fields.add(one.name)
        for part in self._secret_everywhere(one, value):
            secrets.setdefault(part, Secret(part, label)).is_everywhere = True

    def _secret_everywhere(self, one: Exchanged, value: str) -> list[str]:
        """Return what of an exchanged secret is replaced wherever it stands, and not only in its field or cookie."""
        whole = [value] if looks.is_distinctive(value) else []
        if one.carrier is not Carrier.COOKIE:
            return whole

        # A site may print what it has handed out, as in "Signed in as 8f3a2b1c9d".
        codes = looks.random_parts(value) or ([value] if _is_token(value) else [])
        if naming_of(one.name) >= Naming.DOUBTFUL:
            return whole + codes
        # A cookie with a plain name, such as `last_viewed`, may hold a product's id.
        private_codes = [code for code in codes if value not in self.seen.echoed and code not in self._scraped]
        return whole + private_codes if self.overrules.say(one.name) else private_codes


def _is_like_an_id(value: str, naming: Naming) -> bool:
    is_long_number = value.isdigit() and len(value) >= MIN_ID_DIGITS and naming is Naming.DOUBTFUL
    return is_long_number or looks.is_like_a_code(value)


def _is_token(value: str) -> bool:
    return " " not in value and looks.is_distinctive(value) and looks.is_like_a_code(value)


def _word_ends(text: str) -> set[str]:
    """Return the last few characters of each word. Its start is no use, as `%3D` runs into the word that follows."""
    return set(re.findall(r"[A-Za-z0-9]{3,6}(?![A-Za-z0-9])", text))


def _values_in(data: Any) -> Iterator[str]:
    if isinstance(data, dict):
        yield from _values_in(list(data.values()))
    elif isinstance(data, list):
        for member in data:
            yield from _values_in(member)
    else:
        yield str(data)
