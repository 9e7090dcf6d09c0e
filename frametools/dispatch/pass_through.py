"""What `compile` returns for a callable that can't be traced."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any

from typing_extensions import override

from frametools.trackers import PartialTracker


def pass_through(fn: Any) -> Callable[..., Any]:
    """A new object, which can be given `cache_info`. It adds no frame, so warnings name the real caller."""
    if type(fn) is not FunctionType:
        return PassThrough(fn)
    twin = FunctionType(fn.__code__, fn.__globals__, None, fn.__defaults__, fn.__closure__)
    twin.__kwdefaults__ = copy.copy(fn.__kwdefaults__)
    return twin  # still a generator or coroutine function, to `inspect`


class PassThrough(functools.partial[Any]):
    """`partial` makes the call from C. The rest binds and pickles as a function does."""

    __qualname__: str

    # This is an override only from 3.14, where `partial` binds too.
    def __get__(self, instance: object, owner: type | None = None) -> Any:  # type: ignore[explicit-override, unused-ignore]
        return self if instance is None else MethodType(self, instance)

    @override
    def __reduce__(self) -> str:
        return getattr(self, "__qualname__", type(self.func).__qualname__)


class PassThroughTracker(PartialTracker):
    """Lets another compiled function inline the callable behind it."""

    _cpython_type = PassThrough
