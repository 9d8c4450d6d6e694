"""The Selenium driver that waits, scripts and spiders are given."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from selenium.webdriver import Remote
from selenium.webdriver.common.options import ArgOptions
from selenium.webdriver.remote.command import Command

FRAME_MOVES = (Command.SWITCH_TO_FRAME, Command.SWITCH_TO_PARENT_FRAME)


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
        self._shared = shared
        self._windows = windows
        # The commands that lead to where it is: one to its window, and then any to frames.
        self._moves: list[tuple[str, Any]] = [(Command.SWITCH_TO_WINDOW, {"handle": tab})]
        super().__init__(shared.driver.command_executor, options=ArgOptions())

    def start_session(self, capabilities: Any) -> None:
        """Join the browser's session, in place of starting one."""
        self.session_id = self._shared.driver.session_id
        self.caps = self._shared.driver.caps

    def execute(self, driver_command: Any, params: Any = None) -> Any:
        """Send a command, first going back to this driver's window and frame if another has moved away."""
        if self._shared.holder is not self and driver_command != Command.SWITCH_TO_WINDOW:
            self._go_back()
        own_params = params and dict(params)  # Selenium adds to the dict that it is given
        result = super().execute(driver_command, own_params)
        self._note_move(driver_command, params or {})
        return result

    def _go_back(self) -> None:
        self._shared.holder = None  # if a move fails, the browser is where nobody expects it
        for command, params in self._moves:
            super().execute(command, dict(params))
        self._shared.holder = self

    def _note_move(self, command: str, params: Any) -> None:
        if command == Command.SWITCH_TO_WINDOW:
            self._shared.holder = self
            self._moves = [(command, params)]
        elif command in FRAME_MOVES:
            self._moves.append((command, params))
        elif command == Command.GET:  # loading a page leaves every frame
            del self._moves[1:]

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
