"""Keep tokens out of the lists of changes. A token is new at each login, so it is just the kind of value they hold."""

import re
from dataclasses import replace

from ...model.keys import TOKEN
from ...model.secrets import MASK, SECRET_NAME, mask
from ...tracking.ids import WHOLE_RECORD
from .diff import Difference

_TOKEN = re.compile(TOKEN.pattern.decode(), TOKEN.flags)
_URL_PARAMETER = re.compile(r"(?P<name>[?&;][\w.-]+=)(?P<value>[^&#\s]+)")
# These are as long as a token, and as free of spaces: a number, a date, a path, and words joined by hyphens.
_ORDINARY_VALUE = re.compile(r"[\d.]+$|\d{4}-\d\d-\d\d|/|.*[a-z]{3}[-/][a-z]{3}")
_ONE_LONG_WORD = re.compile(r"\S{8,}")


def without_tokens(difference: Difference, is_personal: bool) -> Difference:
    """Mask a word that is named like a secret and looks like a token. On a personal page, either is enough."""
    if difference.id == WHOLE_RECORD:  # Its values are sizes and checksums of our own making.
        return difference
    name = difference.query
    if "$" in name:  # Of `$.session.price`, only the last key says what the value is.
        _, _, name = name.rpartition(".")
    has_secret_name = SECRET_NAME.search(name) is not None
    return replace(
        difference,
        old=_masked(difference.old, has_secret_name, is_personal),
        new=_masked(difference.new, has_secret_name, is_personal),
    )


def _masked(value: str | None, has_secret_name: bool, is_personal: bool) -> str | None:
    if not value:
        return value
    if has_secret_name and is_personal and _ONE_LONG_WORD.fullmatch(value):
        return MASK
    value = mask(value) if is_personal else without_url_tokens(value)
    if has_secret_name:
        return _TOKEN.sub(MASK, value)
    if is_personal:
        return _TOKEN.sub(_mask_unless_ordinary, value)
    return value


def _mask_unless_ordinary(word: re.Match[str]) -> str:
    return word.group() if _ORDINARY_VALUE.match(word.group()) else MASK


def without_url_tokens(text: str) -> str:
    """Mask the parameters in a URL that are named like a secret and look like a token."""
    return _URL_PARAMETER.sub(_mask_if_secret, text)


def _mask_if_secret(parameter: re.Match[str]) -> str:
    if SECRET_NAME.search(parameter["name"]) and _TOKEN.match(parameter["value"]):
        return parameter["name"] + MASK
    return parameter.group()
