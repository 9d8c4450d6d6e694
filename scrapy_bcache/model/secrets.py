"""Take keys, tokens and cookies out of text that is going to be shared."""

import re
from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache
from urllib.parse import quote, quote_plus

from .head import Head

MASK = "***"
REDACTED = "REDACTED"  # stands for the value of a parameter in BCACHE_IGNORE_PARAMS
TELLING_PREFIX = 4  # what is left of a long id, so that pages can still be told apart

SECRET_NAME = re.compile(
    r"(?i)key(?!word)|token|secret|passw|passcode|passphrase|auth(?!or(?!iz))|session|sessid|signature|cookie"
    r"|credential|csrf|xsrf|nonce|ticket|jwt|hmac|bearer"
    r"|(?<![a-z])(pass|pwd?|sig|sid|sess|code|state|otp|pin|hash|appid|access|tok|[kt])(?![a-z])"
)
USERINFO = re.compile(r"""(?i)(//|\\/\\/|%2F%2F)[^\s/?#"<>]{1,500}(?=@|%40)""")
PARAMETER = re.compile(r"(?i)(?:[?&;#]|\\u0026|\\x26|%(?:25)?(?:3F|26))([\w.%\[\]-]{1,80}?)(?:=|%(?:25)?3D|\\u003d)")
PARAMETER_VALUE = re.compile(r"""[^\s&#"<>]*""")
# Such as "apiKey": "..." in a script, or data-token="..." in a tag.
ASSIGNMENT = re.compile(r"""(?<![\w-])([\w-]{3,40})(["']?\s{0,3}[:=]\s{0,3})("[^"\n]{1,4096}"|'[^'\n]{1,4096}')""")
WORD = re.compile(r"[A-Za-z0-9_-]{6,}")
UUID = re.compile(r"(?i)[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def mask(text: str) -> str:
    """Mask what is named like a secret, and what looks like one."""
    text = USERINFO.sub(rf"\1{MASK}", text)
    cuts = [0, *(at for span in _secret_parameters(text) for at in span), len(text)]
    text = MASK.join(text[start:end] for start, end in zip(cuts[::2], cuts[1::2], strict=True))
    text = ASSIGNMENT.sub(_mask_assignment, text)
    return WORD.sub(lambda word: word[0][:TELLING_PREFIX] + MASK if looks_random(word[0]) else word[0], text)


def mask_echoes(text: str, entries: Iterable[tuple[str, Head]]) -> str:
    """Mask these entries' cookies and URL keys wherever the text repeats them."""
    words = set(WORD.findall(text))
    echoed = {word for entry in entries for word in _secrets_of(*entry) if word in words}
    return WORD.sub(lambda word: MASK if word[0] in echoed else word[0], text)


def one_line(text: str) -> str:
    """Return text on one line, with nothing that a terminal would obey."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]", lambda c: ascii(c[0])[1:-1], text)


def redact(text: str, names: Collection[str]) -> str:
    """Replace the values of the parameters with these names, in all the URLs and form bodies of a text."""
    return _parameter_named(frozenset(names)).sub(rf"\1{REDACTED}", text) if names else text


def redact_bytes(body: bytes, names: Collection[str]) -> bytes:
    """Like `redact`, for a body in any encoding that includes ASCII."""
    return redact(body.decode(errors="surrogateescape"), names).encode(errors="surrogateescape") if names else body


@lru_cache(maxsize=16)
def _parameter_named(names: frozenset[str]) -> "re.Pattern[str]":
    name = "|".join(re.escape(spelling) for name in names for spelling in (name, quote(name), quote_plus(name)))
    in_url = rf"(?:^|[?&;]|\\u0026)(?:{name})="
    # A URL that is itself a parameter's value is percent-encoded, and there %26 ends a value.
    in_inner_url = rf"%(?:3[Ff]|26)(?:{name})%3[Dd]"
    return re.compile(rf"""(({in_url})|{in_inner_url})(?:(?(2)|(?!%26))[^\s&#"'<>\\]|\\/)+""")


def _secret_parameters(text: str) -> Iterator[tuple[int, int]]:
    """Yield where the value of each secret parameter starts and ends, in URLs inside URLs too."""
    end = 0
    for found in PARAMETER.finditer(text):
        if found.start() >= end and SECRET_NAME.search(re.sub("%..", " ", found[1])):
            value = PARAMETER_VALUE.match(text, found.end())
            if value and value[0]:
                end = value.end()
                yield value.span()


def _mask_assignment(found: "re.Match[str]") -> str:
    name, operator, value = found.groups()
    return f"{name}{operator}{value[0]}{MASK}{value[0]}" if SECRET_NAME.search(name) else found[0]


def looks_random(word: str) -> bool:
    if len(word) < 16:
        return False
    switches = len(re.findall(r"[A-Za-z]\d|\d[A-Za-z]|[a-z][A-Z]{2}", word))
    has_long_mix = any(not (run.isalpha() or run.isdigit()) for run in re.findall(r"[^_-]{16,}", word))
    return has_long_mix or switches >= max(4, len(word) // 10) or bool(UUID.search(word))


def _secrets_of(url: str, head: Head) -> Iterator[str]:
    for start, end in _secret_parameters(url):
        yield from filter(_is_no_plain_word, WORD.findall(url[start:end]))
    for name, value in head.headers:
        if name.lower() == "set-cookie":
            yield from filter(_is_no_plain_word, WORD.findall(value.partition(";")[0].partition("=")[2]))


def _is_no_plain_word(word: str) -> bool:
    return len(word) > 10 or not (word.isalpha() and word[1:].islower())
