"""Works out `rbp` from a function's code, since the kernel tells only a blocked thread's `rsp` and `rip`.

Code that keeps frame pointers, as all of Ubuntu's and Fedora's does, has tables that count from `rbp`. Often
a function further in has saved it. If none has, it is still a fixed distance above `rsp`, provided that the
function makes room on the stack just once. Searching the stack for something like a return address would not
do, because it is full of those of calls that have ended.

The code is searched as bytes, and not decoded. A chance match makes one way to move `rsp` too many, and so a
refusal. Whatever gets past that is caught later: the stack must then unwind to its very end.
"""

from __future__ import annotations

import re

from frametools.frames.values import Unreadable
from frametools.outside.c_stacks.dwarf import Read
from frametools.outside.c_stacks.tables import UnwindRow

_LONGEST_FUNCTION = 2**17
_BEGINS = re.compile(rb"\x55.{0,64}?\x48\x89\xe5", re.DOTALL)  # push %rbp; mov %rsp, %rbp
_GROWS = re.compile(rb"\x48\x83\xec(.)|\x48\x81\xec(....)", re.DOTALL)  # sub $n, %rsp
_SHRINKS = re.compile(rb"\x48\x83\xc4(.)|\x48\x81\xc4(....)", re.DOTALL)  # add $n, %rsp
# This is `and $n, %rsp`, or a `sub` or a `mov` to it from a register other than `rbp`, as for `alloca`.
_VARIES = re.compile(
    rb"\x48[\x81\x83]\xe4|(?!\x48\x89\xec)[\x48\x4c][\x29\x89][\xc4\xcc\xd4\xdc\xe4\xec\xf4\xfc]"
)
# Two pops into registers that needn't be restored take a call's arguments off the stack.
_DROPS = re.compile(rb"((?<!\x41)[\x58-\x5a\x5e\x5f]|\x41[\x58-\x5b]){2}")
_LEAVES = re.compile(rb"\xc9|\x48\x8d[\x65\xa5]|\x48\x89\xec")  # leave, or a `lea` or `mov` from rbp to rsp
_SETS_R9 = re.compile(
    rb"[\x41\x49](\xb9|\xc7\xc1)|[\x41\x45\x49\x4d][\x31\x89][\xc1\xc9\xd1\xd9\xe1\xe9\xf1\xf9]"
    rb"|[\x44\x45\x4c\x4d]([\x63\x8b\x8d]|\x0f[\xb6\xb7\xbe\xbf])[\x08-\x0f\x48-\x4f\x88-\x8f\xc8-\xcf]"
)
_SOON = 32  # bytes
_LINK = 16  # The return address and the caller's `rbp` lie between the base and `rbp`.


def frame_pointer(read: Read, row: UnwindRow, pc: int, sp: int) -> int:
    start, size = row.function.start, row.function.stop - row.function.start
    code = read(start, size) if size <= _LONGEST_FUNCTION else b""
    grows = list(_GROWS.finditer(code))
    room = _amount(grows[0]) if grows else 0
    if (
        not _BEGINS.search(code, 0, pc - start)
        or _VARIES.search(code)
        or len(grows) > 1
        or room < 0
        or _DROPS.search(code, pc - start, pc - start + _SOON)
        or any(each.end() > pc - start for each in grows)
        or any(_amount(each) != room for each in _SHRINKS.finditer(code))  # It pushes arguments.
    ):
        raise Unreadable("the frame has no fixed size")
    saved = [rule.place for rule in row.rules.values() if rule.kind == "at" and isinstance(rule.place, int)]
    base = sp + room - min(saved, default=0)
    # The base is a multiple of 16. A function that needs no room may see to that by one more push.
    if base % 16 and room:
        raise Unreadable("the function has pushed something more")
    return base + base % 16 - _LINK


def may_hide_pushes(read: Read, row: UnwindRow) -> bool:
    """Whether the function may push arguments that no `add` takes off, as `leave` drops them with the frame.

    Only a call with more than six arguments pushes any, and its sixth goes into `r9`.
    """
    code = read(row.function.start, row.function.stop - row.function.start)
    return bool(_SETS_R9.search(code) and _LEAVES.search(code))


def _amount(found: re.Match[bytes]) -> int:
    return int.from_bytes(found[1] or found[2], "little", signed=True)
