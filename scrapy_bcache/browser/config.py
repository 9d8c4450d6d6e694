"""Which browser to run, and how."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from scrapy_bcache.errors import ConfigError

NAMES = ("firefox", "chromium", "chrome")
PROFILE_OPTIONS = ("user-data-dir", "profile")


@dataclass(frozen=True)
class BrowserConfig:
    name: str | None = None  # None takes the first one installed
    driver_path: str | None = None
    browser_path: str | None = None
    arguments: tuple[str, ...] = ()
    remote: str | None = None
    factory: Callable[[], Any] | None = None
    headless: bool = True
    verify_certificates: bool = True

    def check(self) -> None:
        if self.name not in (None, *NAMES):
            raise ConfigError(
                f"the browser is {self.name!r}; use firefox, chromium or chrome, or give a driver factory"
            )
        for option in filter(self.has_option, PROFILE_OPTIONS):
            raise ConfigError(
                f"the browser argument --{option} can't apply, as pages load in private sessions; "
                "remove it, and put any login cookies in the request"
            )

    def has_option(self, name: str) -> bool:
        return any(argument.lstrip("-").partition("=")[0] == name for argument in self.arguments)
