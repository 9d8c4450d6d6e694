"""The `data/` of a policy in an S3-compatible object store."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import parse_qsl, unquote

from ..errors import ConfigError, StoreError
from . import hanging

try:
    from obstore.exceptions import BaseError
    from obstore.store import S3Store
except ImportError:
    raise ConfigError("an object store needs the s3 extra: install scrapy-bcache[s3]") from None

T = TypeVar("T")
PARALLEL_REQUESTS = 8
# Not urlsplit, which would end the credentials at a slash. About half of AWS's secrets have one.
URL = re.compile(
    r"s3://(?:(?P<key>[^:/]+):(?P<secret>.*?)@)?(?P<bucket>[\w.-]+)(?P<path>/[^?]*)?(?:\?(?P<query>.*))?", re.IGNORECASE
)
# obstore's options, by the Scrapy settings that give them.
CREDENTIAL_OPTIONS = {
    "AWS_ACCESS_KEY_ID": "access_key_id",
    "AWS_SECRET_ACCESS_KEY": "secret_access_key",
    "AWS_SESSION_TOKEN": "session_token",
}
SERVER_OPTIONS = {"AWS_ENDPOINT_URL": "endpoint", "AWS_REGION_NAME": "region"}


class Bucket:
    """The files of one policy, under the prefix of an `s3://` URL."""

    def __init__(self, url: str, policy: str, settings: Mapping[str, str]) -> None:
        """`settings` are Scrapy's AWS_* settings. The URL beats them, and they beat the environment."""
        bucket, path, options = _parse(url)
        options = _options_from(settings, given=options) | options
        prefix = f"{path}/{policy}/data".replace("//", "/").strip("/")
        self.label = f"{options.get('endpoint', '')} {bucket}/{prefix}"
        self._breaker = hanging.Breaker("object store", lambda: self._exists("probe"))
        client: Any = {
            "allow_http": True,
            "connect_timeout": timedelta(seconds=5),
            "timeout": timedelta(seconds=hanging.TIMEOUT_SECONDS),
            **_verification(settings.get("AWS_VERIFY", "")),
        }
        try:
            self._store = S3Store(
                bucket,
                prefix=prefix,
                client_options=client,
                retry_config={"max_retries": 2, "retry_timeout": timedelta(seconds=10)},
                **options,
            )
        except (BaseError, ValueError, TypeError) as error:
            raise ConfigError(f"the data URL is wrong: {_first_line(error)}") from None

    def read(self, name: str) -> bytes | None:
        with self._failures():
            try:
                return bytes(self._store.get(name).bytes())
            except FileNotFoundError:
                return None

    def write(self, files: Mapping[str, bytes]) -> None:
        self._in_parallel(lambda name: self._store.put(name, files[name]), files)

    def missing(self, names: Collection[str]) -> list[str]:
        answers = self._in_parallel(self._exists, names)
        return [name for name, exists in zip(names, answers, strict=True) if not exists]

    def _exists(self, name: str) -> bool:
        try:
            self._store.head(name)
        except FileNotFoundError:
            return False
        return True

    def delete(self, names: Collection[str]) -> None:
        if names:
            with self._failures():
                self._store.delete(list(names))

    def names(self) -> Iterator[str]:
        with self._failures():
            for chunk in self._store.list():
                yield from (file["path"] for file in chunk)

    def _in_parallel(self, call: Callable[[str], T], names: Collection[str]) -> list[T]:
        if not names:
            return []
        with self._failures(), ThreadPoolExecutor(PARALLEL_REQUESTS) as pool:
            return list(pool.map(call, names))

    @contextmanager
    def _failures(self) -> Iterator[None]:
        try:
            with self._breaker.guard():
                yield
        except BaseError as error:
            raise StoreError(f"object store: {_first_line(error)}") from None


def _first_line(error: Exception) -> str:
    line, _, _ = str(error).partition("\n")
    return line


def _options_from(settings: Mapping[str, str], given: Collection[str]) -> dict[str, Any]:
    """Return obstore's options for those of Scrapy's settings that the URL has left open."""

    def is_given(option: str) -> bool:
        return any(option in name for name in given)  # obstore takes `region` as `aws_region` too

    # One user's key doesn't go with another's token.
    usable = SERVER_OPTIONS if is_given("access_key") else SERVER_OPTIONS | CREDENTIAL_OPTIONS
    return {option: settings[name] for name, option in usable.items() if settings.get(name) and not is_given(option)}


def _verification(setting: str) -> dict[str, Any]:
    """Return obstore's options for AWS_VERIFY, which is a truth value or the path of a certificate."""
    if setting.lower() in ("", "none", "true", "1"):
        return {"allow_invalid_certificates": False}
    if setting.lower() in ("false", "0"):
        return {"allow_invalid_certificates": True}
    try:
        return {"root_certificate": Path(setting).read_bytes()}
    except OSError as error:
        raise ConfigError(f"AWS_VERIFY is {setting}: {error.strerror}") from None


def _parse(url: str) -> tuple[str, str, dict[str, Any]]:
    """Return the bucket, the path and obstore's options. No error quotes the URL, as any part may be a secret."""
    parts = URL.fullmatch(url)
    if parts is None:
        raise ConfigError("the data URL must be a folder, file:///FOLDER or s3://[KEY:SECRET@]BUCKET/PREFIX")
    options = dict(parse_qsl((parts["query"] or "").replace("+", "%2B")))  # tokens have plus signs, and no spaces
    if parts["key"]:
        if "@" in url[parts.end("bucket") :]:
            raise ConfigError(
                "the data URL has more than one @; write that in the secret as %40, "
                "or give the credentials as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
            )
        options.update(access_key_id=unquote(parts["key"]), secret_access_key=unquote(parts["secret"]))
    return parts["bucket"].lower(), parts["path"] or "", options
