"""Adds C frames to a finished report on another process or a core."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterable, Iterator
from itertools import takewhile
from typing import TYPE_CHECKING

from frametools.frames.values import attempt
from frametools.location import inert
from frametools.outside.c_stacks.threads import CStack, CStacks
from frametools.outside.c_stacks.unwinding import CFrame, faulting_address
from frametools.report.model import CFrameRecord, FrameRecord, LoopRecord, Report, Stack
from frametools.report.wording import SIGNAL_FRAME, label

if TYPE_CHECKING:
    from frametools.outside.images.paused import Pages
    from frametools.outside.program import OutsideProgram

_FEW = 6
_UNKNOWN_PROCESSOR = "C frames can be shown only for x86-64."
_RUNNING = "no C frames, because it was running; --pause holds it still"
_DAMAGED = "its C frames could not be read"
_CUT_OFF = "its C stack is cut off: what called the outermost C frame can't be told for sure"
_LIBC = re.compile(r".*/(libc|libpthread|ld-musl)[-.][^/]*")
# What only starts a program or a thread, or passes a call on, in the interpreter or the C library.
_PLUMBING = re.compile(
    r"""_*libc_start_\w+ | _*clone3? | start_thread | Py_(Bytes|Run)?Main | pymain_\w+ | _?(PyRun|pyrun)_\w+
    | run_(mod|eval_code_obj) | thread_run | pythread_wrapper | context_run | builtin_exec(_impl)?
    | _?PyEval_(Eval|Vector)\w* | _TAIL_CALL_\w+ | \w*[vV]ector[cC]all\w* | _Py_?\w*_StackRef\w*
    | _?Py(Object|CFunction|Function)_(Fast|MakeTp)?Call\w*
    | (cfunction|method|partial|type|wrapper\w*)_call | slot_tp_(call|init) | do_call_core
    | call_method | object_vacall | gen_(send|iternext)\w* | PyIter_Send""",
    re.VERBOSE,
)
_FOREIGN_CALLS = ("ffi_call", "_ctypes_callproc", "_call_function_pointer", "PyCFuncPtr_call", "cdata_call")


class CFrameReader:
    """The program's last listing of its threads has to be the one that the report was made from."""

    def __init__(self, report: Report, program: OutsideProgram, pages: Pages | None = None) -> None:
        self._report, self._program, self._image = report, program, program.image
        self._stacks = attempt(CStacks, program, pages)
        self._names = self._image.thread_names()
        self._idents = program.idents_by_kernel_id(self._names)
        self._listed = {each.id: each for each in report.stacks if each.kind == "thread"}
        self._done: dict[int, tuple[Stack, CStack | None]] = {}

    def add_all(self) -> None:
        if self._stacks is None:
            return self._report.notes.append(_UNKNOWN_PROCESSOR)
        for thread in self._names:
            # A thread that has Python frames and is not in the report is one of our own monitors.
            if thread not in self._idents or self._idents[thread] in self._listed:
                self.add(thread)

    def add(self, thread: int) -> Stack:
        """Gives the thread with that id of the kernel's its C frames, and a stack if it has none."""
        if thread in self._done:
            return self._done[thread][0]
        ident = self._idents.get(thread)
        if (stack := self._listed.get(ident or 0)) is None:
            stack = Stack(
                "thread", label(self._names.get(thread) or str(thread)), thread, [], native_id=thread
            )
            self._report.stacks.insert(sum(each.kind == "thread" for each in self._report.stacks), stack)
        found = self._stacks.of(thread, ident) if self._stacks else None
        if found:
            _place(stack, zip(found.callers, self._records(found), strict=True))
            stack.c_frames_missing = None if found.is_whole else _CUT_OFF
        else:
            stack.c_frames_missing = _RUNNING if self._image.can_move else _DAMAGED
        self._done[thread] = stack, found
        return stack

    def add_innermost(self) -> None:
        """For each thread that is blocked in C, a few of the frames that its last Python frame has called."""
        for thread, ident in self._idents.items():
            stack = self._listed.get(ident)
            if not (stack and stack.is_blocked_in_c and self._stacks) or thread in self._done:
                continue
            if found := self._stacks.of(thread, ident):
                called = takewhile(found.callers[0].__eq__, found.callers)
                pairs = zip(called, self._records(found), strict=False)
                useful = [(callers, each) for callers, each in pairs if not each.plumbing]
                _place(stack, useful[:_FEW])

    def handled_fault(self, thread: int) -> int | None:
        """The address of the bad access whose signal the thread is handling, if it is."""
        found = self._done[thread][1]
        frame = next((each for each in found.frames if each.is_signal_frame), None) if found else None
        return faulting_address(frame, self._image.read) if frame else None

    def _records(self, found: CStack) -> Iterator[CFrameRecord]:
        """Where a thread is, or where a signal found it, is never plumbing."""
        is_innermost = [True, *(each.is_signal_frame for each in found.frames)]
        return map(self._record, found.frames, is_innermost)

    def _record(self, frame: CFrame, is_innermost: bool) -> CFrameRecord:
        if (binary := frame.binary) is None:
            return CFrameRecord(None, "", frame.pc)
        name = SIGNAL_FRAME if frame.is_signal_frame else binary.name_at(frame.instruction)
        is_runtime = self._program.runtime in binary or bool(_LIBC.fullmatch(binary.path))
        # With a shared libpython, these two are in a binary of their own.
        is_plumbing = name in ("_start", "main") or (
            is_runtime and (name is None or bool(_PLUMBING.fullmatch(name)))
        )
        is_plumbing |= bool(name and name.startswith(_FOREIGN_CALLS))
        if name and name.startswith("_Z"):
            from frametools.native.system.demangling import demangled  # Only this needs ctypes.

            name = demangled(name)
        offset = frame.pc - binary.shift
        return CFrameRecord(
            name and label(name), inert(binary.path), offset, is_plumbing and not is_innermost
        )


def _place(stack: Stack, records: Iterable[tuple[int, CFrameRecord]]) -> None:
    """Each record, innermost first, comes with the number of Python frames that are outside it."""
    stack.frames = [_own_copy(each, stack.has_values) for each in stack.frames]
    places = {0: stack.c_frames, **{each.depth + 1: each.c_frames for each in stack.frames}}
    deepest = max(places)
    for callers, record in records:
        # What was called by a frame that the report leaves out is left out too.
        places.get(min(callers, deepest), []).insert(0, record)


def _own_copy(frame: FrameRecord, has_values: bool) -> FrameRecord:
    """A stack without values has another's frames, and its C frames may now set it apart from that one."""
    frame = dataclasses.replace(frame, c_frames=[])
    if not has_values:
        frame.variables, frame.expressions = {}, {}
        frame.contexts = [dataclasses.replace(each, manager="<unknown>") for each in frame.contexts]
        frame.loops = [LoopRecord(None, None, None, each.location) for each in frame.loops]
    return frame
