"""Keep secrets out of a recording, in such a way that the spider still runs on it.

There are two kinds. A *credential* is given to the spider, as an argument, a setting or an environment variable. Tests
give it a stand-in instead, and the expected requests are those that it makes with that stand-in, so nothing that it
derives from a password is ever written down. A *token* is handed out by the site, such as a cookie's value. It is
replaced by digits of the same length, the same wherever it occurs, so a spider still finds it and sends it back.
"""

import html
import json
import os
import re
import sys
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote, quote_plus, unquote, unquote_plus, urlsplit

from scrapy import Request
from scrapy.http import Response
from scrapy.settings import BaseSettings

from ..model.secrets import REDACTED, looks_random, redact
from ..tracking.callers import is_library_file

PASSWORD_NAME = re.compile(r"(?i)passw|passphrase|passcode|(?<![a-z])(pass|pwd?|pin)(?![a-z])")
# Tokens for the next page of results are no secret, and a test should see that the right one is sent.
SECRET_NAME = re.compile(
    rf"{PASSWORD_NAME.pattern}|^(?!.*(page|next|continuation)).*token|secret|credential|cookie(?!s_)|[cx]srf|nonce|jwt"
    r"|auth(?!or(?!iz))|signature|sess(ion)?(?![a-z])|sess(ion)?.?(id|key)|(api|access|app|private|license).?key"
    r"|^(key|sid|sig)$"
)
SECRET_URL_NAME = re.compile(r"(?i)proxy|hook")
USER_NAME = re.compile(r"(?i)user(?!.?agent)|login|e-?mail|account")
# A name with its value: in a URL or a form, in JSON or a script, in a multipart form, and in an <input> or <meta>.
IN_FORM = re.compile(r"(?:^|[?&;])(?P<name>[\w.%\[\]-]{1,80})=(?P<value>[^&#\s\"'<>]+)")
IN_JSON = re.compile(r"""(?<![\w-])(?P<name>[\w-]{1,80})["']?\s{0,3}[:=]\s{0,3}["'](?P<value>(?:[^"'\\\n]|\\.)+)["']""")
JSON_MEMBER = re.compile(r'"(?P<name>[^"\\]{1,80})"\s*:\s*"?(?P<value>(?<=")(?:[^"\\]|\\.)*|(?<!")-?\d[\d.]*)')
IN_MULTIPART = re.compile(r'; name="(?P<name>[^"]{1,80})"\r\n\r\n(?P<value>[^\r]+)')
IN_TAG = re.compile(r"""name=["']?(?P<name>[^"'\s>]{1,80})[^<>]{0,200}?(?:value|content)=["']?(?P<value>[^"'\s>]+)""")
IN_REQUEST = (IN_FORM, JSON_MEMBER, IN_MULTIPART)
USERINFO = re.compile(r"(?<=://)[^/?#\s]*@")
WORD = re.compile(r"[A-Za-z0-9_-]{6,}")
STAND_IN = re.compile(r"secret\d+|[\W_]*1[\W_]*(0[\W_]*){3}[\d\W_]*")


def hide_parameters(text: str, ignored: Collection[str]) -> str:
    """Return a URL or a request's body without its userinfo, and without the values of secret or ignored parameters."""

    def hide(found: "re.Match[str]") -> str:
        name = unquote(found["name"])
        is_hidden = name in ignored or (SECRET_NAME.search(name) and not STAND_IN.fullmatch(unquote(found["value"])))
        return found[0].removesuffix(found["value"]) + REDACTED if is_hidden else found[0]

    if "@" in text:
        text = USERINFO.sub("", text)
    for pattern in IN_REQUEST if "=" in text or '"' in text else ():
        text = pattern.sub(hide, text)
    return text


def without_parameters(request: Request, ignored: Collection[str]) -> Request:
    """Return a request that is the same whatever values the ignored parameters have."""
    if not ignored:
        return request
    body = redact(request.body.decode("latin-1"), ignored)
    body = JSON_MEMBER.sub(lambda found: found["name"] if found["name"] in ignored else found[0], body)
    return request.replace(url=redact(request.url, ignored), body=body.encode("latin-1"))


def credentials_of(arguments: Mapping[str, str], settings: BaseSettings) -> dict[str, dict[str, str]]:
    """Return the secret `arguments`, `settings` and `environment` variables, and the variables that name `users`.

    Of the environment, only the variables count that the project's code names.
    """
    files = (getattr(module, "__file__", None) or "" for module in list(sys.modules.values()))
    sources = (Path(file).read_bytes() for file in files if file.endswith(".py") and not is_library_file(file))
    named = {name.decode() for source in sources for name in re.findall(rb"""["'](\w+)["']""", source)}
    given = {
        "arguments": arguments,
        "settings": {str(name): settings[name] for name in settings if settings.getpriority(name)},
        "environment": {name: value for name, value in os.environ.items() if name in named},
    }
    found = {
        kind: {
            name: value for name, value in sorted(values.items()) if isinstance(value, str) and _is_secret(name, value)
        }
        for kind, values in given.items()
    }
    return found | {
        "users": {name: os.environ[name] for name in sorted(given["environment"]) if USER_NAME.search(name)}
    }


