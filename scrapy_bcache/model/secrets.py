"""Say what is a secret, by its name and by its looks, and take secrets out of text that is going to be shown.

A name or a look is only a hint. A report can afford to mask whatever has either, as `mask` does. A recording must
leave public data as it is, so it also asks where a value has come from; see `testing/scrubbing`.
"""

import re
from collections.abc import Collection, Iterable, Iterator
from enum import IntEnum
from functools import lru_cache
from urllib.parse import quote, quote_plus

from .fields import USERINFO
from .head import Head
from .keys import REDACTED as REDACTED

MASK = "***"
TELLING_PREFIX = 4  # what is left of a long id, so that pages can still be told apart


# Names

# In the languages that logins are most often written in.
PASSWORD_NAMES = (
    r"passw[a-z]*|passcode|passphrase|(?<![a-z])(?:pass|pwd?|pin|otp)(?![a-z])"
    r"|kennwort|wachtwoord|mot_?de_?passe|contrase(?:n|ñ|%C3%B1)a|(?:senha|clave|parol|haslo)(?![a-z])"
)
_CREDENTIAL_NAMES = (
    r"token|secret|credential|cookie|[cx]srf|jwt|bearer|auth(?!or(?!iz))|sess(?:ion)?.?(?:id|key)"
    r"|(?:api|access|app|private|license|subscription).?key"
)
_DOUBTFUL_NAMES = r"key(?!word)|session|signature|nonce|ticket|hmac|(?<![a-z])(?:sig|sid|sess)(?![a-z])"
_FAINT_NAMES = r"(?<![a-z])(?:code|state|hash|app.?id|client.?id|access|tok|[kt])(?![a-z])"
SECRET_NAME = re.compile(f"(?i){PASSWORD_NAMES}|{_CREDENTIAL_NAMES}|{_DOUBTFUL_NAMES}|{_FAINT_NAMES}")

_DOUBTFUL_NAME = re.compile(f"(?i){_DOUBTFUL_NAMES}")
_PASSWORD_NAME = re.compile(f"(?i){PASSWORD_NAMES}")
_CREDENTIAL_NAME = re.compile(f"(?i){_CREDENTIAL_NAMES}")
# The token for the next page of results is no secret, and a test should see that the right one is sent.
_PAGING_WORDS = r"page|paging|pagination|next|continuation|cursor|after|before|offset|scroll"
PAGING_NAME = re.compile(f"(?i){_PAGING_WORDS}")
# The whole of `nextPageToken` is about paging, and that of PAGERDUTY_API_KEY or `nextcloud_token` isn't.
_PAGING_TOKEN_NAME = re.compile(rf"(?i)(?:{_PAGING_WORDS})[_.-]?(?:token|key|hash|state|code)\]?$")
# TOKEN_URL, AUTH_USER and COOKIES_ENABLED are about a credential, and hold none.
_ABOUT_A_CREDENTIAL = re.compile(
    r"(?i)[_.-](?:url|uri|file|path|dir|enabled|debug|type|method|user|username|name|domain|header|timeout|ttl)$"
)


class Naming(IntEnum):
    """What the name of a field, an argument or a setting says about its value. A greater one says more."""

    PLAIN = 0
    FAINT = 1  # `code` or `state`, which are mostly what they seem, but not in OAuth
    DOUBTFUL = 2  # `session`, `key` or `sid`, which may as well be a parliament's session or a shop's id
    CREDENTIAL = 3
    PASSWORD = 4


@lru_cache(maxsize=1024)
def naming_of(name: str) -> Naming:
    """Return what a name says about its value."""
    if not SECRET_NAME.search(name) or _ABOUT_A_CREDENTIAL.search(name):
        return Naming.PLAIN
    if _PASSWORD_NAME.search(name):
        return Naming.PASSWORD
    if _PAGING_TOKEN_NAME.search(name) and not re.search(r"(?i)access|secret|auth", name):
        return Naming.PLAIN
    if _CREDENTIAL_NAME.search(name):
        return Naming.CREDENTIAL
    return Naming.DOUBTFUL if _DOUBTFUL_NAME.search(name) else Naming.FAINT


# Looks

