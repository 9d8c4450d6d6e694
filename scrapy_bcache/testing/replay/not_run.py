"""Sum up the parts of a project that shape its items and that a replay doesn't run: pipelines, extensions, feeds.

`diff` can't say what an edit of those changes. With a digest of each from both sides, it can say that there is one.
"""

import json
import os
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

from scrapy.settings import BaseSettings

from .definitions import Definition
from .isolation import is_ours, path_of, runs
from .job import Pipelines

ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")  # in an object's `repr`, and different in each process


@dataclass(frozen=True)
class NotRun:
    """A text for each part that is equal on two sides if the part is."""

    pipelines: dict[str, str] = field(default_factory=dict)  # by their paths
    extensions: dict[str, str] = field(default_factory=dict)  # One may prepare the spider, or make requests.
    feed_settings: dict[str, str] = field(default_factory=dict)  # by their names

    @classmethod
    def of(cls, settings: BaseSettings, running: Pipelines) -> "NotRun":
        """`settings` are the project's, before the replay has had its last word."""
        return cls(
            pipelines=_idle_components(settings, "ITEM_PIPELINES", running),
            extensions=_idle_components(settings, "EXTENSIONS", Pipelines(running.all_of_them)),
            feed_settings={name: _text(value) for name, value in _feed_settings(settings)},
        )


def differing(old: dict[str, str], new: dict[str, str]) -> list[str]:
    """Return the parts that have been edited, added or removed."""
    return sorted(name for name in {*old, *new} if old.get(name) != new.get(name))


def _idle_components(settings: BaseSettings, setting: str, running: Pipelines) -> dict[str, str]:
    return {
        path_of(component): _text([order, _code_of(component, settings)])
        for component, order in settings.getdict(setting).items()
        if order is not None and not is_ours(component) and not runs(component, running)
    }


def _feed_settings(settings: BaseSettings) -> Iterator[tuple[str, Any]]:
    """Yield those that say what is in a feed. Where it goes doesn't count."""
    for name in settings:
        if str(name).startswith("FEED_EXPORT_"):
            yield str(name), settings[name]
    yield "FEEDS", list(settings.getdict("FEEDS").values())
    exporters = settings.getdict("FEED_EXPORTERS")
    yield "FEED_EXPORTERS", {name: one and _code_of(one, settings) for name, one in exporters.items()}


def _code_of(component: Any, settings: BaseSettings) -> list[Any]:
    """Return a component's path, the digest of its code, and the settings that the code names."""
    definition = Definition(path_of(component))
    named = {name: settings[name] for name in sorted(definition.strings) if name in settings}
    # The two sides of a diff are in different folders.
    return [path_of(component), definition.digest, {name: one for name, one in named.items() if not _is_path(one)}]


def _is_path(value: Any) -> bool:
    return isinstance(value, os.PathLike) or (isinstance(value, str) and os.path.isabs(value))


def _text(value: Any) -> str:
    return json.dumps(_plain(value)).replace(json.dumps(os.getcwd())[1:-1], "")


def _plain(value: Any) -> Any:
    if isinstance(value, dict | BaseSettings):
        return [[_plain(name), _plain(value[name])] for name in value]
    if isinstance(value, set | frozenset):
        return sorted(map(_text, value))
    if isinstance(value, Collection) and not isinstance(value, str | bytes):
        return [_plain(member) for member in value]
    if hasattr(value, "__qualname__"):
        return value.__qualname__
    return ADDRESS.sub("", repr(value))
