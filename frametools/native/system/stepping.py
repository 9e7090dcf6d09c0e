"""Has CPython call machine code before each instruction of chosen functions, for a while.

The callee can't be Python, as signal handlers and other threads would then run between any two instructions.
From 3.12 this uses `sys.monitoring`, where an instruction that has been seen enough costs nothing more.
In 3.11 it is a trace function, which only the present thread has.
"""

from __future__ import annotations

import contextlib
import ctypes
import itertools
import sys
from collections.abc import Callable, Iterable
from types import CodeType
from typing import Any

from frametools.native.system.foreign import ARGUMENT_ARRAY, builtin_function, c_function

_monitoring: Any = getattr(sys, "monitoring", None)
HAS_MONITORING = _monitoring is not None
ENOUGH = _monitoring.DISABLE if HAS_MONITORING else None  # A callback returns this, to hear no more.
_TOOLS = (5, 4, 3)  # The first is meant for optimisers, and the others have no use assigned.
_NUMBERS = itertools.count(1)
_UNDER_WAY: set[Stepping] = set()


class _Owner(tuple[object, ...]):
    """In 3.11 `sys.gettrace` gives this. A program may put it back later, and CPython then calls it."""

    __slots__ = ()

    def __call__(self, *event: object) -> None:
        if sys.gettrace() is self:
            sys.settrace(None)


class Stepping:
    """`callback` is the address of machine code, which gets `owner` first.

    In 3.11 it is a `Py_tracefunc`, and finds new code itself. Otherwise it gets an array of the code and the
    offset, and `meet` hears of each function that starts.

    Any thread or signal handler may stop it at any moment, so a lock could deadlock. Instead, whoever
    finds that the tool has been freed meanwhile, as a `ValueError` tells, has nothing left to do.
    """

    def __init__(self, callback: int, owner: tuple[object, ...], meet: Callable[[CodeType], object]) -> None:
        self._callback, self._owner, self._meet = callback, _Owner(owner), meet
        self._tool: int | None = None
        self._name = f"frametools {next(_NUMBERS)}"  # It mustn't free a tool that a later one has taken.
        self._codes: list[CodeType] = []
        self._is_stopped = False

    def start(self, codes: Iterable[CodeType]) -> bool:
        """False if a debugger or some other tool is in the way."""
        if sys.gettrace() is not None:
            return False
        if not HAS_MONITORING:
            signature = ctypes.PYFUNCTYPE(None, ctypes.c_void_p, ctypes.py_object)
            signature(c_function("PyEval_SetTrace"))(self._callback, self._owner)
            return True
        for other in _UNDER_WAY.copy():  # A race between threads may have made its owner lose sight of it.
            other.stop()
        _UNDER_WAY.add(self)
        free = [tool for tool in _TOOLS if _monitoring.get_tool(tool) is None]
        if not free:
            return False
        try:
            self._use(free[0])
        except ValueError:  # Another thread has taken that tool, or has stopped this.
            return False
        for code in codes:
            self.include(code)
        if self._is_stopped:  # That may have come before the tool was taken.
            self.stop()
        return not self._is_stopped

    def _use(self, tool: int) -> None:
        self._tool, events = tool, _monitoring.events
        _monitoring.use_tool_id(tool, self._name)
        callback = builtin_function(self._callback, ARGUMENT_ARRAY, self._owner)
        _monitoring.register_callback(tool, events.INSTRUCTION, callback)
        _monitoring.register_callback(tool, events.PY_START, self._on_start)
        _monitoring.restart_events()
        _monitoring.set_events(tool, events.PY_START)

    def hear_again(self) -> None:
        """Of the instructions that have been seen enough."""
        if not self._is_stopped:
            _monitoring.restart_events()

    def _on_start(self, code: CodeType, offset: int) -> object:
        self._meet(code)
        return ENOUGH

    def include(self, code: CodeType) -> None:
        if (tool := self._tool) is not None and not self._is_stopped:
            self._codes.append(code)
            with contextlib.suppress(ValueError):
                _monitoring.set_local_events(tool, code, _monitoring.events.INSTRUCTION)

    def stop(self) -> None:
        """It can be called again, if a signal handler has cut it short."""
        self._is_stopped = True
        if not HAS_MONITORING and sys.gettrace() is self._owner:
            sys.settrace(None)
        if (tool := self._tool) is not None and _monitoring.get_tool(tool) == self._name:
            try:
                self._free(tool)
            except ValueError:
                if _monitoring.get_tool(tool) == self._name:  # So a signal handler has raised it.
                    raise
        self._codes = []
        _UNDER_WAY.discard(self)

    def _free(self, tool: int) -> None:
        _monitoring.set_events(tool, 0)
        for code in self._codes:
            _monitoring.set_local_events(tool, code, 0)
        for event in _monitoring.events.INSTRUCTION, _monitoring.events.PY_START:
            _monitoring.register_callback(tool, event, None)
        _monitoring.free_tool_id(tool)
