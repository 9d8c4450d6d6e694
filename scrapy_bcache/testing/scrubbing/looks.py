"""What the shape of a value suggests. That decides only about a candidate: public pages are full of random ids."""

import base64
import re

from ...model.secrets import UUID, WORD, looks_random

MIN_DISTINCTIVE_LENGTH = 8
MIN_DISTINCTIVE_DIGITS = 12
MAX_PLAIN_WORD_LENGTH = 16

HEX = re.compile(r"[0-9a-f]+|[0-9A-F]+")
JWT = re.compile(r"eyJ[\w-]+\.[\w-]+\.[\w-]*", re.ASCII)
BASE64 = re.compile(r"[A-Za-z0-9+/]{6,}={0,2}|[A-Za-z0-9_-]{6,}={0,2}")
SCHEME = re.compile(r"(?i)^(?:bearer|basic|token|apikey|bot) +(?=\S+$)")
SWITCH_VALUES = {"", "0", "1", "true", "false", "yes", "no", "on", "off", "none", "null"}

_RUN = re.compile(r"[A-Za-z0-9]{6,}")
_WORD_AND_YEAR = re.compile(r"[A-Za-z]+(?:19|20)\d\d|(?:19|20)\d\d[A-Za-z]+")
# The pieces of `electronics2024sale` or `Oauth2TokenMiddleware`.
_WORD_OR_NUMBER = re.compile(r"[A-Z]?[a-z]{3,14}(?![a-z])|\d+|[_-]")


def random_parts(value: str) -> list[str]:
    """Return the parts of a value that a machine seems to have drawn, such as the key in a webhook's URL."""
    if JWT.fullmatch(value) or _is_random_base64(value):
        return [value]
    return [word for word in WORD.findall(value) if looks_random(word) and not _is_made_of_words(word)]


def is_like_a_code(value: str) -> bool:
    """Return whether a value mixes letters and digits as `a1b2c3` does, and as `2024` and `spring2024` don't."""
    for run in _RUN.findall(value):
        letters = sum(map(str.isalpha, run))
        if 2 <= letters < len(run) and not _WORD_AND_YEAR.fullmatch(run):
            return True
    return bool(random_parts(value))


def is_distinctive(value: str) -> bool:
    """Return whether a value can't be in a page by chance, as the password `admin` can."""
    if value.isdigit():
        return len(value) >= MIN_DISTINCTIVE_DIGITS
    is_plain_word = value.isalpha() and value[1:].islower() and len(value) <= MAX_PLAIN_WORD_LENGTH
    return len(value) >= MIN_DISTINCTIVE_LENGTH and not is_plain_word


def text_in_base64(value: str) -> str | None:
    """Return the text that a value holds in base64, or None if it holds none."""
    if not BASE64.fullmatch(value) or HEX.fullmatch(value):
        return None
    try:
        text = base64.urlsafe_b64decode(value + "==").decode("ascii")
    except ValueError:
        return None
    return text if text.isprintable() else None


def without_scheme(value: str) -> str:
    """Return the token of a value such as `Bearer TOKEN`."""
    return SCHEME.sub("", value)


def _is_random_base64(value: str) -> bool:
    """Its `+` and `/` would cut it into words that are too short to tell. A path has those too, but few capitals."""
    if len(value) < 20 or not BASE64.fullmatch(value) or WORD.fullmatch(value):
        return False
    share_of_capitals = sum(map(str.isupper, value)) / len(value)
    return value.endswith("=") or share_of_capitals >= 0.2


def _is_made_of_words(word: str) -> bool:
    if HEX.fullmatch(word) or UUID.search(word):
        return False
    has_only_words = not _WORD_OR_NUMBER.sub("", word)
    return has_only_words and len(re.findall(r"\d+", word)) <= 1
