"""The `data/` of a policy in an S3-compatible object store."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar
from urllib.parse import parse_qsl, unquote, urlsplit

from ..errors import ConfigError, StoreError

try:
    from obstore.exceptions import BaseError
    from obstore.store import S3Store
except ImportError:
    raise ConfigError("an object store needs the s3 extra: install scrapy-bcache[s3]") from None

T = TypeVar("T")
PARALLEL_REQUESTS = 8


class Bucket:
    def __init__(self, url: str, policy: str) -> None:
        parts = urlsplit(url)
        if parts.scheme != "s3" or not parts.hostname:
            raise ConfigError("the data URL must be a folder, file://FOLDER or s3://BUCKET/PREFIX")
        options: dict[str, Any] = dict(parse_qsl(parts.query))
        if parts.username:
            options.update(access_key_id=unquote(parts.username), secret_access_key=unquote(parts.password or ""))
        prefix = f"{parts.path}/{policy}/data".replace("//", "/").strip("/")
        self.label = f"{options.get('endpoint', '')} {parts.hostname}/{prefix}"
        try:
            self._store = S3Store(
                parts.hostname,
                prefix=prefix,
                client_options={"allow_http": True, "connect_timeout": timedelta(seconds=5)},
                retry_config={"max_retries": 2, "retry_timeout": timedelta(seconds=10)},
                **options,
            )
        except (BaseError, ValueError, TypeError) as error:
            raise ConfigError(f"the data URL is wrong: {str(error).splitlines()[0]}") from None

    def read(self, name: str) -> bytes | None:
        with _failures():
            try:
                return bytes(self._store.get(name).bytes())
            except FileNotFoundError:
                return None

    def write(self, files: Mapping[str, bytes]) -> None:
        _in_parallel(lambda name: self._store.put(name, files[name]), files)

    def missing(self, names: Collection[str]) -> list[str]:
        return [name for name, there in zip(names, _in_parallel(self._exists, names), strict=True) if not there]

    def _exists(self, name: str) -> bool:
        try:
            self._store.head(name)
        except FileNotFoundError:
            return False
        return True

    def delete(self, names: Collection[str]) -> None:
        if names:
            with _failures():
                self._store.delete(list(names))

    def names(self) -> Iterator[str]:
        with _failures():
            for chunk in self._store.list():
                yield from (file["path"] for file in chunk)


def _in_parallel(call: Callable[[str], T], names: Iterable[str]) -> list[T]:
    with _failures(), ThreadPoolExecutor(PARALLEL_REQUESTS) as pool:
        return list(pool.map(call, names))


@contextmanager
def _failures() -> Iterator[None]:
    try:
        yield
    except BaseError as error:
        raise StoreError(f"object store: {str(error).splitlines()[0]}") from None
