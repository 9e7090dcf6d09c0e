"""The calls that are open at one moment of a trace, and the exceptions that they are handling."""

from __future__ import annotations

import functools
from typing import Any

from frametools.bytecode.control import intercepts
from frametools.tracer.state.frame import TracedFrame
from frametools.trackers.core import Tracker
from frametools.trackers.core.shadows import Bridge


class CallStack:
    def __init__(self, bridge: Bridge) -> None:
        self.frames: list[TracedFrame] = []  # the outermost first
        # The exception that is being handled, if any. Each running generator adds an entry of its own.
        self.handled: list[Tracker | None] = [None]
        self.generators: list[Any] = []  # all that the trace has made
        self.originals: dict[object, Tracker] = {}  # the function behind each compiled one that was inlined
        self.depth_at_break = 0  # how many frames there were where the last break was met
        self._bridge = bridge

    @property
    def position(self) -> object:
        """The instruction that is being traced, with the calls that led to it."""
        return tuple((frame.code, frame.instruction.offset) for frame in self.frames)

    def handled_exception(self) -> Tracker | None:
        return next((error for error in reversed(self.handled) if error is not None), None)

    def may_catch(self) -> bool:
        """Whether any code of the function's would run if an exception were raised here."""
        if self._bridge.calls_running or self.handled_exception() is not None:
            return True
        return self.may_catch_unseen() or bool(self.catching())

    def may_catch_unseen(self) -> bool:
        """Whether something that is no frame's handler may act on it.

        C code passes on what a callback raises, unless that is a special method, as `__getitem__` ends a
        loop.
        """
        if self._bridge.calls_running and any(
            frame.code.co_name.startswith("__") for frame in self.frames[1:]
        ):
            return True
        return any(generator.runs_code_when_dropped for generator in self.generators)

    def catching(self) -> list[TracedFrame]:
        """The frames that are inside a `try` or `with`."""
        return [frame for frame in self.frames if frame.instruction.handler and _has_a_handler(frame)]


def _has_a_handler(frame: TracedFrame) -> bool:
    is_harmless = functools.partial(_only_leaves_errstate, frame)
    return intercepts(frame.lowered, frame.instruction.handler, is_harmless)


def _only_leaves_errstate(frame: TracedFrame, depths: list[int]) -> bool:
    """The graph's own `with` does that. `depths` say where on the stack the exit method may be."""
    held = [frame.stack[depth] for depth in depths if 0 <= depth < len(frame.stack)]
    method = next((each for each in held if each is not None), None)
    return method is not None and method.is_realized() and getattr(method, "leaves_errstate", False)
