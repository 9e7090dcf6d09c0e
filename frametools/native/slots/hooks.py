"""Runs a callback just before chosen instructions, by whichever means the interpreter offers."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import contextmanager
from types import CodeType, FrameType
from typing import Any

Callback = Callable[[FrameType, int], None]
Sites = Mapping[int, tuple[CodeType, Container[int]]]  # by the code's id: the code, and offsets in it

if sys.version_info >= (3, 12):
    _lock = threading.RLock()
    _watches: list[tuple[Sites, Callback]] = []
    _tool = -1
    _INSTRUCTION = sys.monitoring.events.INSTRUCTION

    def _dispatch(code: CodeType, offset: int) -> None:
        for sites, callback in tuple(_watches):
            if id(code) in sites and offset in sites[id(code)][1]:
                callback(sys._getframe(1), offset)

    def _claim_tool() -> int:
        for tool in (4, 3, 5, 2, 1, 0):  # 3 and 4 come first, as CPython reserves them for no kind of tool
            if sys.monitoring.get_tool(tool) is None:
                sys.monitoring.use_tool_id(tool, "frametools")
                sys.monitoring.register_callback(tool, _INSTRUCTION, _dispatch)
                return tool
        raise RuntimeError("all six sys.monitoring tool identifiers are in use")

    @contextmanager
    def before_instructions(sites: Sites, callback: Callback) -> Iterator[None]:
        """Calls `callback(frame, offset)` in every thread. All watches share one monitoring tool."""
        global _tool
        watch = sites, callback
        with _lock:
            if not _watches:
                _tool = _claim_tool()
            _watches.append(watch)
            for code, _ in sites.values():
                sys.monitoring.set_local_events(_tool, code, _INSTRUCTION)
        try:
            yield
        finally:
            with _lock:
                _watches[:] = [other for other in _watches if other is not watch]
                for key, (code, _) in sites.items():
                    if not any(key in others for others, _ in _watches):
                        sys.monitoring.set_local_events(_tool, code, 0)
                if not _watches:
                    sys.monitoring.register_callback(_tool, _INSTRUCTION, None)
                    sys.monitoring.free_tool_id(_tool)

else:

    class _TraceHook:
        """A trace function that passes every event on to the one that it displaced."""

        def __init__(self, sites: Sites, callback: Callback) -> None:
            self.sites, self.callback = sites, callback
            self.displaced: Any = sys.gettrace()
            self.active = True

        def __call__(self, frame: FrameType, event: str, arg: object) -> Any:
            other = self.displaced(frame, event, arg) if self.displaced else None
            if self.active and sys.gettrace() is self.displaced:
                sys.settrace(self)  # a tracer written in C reinstalls itself when it is called
            if not self.active or id(frame.f_code) not in self.sites:
                return other
            offsets = self.sites[id(frame.f_code)][1]
            other_wants_opcodes, frame.f_trace_opcodes = frame.f_trace_opcodes, True

            def local(frame: FrameType, event: str, arg: object) -> Any:
                nonlocal other
                if event == "opcode" and self.active and frame.f_lasti in offsets:
                    self.callback(frame, frame.f_lasti)
                if other and (event != "opcode" or other_wants_opcodes):
                    other = other(frame, event, arg) or other
                if event == "return":  # a yield too; resuming sends a new call event, which sets this again
                    frame.f_trace_opcodes = other_wants_opcodes
                return local

            return local

    @contextmanager
    def before_instructions(sites: Sites, callback: Callback) -> Iterator[None]:
        """Calls `callback(frame, offset)` in frames that this thread enters or resumes from now on."""
        tracer = _TraceHook(sites, callback)
        sys.settrace(tracer)
        try:
            yield
        finally:
            tracer.active = False
            installed: object = sys.gettrace()
            if installed is tracer:
                while isinstance(tracer.displaced, _TraceHook) and not tracer.displaced.active:
                    tracer = tracer.displaced
                sys.settrace(tracer.displaced)