def _is_secret(name: str, value: str) -> bool:
    if value.lower() in ("", "0", "1", "true", "false") or name.startswith("BCACHE_"):
        return False
    if "://" in value:
        return bool(USERINFO.search(value) or SECRET_URL_NAME.search(name))
    may_be_key = USER_NAME.search(name) or name.lower().endswith("key")
    return bool(SECRET_NAME.search(name) or "proxy" in name.lower() or (may_be_key and looks_random(value)))


def tokens_in(request: Request, response: Response | None, ignored: Collection[str]) -> Iterator[tuple[str, bool]]:
    """Yield each secret value of an exchange, and whether it is a password."""
    for headers in [request.headers, response.headers] if response else [request.headers]:
        for raw_name, values in headers.items():
            name = raw_name.decode("latin-1").lower()
            for value in (value.decode("latin-1") for value in values):
                if name in ("cookie", "set-cookie"):
                    cookies = value.split(";")[: 1 if name == "set-cookie" else None]
                    yield from ((unquote(cookie.partition("=")[2]), False) for cookie in cookies)
                elif SECRET_NAME.search(name) or (
                    headers is request.headers and name[:2] == "x-" and looks_random(value)
                ):
                    yield value, False
    if password := urlsplit(request.url).password:
        yield unquote(password), True
    sent = [
        found
        for text in (request.url, request.body.decode(errors="replace"))
        for p in IN_REQUEST
        for found in p.finditer(text)
    ]
    is_login = any(PASSWORD_NAME.search(found["name"]) for found in sent)
    for found in sent:
        name, value = unquote(found["name"]), found["value"]
        value = unquote_plus(value) if found.re is IN_FORM else value
        if name in ignored or SECRET_NAME.search(name) or (is_login and looks_random(value)):
            yield value, bool(PASSWORD_NAME.search(name))


class Scrubber:
    """Replaces the secrets that it has been told of with their stand-ins."""

    def __init__(self, ignored: Collection[str], host_names: str = "") -> None:
        """A cookie may hold a word of `host_names`, which is no secret and has to stay in every URL."""
        self._ignored, self._host_names = ignored, host_names
        self._stand_ins: dict[str, str] = {}
        self._count = 0
        self._pattern: re.Pattern[str] | None = None

    def __bool__(self) -> bool:
        return bool(self._stand_ins)

    def add_password(self, value: str) -> str:
        """Take in a credential, and return its stand-in, which shows neither its length nor its kind."""
        if value not in self._stand_ins:
            stand_in = f"http://secret{self._next()}.invalid" if "://" in value else f"secret{self._next()}"
            for spelling in (
                value,
                quote(value, safe=""),
                quote_plus(value),
                html.escape(value),
                json.dumps(value)[1:-1],
            ):
                self._stand_ins.setdefault(spelling, stand_in)
        return self._stand_ins[value]

    def add_token(self, value: str, text: str) -> None:
        """Take in those words of a token that are in a text. No URL, HTML or JSON escapes a word."""
        for word in filter(text.__contains__, WORD.findall(value)):
            is_plain = len(word) <= 10 and word.isalpha() and word[1:].islower()
            if not (is_plain or word in self._stand_ins or word in self._host_names or word == REDACTED):
                digits = iter(f"1{self._next():0{max(len(re.sub('[_-]', '', word)) - 1, 1)}}")
                self._stand_ins[word] = "".join(char if char in "_-" else next(digits) for char in word)

    def add_handed_out(self, body: str) -> None:
        """Take in the tokens that a page gives under a telling name, even if the spider never sends them back."""
        for pattern in IN_FORM, IN_JSON, IN_TAG:
            for found in pattern.finditer(body):
                value = found["value"]
                if (
                    SECRET_NAME.search(found["name"])
                    and " " not in value
                    and (re.search(r"\d", value) or len(value) > 20)
                ):
                    self.add_token(unquote(value), value)

    def _next(self) -> int:
        self._count, self._pattern = self._count + 1, None
        return self._count

    def scrub(self, value: Any) -> Any:
        """Return a text, or JSON data, without the secrets."""
        if isinstance(value, dict):
            return {self.scrub(name): self.scrub(part) for name, part in value.items()}
        if isinstance(value, list):
            return [self.scrub(part) for part in value]
        if not isinstance(value, str):
            return value
        if self._stand_ins:
            self._pattern = self._pattern or re.compile("|".join(map(_as_word, sorted(self._stand_ins, key=len)[::-1])))
            value = self._pattern.sub(lambda found: self._stand_ins[found[0]], value)
        return redact(value, self._ignored)

    def scrub_header(self, name: str, value: str) -> str:
        """Like `scrub`, but a cookie also loses a value that is too plain to be replaced in the page's text."""
        cookie = re.match(r"[^=;]*=([^;]{4,})", value)
        if name.lower() == "set-cookie" and cookie and self.scrub(cookie[1]) == cookie[1]:
            value = value[: cookie.start(1)] + REDACTED + value[cookie.end(1) :]
        return str(self.scrub(value))


def _as_word(secret: str) -> str:
    """Return a pattern for a secret. A short one could be a part of any other word, and there it stays."""
    if len(secret) >= 12:
        return re.escape(secret)
    return rf"(?:(?<![A-Za-z0-9])|(?<=%[0-9A-F]{{2}})){re.escape(secret)}(?![A-Za-z0-9])"
