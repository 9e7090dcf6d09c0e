"""What the reading functions accept, and whether this interpreter can be read."""

from __future__ import annotations

import sys
from types import AsyncGeneratorType, CoroutineType, FrameType, GeneratorType, TracebackType

from frametools.errors import UnsupportedInterpreterError
from frametools.frames.classes import class_name

TYPE_CHECKING = False  # importing typing would slow the first read of a frame
if TYPE_CHECKING:
    # The abstract types are what annotations usually call generators and coroutines.
    from collections.abc import AsyncIterator, Awaitable, Iterator
    from typing import Any, TypeAlias

    Target: TypeAlias = FrameType | TracebackType | Iterator[Any] | Awaitable[Any] | AsyncIterator[Any] | None

try:
    import frametools.native.slots.reader  # noqa: F401
except UnsupportedInterpreterError as error:
    PROBLEM: str | None = str(error)
else:
    PROBLEM = None

EXPECTED = "a frame, generator, coroutine, async generator or traceback"


def require_layout() -> None:
    if PROBLEM:
        raise UnsupportedInterpreterError(PROBLEM)


def resolve(target: object, expected: str = EXPECTED) -> Any:
    """The frame or generator that a target stands for. None is whoever called this function's caller."""
    kind = type(target)
    if kind is FrameType or kind is GeneratorType or kind is CoroutineType or kind is AsyncGeneratorType:
        return target
    if target is None:
        return sys._getframe(2)
    if type(target) is TracebackType:
        return target.tb_frame
    raise TypeError(f"expected {expected}, not {class_name(target)}")
