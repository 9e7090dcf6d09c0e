"""Reports on a core file, and on what killed its process."""

from __future__ import annotations

import os

from frametools.errors import UnreadableProcessError
from frametools.outside.images.core import CoreImage
from frametools.outside.program import OutsideProgram
from frametools.outside.symbols import find_runtime
from frametools.report.c_frames import CFrameReader
from frametools.report.collect import report_on
from frametools.report.model import CFrameRecord, FaultRecord, FrameRecord, Report, Stack
from frametools.report.wording import SIGNAL_FRAME, c_frame

# Those that leave a core, by Linux's numbers. A core that a debugger made has SIGSTOP, or none.
_FATAL_SIGNALS = {
    3: "SIGQUIT",
    4: "SIGILL",
    6: "SIGABRT",
    7: "SIGBUS",
    8: "SIGFPE",
    11: "SIGSEGV",
    31: "SIGSYS",
}
_BAD_ACCESSES = ("SIGBUS", "SIGSEGV")
_FEW = 5


def report_on_core(
    path: str, executable: str | None, mask: bool, is_brief: bool = False, native: bool = False
) -> Report:
    with CoreImage(path, executable) as image:
        try:
            program = OutsideProgram(image, find_runtime(image))
            report = report_on(program, mask, is_brief)
        except UnreadableProcessError:
            wanted = [each for each in image.stale if each == image.binaries()[0].path or "libpython" in each]
            if not wanted:
                raise
            problem = f"{image.title} needs {wanted[-1]!r}, which has moved or changed"
            raise UnreadableProcessError(f"{problem}: name it with --executable") from None
        reader = CFrameReader(report, program)
        if cause := _FATAL_SIGNALS.get(image.signal):
            stack, address = reader.add(image.signalled_thread), image.faulting_address
            handled = reader.handled_fault(image.signalled_thread)
            if image.was_sent and cause in _BAD_ACCESSES:  # A handler may have raised the signal again.
                address, handled = handled, None
            stack.fault, stack.is_idle = FaultRecord(cause, address), False
            report.stacks.sort(key=lambda each: each is not stack)
            report.notes[:0] = _obituary(stack, stack.fault, handled)
        for stack in report.stacks:  # Only its C frames can say whether such a thread was waiting.
            stack.is_blocked_in_c = stack.kind == "thread" and not (stack.waiting_for or stack.holds_gil)
        if native:
            reader.add_all()
        reader.add_innermost()
    return report


def _obituary(stack: Stack, fault: FaultRecord, handled: int | None) -> list[str]:
    """The signal, and the innermost frames from when it first came.

    `handled` is the address of an earlier fault, if it was that one's handler that died. faulthandler's often
    does, as it reads the frames of threads that are still running, and the earlier fault is the one to mend.
    """
    at = "" if fault.address is None else f" at address {fault.address:#x}"
    where = (
        f"thread {stack.name}" if stack.frames else f"thread {stack.name}, which was running no Python code"
    )
    called = (stack.frames[-1].c_frames if stack.frames else stack.c_frames)[::-1]
    names = [each.function for each in called]
    handler = names[: names.index(SIGNAL_FRAME) + 1] if SIGNAL_FRAME in names else []
    interrupted = _path(called[len(handler) :], stack.frames)
    earlier = None
    if handler and handled is not None:
        path, place = _path(called[: len(handler) - 1], []), f", in {interrupted}" if interrupted else ""
        earlier = f"It was handling an earlier fault at address {handled:#x}{place}."
    elif "raise" in handler and "abort" not in handler:
        path = interrupted  # The handler only passed the signal on, as faulthandler's does.
    else:
        path = _path(called, stack.frames)
    died = f"The process died of {fault.signal}{at}, in {where}."
    return [each for each in (died, path and f"It was in {path}.", earlier) if each]


def _path(called: list[CFrameRecord], frames: list[FrameRecord]) -> str:
    """A few C frames, innermost first, and the user's Python frame that called them."""
    path = [c_frame(each) for each in called if not each.plumbing][:_FEW]
    for frame in [each for each in frames if not each.library][-1:] or frames[-1:]:
        path.append(f"{frame.function} ({os.path.basename(frame.location.filename)}:{frame.location.lineno})")
    return ", under ".join(path)
