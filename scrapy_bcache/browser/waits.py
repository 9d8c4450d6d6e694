"""Wait conditions as data, so that a request keeps its own through a queue on disk or in Redis.

`presence_of_element_located(("id", "price"))` gives a closure, which can't be pickled. But the call that made it can
be read back from the closure, and made again on the other side.
"""

import pickle
from collections.abc import Callable
from importlib import import_module
from typing import Any

from ..model.code.calls import PLAIN, SELENIUM, selenium_call
from .errors import UnstorableWait

Condition = Callable[[Any], Any]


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
