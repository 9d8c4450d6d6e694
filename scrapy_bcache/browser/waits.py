"""Wait conditions as data, so that a request keeps its own through a queue on disk or in Redis.

`presence_of_element_located(("id", "price"))` gives a closure, which can't be pickled. But the call that made it can
be read back from the closure, and made again on the other side.
"""

import inspect
import pickle
from collections.abc import Callable
from importlib import import_module
from types import FunctionType
from typing import Any, NamedTuple

from .errors import UnstorableWait

Condition = Callable[[Any], Any]

SELENIUM = "selenium.webdriver.support.expected_conditions"
PLAIN = (type(None), bool, int, float, str, bytes)


class SeleniumCall(NamedTuple):
    """The call of one of Selenium's `expected_conditions` that made a condition."""

    name: str
    arguments: list[Any]


def to_queued(value: Any) -> Any:
    """Put a condition in a form that can be pickled. Its arguments may be conditions too, as with `any_of`."""
    if isinstance(value, PLAIN):
        return value
    if isinstance(value, tuple | list):
        return tuple(map(to_queued, value))
    if call := selenium_call(value):
        return {"name": call.name, "arguments": to_queued(call.arguments)}
    return _Custom(value)


def from_queued(value: Any) -> Any:
    """Undo `to_queued`."""
    if isinstance(value, tuple | list):
        return tuple(map(from_queued, value))
    if isinstance(value, dict):
        make_condition = getattr(import_module(SELENIUM), value["name"])
        return make_condition(*from_queued(value["arguments"]))
    if isinstance(value, _Custom):
        return value.condition
    return value


class _Custom:
    """A condition of the user's own, which fails clearly if a queue can't pickle it."""

    def __init__(self, condition: Any) -> None:
        self.condition = condition

    def __deepcopy__(self, memo: object) -> "_Custom":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        try:
            pickle.dumps(self.condition)
        except Exception:
            name = getattr(self.condition, "__qualname__", type(self.condition).__qualname__)
            raise UnstorableWait(
                f"wait_until={name} can't be stored in a queue; "
                "use one of Selenium's expected_conditions or a module-level function"
            ) from None
        return _Custom, (self.condition,)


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
