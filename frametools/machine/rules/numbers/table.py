"""The table of the rules for numbers.

A rule takes the writer and then the operation's own arguments. It lists only the parameters that it handles.
Arguments that machine code computes arrive as the classes of values.py, and constants arrive as they are.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from frametools.machine.values import Unsupported

F = TypeVar("F", bound=Callable[..., Any])

NUMBER_RULES: dict[Any, Callable[..., Any]] = {}  # by the function that the program calls


def number_rule(*targets: Any) -> Callable[[F], F]:
    def register(lower: F) -> F:
        NUMBER_RULES.update(dict.fromkeys(targets, lower))
        return lower

    return register


def check_arguments(lower: Callable[..., Any], name: object, /, *args: Any, **kwargs: Any) -> None:
    """Refuses a call that doesn't fit the rule's signature."""
    try:
        inspect.signature(lower).bind(*args, **kwargs)
    except TypeError:
        raise Unsupported(f"{name} has no lowering with these arguments") from None
