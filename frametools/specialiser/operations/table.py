"""The tables of the fast forms."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from frametools.native.layouts import objects

F = TypeVar("F", bound=Callable[..., Any])


class BuiltinRule(NamedTuple):
    """It takes the writer and the arguments, and gives the result, or None if it has ended the operation."""

    write: Callable[..., Any]
    function: Any


OPERATIONS: dict[str, Callable[[Any, Any], None]] = {}  # by the name in bytecode/operations.py
BUILTINS: dict[int, BuiltinRule] = {}  # by `key_of` what is called
_HAVE_DEFINITIONS = (type(len), type(list.append))


def operation(*names: str) -> Callable[[F], F]:
    def register(write: F) -> F:
        OPERATIONS.update(dict.fromkeys(names, write))
        return write

    return register


def key_of(function: Any) -> int:
    """A method has the same, whichever object it is bound to. But each class's `__new__` is another."""
    has_definition = issubclass(type(function), _HAVE_DEFINITIONS) and function.__name__ != "__new__"
    return objects.definition_of(function) if has_definition else id(function)


def builtin(*functions: Any) -> Callable[[F], F]:
    def register(write: F) -> F:
        BUILTINS.update({key_of(function): BuiltinRule(write, function) for function in functions})
        return write

    return register
