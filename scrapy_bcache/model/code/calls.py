"""Find out what a closure was made of, such as one of Selenium's wait conditions."""

import inspect
from types import FunctionType
from typing import Any, NamedTuple

SELENIUM = "selenium.webdriver.support.expected_conditions"
PLAIN = (type(None), bool, int, float, str, bytes)


class SeleniumCall(NamedTuple):
    """The call of one of Selenium's `expected_conditions` that made a condition."""

    name: str
    arguments: list[Any]


def selenium_call(value: Any) -> SeleniumCall | None:
    """Return the call that made a condition, or None if it isn't Selenium's or hasn't kept all its arguments."""
    if not isinstance(value, FunctionType) or value.__module__ != SELENIUM:
        return None
    name, _, _ = value.__qualname__.partition(".")  # as in `title_is.<locals>._predicate`
    parameters = inspect.signature(value.__globals__[name]).parameters
    captured = captured_by(value)
    arguments: list[Any] = []
    for parameter in parameters.values():
        if parameter.name not in captured:
            return None
        if parameter.kind is parameter.VAR_POSITIONAL:
            arguments.extend(captured[parameter.name])
        else:
            arguments.append(captured[parameter.name])
    return SeleniumCall(name, arguments)


def captured_by(function: FunctionType) -> dict[str, Any]:
    """Return the variables of enclosing functions that a function uses."""
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    return {name: cell.cell_contents for name, cell in cells}
