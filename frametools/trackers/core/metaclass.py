"""The metaclass of trackers, and the table from Python types to tracker classes."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from typing import Any, ClassVar

from frametools.frames.classes import type_name
from frametools.trackers.core.failures import AsPythonConstantNotImplementedError, Unbuildable

by_type: dict[int, tuple[type, type[Any]]] = {}  # by id: a metaclass may define __hash__


class _Active(threading.local):
    def __init__(self) -> None:
        self.calls: set[tuple[int, object]] = set()


_active = _Active()
_ON_REENTRY: dict[str, Callable[[Any], Exception]] = {
    "as_python_constant": lambda vt: AsPythonConstantNotImplementedError(vt, "it refers to itself"),
    "reconstruct": lambda vt: Unbuildable(vt, f"{vt.python_type_name()} that refers to itself"),
}


def _protected(method: Callable[..., Any], failure: Callable[[Any], Exception]) -> Callable[..., Any]:
    """Makes `method` raise `failure` if it comes back to the same tracker, as on a list that holds itself.

    The key includes the method, so that an override may still call `super()`.
    """

    @functools.wraps(method)
    def protected(self: object, *args: Any, **kwargs: Any) -> Any:
        key, calls = (id(self), method), _active.calls
        if key in calls:
            raise failure(self)
        try:
            calls.add(key)
            return method(self, *args, **kwargs)
        finally:
            calls.discard(key)

    return protected


class VariableTrackerMeta(type):
    all_subclasses: ClassVar[list[type]] = []

    def __init__(cls, name: str, bases: tuple[type, ...], namespace: dict[str, Any], **kwargs: Any) -> None:
        super().__init__(name, bases, namespace, **kwargs)
        VariableTrackerMeta.all_subclasses.append(cls)
        for method, failure in _ON_REENTRY.items():
            if method in namespace:
                setattr(cls, method, _protected(namespace[method], failure))
        modelled = namespace.get("_cpython_type") or ()
        python_types = modelled if isinstance(modelled, tuple) else (modelled,)
        for python_type in python_types:
            if not isinstance(python_type, type):
                raise TypeError(f"{name}._cpython_type must be a class or a tuple of classes")
            by_type[id(python_type)] = python_type, cls

    def __instancecheck__(cls, instance: Any) -> bool:
        """A lazy tracker is realised first, so that `isinstance` answers for the tracker behind it."""
        kind = type(instance)
        if type.__subclasscheck__(cls, kind):
            return True
        is_lazy = issubclass(type(kind), VariableTrackerMeta) and kind._is_lazy
        if not is_lazy or getattr(cls, "_no_implicit_realize", False):
            return False
        return type.__subclasscheck__(cls, type(instance.realize()))


def print_cpython_to_vt_mapping() -> None:
    rows = sorted((type_name(python_type), cls.__name__) for python_type, cls in by_type.values())
    width = max(len(name) for name, _ in rows)
    print("\n".join(f"{name:{width}}  {tracker}" for name, tracker in rows))