WORD = re.compile(r"[A-Za-z0-9_-]{6,}")
UUID = re.compile(r"(?i)[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
MIN_RANDOM_LENGTH = 16
_LONG_RUN = re.compile(rf"[^_-]{{{MIN_RANDOM_LENGTH},}}")
# Where a word goes from letters to digits or back, or has capitals as no `camelCase` has.
_SWITCH = re.compile(r"[A-Za-z]\d|\d[A-Za-z]|[a-z][A-Z]{2}")


def looks_random(word: str) -> bool:
    """Return whether a word looks as if a machine had drawn it, as a key does and `red-shoes-size-42` doesn't."""
    if len(word) < MIN_RANDOM_LENGTH:
        return False
    if UUID.search(word) or any(map(_is_jumbled, _LONG_RUN.findall(word))):
        return True
    return len(_SWITCH.findall(word)) >= max(4, len(word) // 10)


def _is_jumbled(run: str) -> bool:
    if run.isdigit():
        return False
    if not run.isalpha():
        return True
    share_of_capitals = sum(map(str.isupper, run)) / len(run)
    return 0.3 <= share_of_capitals <= 0.7


def seems_secret(name: str, value: str, enough: Naming = Naming.CREDENTIAL) -> bool:
    """Return whether a value's name says at least `enough`, or hints at a secret while the value looks like one."""
    naming = naming_of(name)
    return naming >= enough or (naming > Naming.PLAIN and looks_random(value))


# Masking text

PARAMETER = re.compile(r"(?i)(?:[?&;#]|\\u0026|\\x26|%(?:25)?(?:3F|26))([\w.%\[\]-]{1,80}?)(?:=|%(?:25)?3D|\\u003d)")
PARAMETER_VALUE = re.compile(r"""[^\s&#"<>]*""")
# Such as "apiKey": "..." in a script, or data-token="..." in a tag.
ASSIGNMENT = re.compile(r"""(?<![\w-])([\w-]{3,40})(["']?\s{0,3}[:=]\s{0,3})("[^"\n]{1,4096}"|'[^'\n]{1,4096}')""")
# Control characters, those that reorder text, and halves of characters.
UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def mask(text: str) -> str:
    """Mask what is named like a secret, and what looks like one."""
    text = USERINFO.sub(rf"\g<slashes>{MASK}\g<at>", text)
    text = _mask_parameters(text)
    text = ASSIGNMENT.sub(_mask_assignment, text)
    return WORD.sub(_mask_if_random, text)


def mask_echoes(text: str, entries: Iterable[tuple[str, Head]]) -> str:
    """Mask these entries' cookies and URL keys wherever the text repeats them."""
    words = set(WORD.findall(text))
    echoed = {word for url, head in entries for word in _secret_words(url, head) if word in words}
    return WORD.sub(lambda word: MASK if word[0] in echoed else word[0], text)


def one_line(text: str) -> str:
    """Return text on one line, with nothing that a terminal would obey."""
    return UNPRINTABLE.sub(lambda character: ascii(character[0]).strip("'"), text)


def redact(text: str, names: Collection[str]) -> str:
    """Replace the values of the parameters with these names, in all the URLs and form bodies of a text."""
    if not names:
        return text
    return _parameter_named(frozenset(names)).sub(rf"\1{REDACTED}", text)


def redact_bytes(body: bytes, names: Collection[str]) -> bytes:
    """Like `redact`, for a body in any encoding that includes ASCII."""
    if not names:
        return body
    return redact(body.decode(errors="surrogateescape"), names).encode(errors="surrogateescape")


@lru_cache(maxsize=16)
def _parameter_named(names: frozenset[str]) -> "re.Pattern[str]":
    """Return a pattern for these parameters with their values. Its first group is all that comes before the value."""
    name = "|".join(re.escape(spelling) for name in names for spelling in (name, quote(name), quote_plus(name)))
    in_url = rf"(?:^|[?&;]|\\u0026)(?:{name})="
    # A URL that is itself a parameter's value is percent-encoded, and there %26 ends a value.
    in_inner_url = rf"%(?:3[Ff]|26)(?:{name})%3[Dd]"
    start = rf"(?:(?P<outer>{in_url})|{in_inner_url})"
    not_the_end = r"(?(outer)|(?!%26))"
    character = r"""[^\s&#"'<>\\]"""
    slash_in_json = r"\\/"
    return re.compile(f"({start})(?:{not_the_end}{character}|{slash_in_json})+")


def _secret_parameters(text: str) -> Iterator["re.Match[str]"]:
    """Yield the value of each parameter that is named like a secret, in URLs inside URLs too."""
    done = 0
    for parameter in PARAMETER.finditer(text):
        name = re.sub("%..", " ", parameter[1])
        if parameter.start() < done or not SECRET_NAME.search(name):
            continue
        value = PARAMETER_VALUE.match(text, parameter.end())
        if value and value[0]:
            done = value.end()
            yield value


def _mask_parameters(text: str) -> str:
    kept = []
    done = 0
    for value in _secret_parameters(text):
        kept.append(text[done : value.start()])
        done = value.end()
    return MASK.join([*kept, text[done:]])


def _mask_assignment(found: "re.Match[str]") -> str:
    name, operator, value = found.groups()
    if not SECRET_NAME.search(name):
        return found[0]
    quotation_mark = value[0]
    return f"{name}{operator}{quotation_mark}{MASK}{quotation_mark}"


def _mask_if_random(found: "re.Match[str]") -> str:
    word = found[0]
    return word[:TELLING_PREFIX] + MASK if looks_random(word) else word


def _secret_words(url: str, head: Head) -> Iterator[str]:
    """Yield the words of a URL's secret parameters and of a response's cookies, but for those of plain language."""
    values = [value[0] for value in _secret_parameters(url)]
    for name, header in head.headers:
        if name.lower() == "set-cookie":
            cookie = header.partition(";")[0]
            values.append(cookie.partition("=")[2])
    for value in values:
        yield from (word for word in WORD.findall(value) if not _is_plain_word(word))


def _is_plain_word(word: str) -> bool:
    return len(word) <= 10 and word.isalpha() and word[1:].islower()
