"""Handles a signal without the program's knowing: `signal.getsignal` and `signal.signal` never show us.

Our handler *stands in* for the default action. The program may set a handler of its own, and when it puts
the default back, ours returns.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import signal
import sys
from collections.abc import Callable
from dataclasses import dataclass
from types import FrameType, ModuleType
from typing import Any

from frametools.native.system.handlers import keep_action


@dataclass
class _StandInHandler:
    handler: Callable[[int, FrameType | None], None]
    follow: Callable[[int, bool], None]  # It is told after each change whether the signal is to be heard.
    is_shared: bool  # The signal is heard even while the program has a handler for it.
    hidden: Any  # What the program is shown in place of `handler`.
    # It puts back a handler of C code's, which Python doesn't know of, unless the program has set another.
    restore: Callable[[], object] | None


def stand_in(
    number: int, handler: Callable[..., None], follow: Callable[[int, bool], None], is_shared: bool
) -> None:
    """A shared signal is taken even if it is ignored, or if C code handles it."""
    if number not in _stand_ins:
        current = _signal.getsignal(number)
        _stand_ins[number] = _StandInHandler(handler, follow, is_shared, current, keep_action(number))
        vars(signal)["_signal"] = _facade
        if is_shared or current == _signal.SIG_DFL:
            _signal.signal(number, current if callable(current) else handler)
    _announce(number)


def stand_down(number: int) -> None:
    if ours := _stand_ins.get(number):
        if _signal.getsignal(number) is ours.handler:
            _signal.signal(number, ours.hidden or _signal.SIG_DFL)
            if ours.restore:
                ours.restore()
        del _stand_ins[number]
    if not _stand_ins:
        vars(signal)["_signal"] = _signal


def hides_ignoring(number: int) -> bool:
    """Whether the program believes that the signal is ignored, although we handle it."""
    ours = _stand_ins.get(number)
    return ours is not None and ours.hidden == _signal.SIG_IGN and _signal.getsignal(number) is ours.handler


def _announce(number: int) -> None:
    ours, current = _stand_ins[number], _signal.getsignal(number)
    ours.follow(number, current is ours.handler or (ours.is_shared and callable(current)))


def _get(number: int, /) -> Any:
    current, ours = _signal.getsignal(number), _stand_ins.get(number)
    return ours.hidden if ours and current is ours.handler else current


def _set(number: int, handler: Any, /) -> Any:
    if not isinstance(number, int) or (ours := _stand_ins.get(number)) is None:
        return _signal.signal(number, handler)
    # A handler that puts the default back usually sends its signal again, and means to die of that.
    is_default = type(handler) is int and handler == _signal.SIG_DFL and not _is_running(_get(number))
    previous = _signal.signal(number, ours.handler if is_default else handler)
    shown = ours.hidden if previous is ours.handler else previous
    ours.hidden, ours.restore = _signal.SIG_DFL, None
    _announce(number)
    return shown


def _is_running(handler: object) -> bool:
    code, frame = getattr(handler, "__code__", None), sys._getframe().f_back
    while frame is not None and frame.f_code is not code:
        frame = frame.f_back
    return frame is not None


_stand_ins: dict[int, _StandInHandler] = {}
# The functions of `signal` look up `_signal` at each call, under whatever name the program has imported them.
# That module itself is left alone, since tracing replaces the same two functions there.
_facade = ModuleType("_signal")
vars(_facade).update(vars(_signal), getsignal=_get, signal=_set)
