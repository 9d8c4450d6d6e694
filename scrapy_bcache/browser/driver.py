"""The Selenium driver that waits, scripts and spiders are given."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from selenium.webdriver import Remote
from selenium.webdriver.common.options import ArgOptions
from selenium.webdriver.remote.command import Command

MOVES = (Command.SWITCH_TO_WINDOW, Command.SWITCH_TO_FRAME, Command.SWITCH_TO_PARENT_FRAME)


@dataclass
class SharedDriver:
    """A browser's own driver, and the `TabDriver` that last sent a command through it."""

    driver: Any
    holder: "TabDriver | None" = None


class TabDriver(Remote):
    """A driver that behaves as if its tab, and the windows that the tab opens, were all of the browser.

    Selenium has one current window and frame for a whole browser. When several callbacks take turns with
    one browser, each of their drivers goes back to where it was before it sends a command.
    """

    def __init__(self, shared: SharedDriver, tab: str, windows: Callable[[], list[str]]) -> None:
        self._shared, self._windows = shared, windows
        self._moves: list[tuple[str, Any]] = [(Command.SWITCH_TO_WINDOW, {"handle": tab})]
        super().__init__(shared.driver.command_executor, options=ArgOptions())

    def start_session(self, capabilities: Any) -> None:
        """Join the browser's session, in place of starting one."""
        self.session_id, self.caps = self._shared.driver.session_id, self._shared.driver.caps

    def execute(self, driver_command: Any, params: Any = None) -> Any:
        """Send a command, first going back to this driver's window and frame if another has moved away."""
        if self._shared.holder is not self and driver_command != Command.SWITCH_TO_WINDOW:
            self._shared.holder = None
            for move, arguments in self._moves:
                super().execute(move, dict(arguments))
            self._shared.holder = self
        result = super().execute(driver_command, params and dict(params))
        if driver_command == Command.SWITCH_TO_WINDOW:
            self._shared.holder, self._moves = self, []
        elif driver_command == Command.GET:
            del self._moves[1:]
        if driver_command in MOVES:
            self._moves.append((driver_command, params or {}))
        return result

    @property
    def has_moved(self) -> bool:
        """Whether it has switched to a frame."""
        return len(self._moves) > 1

    @property
    def window_handles(self) -> list[str]:
        return self._windows()

    def __getattr__(self, name: str) -> Any:
        # A driver from the user's factory may have more methods.
        return getattr(self._shared.driver, name)
