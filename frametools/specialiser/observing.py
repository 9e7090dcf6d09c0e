"""Watches real bytecode run, to learn which of its instructions do and on what types."""

from __future__ import annotations

import array
import inspect
import os
import sys
from types import CodeType
from typing import Any

from frametools.arrays.loaded import has_numpy_2
from frametools.bytecode.code import nested_code
from frametools.bytecode.control import sees_every_local
from frametools.guards.interrupts import reraise_interrupt
from frametools.native.system.stepping import HAS_MONITORING, Stepping
from frametools.specialiser.profiles import Profile
from frametools.specialiser.recording import CALLBACK, IGNORED, INDEX_SIZE, home_of

# So many samples are taken of each instruction. After code has missed a rare type, the next spell takes more.
_FIRST_SAMPLES, _MORE_SAMPLES, _FEW_SAMPLES = 1500, 8, 20
_MOST_EVENTS = 3_000_000  # After so many, 3.11's trace function takes itself off.
_MOST_PROFILES, _LONGEST_CODE = 300, 20_000  # functions, and bytes of one
_PACKAGE = os.path.dirname(os.path.dirname(__file__))
_STANDARD_LIBRARY = os.path.dirname(os.__file__)
# The modules of the standard library whose Python code does the program's own work.
_WORKING_MODULES = frozenset(
    ["bisect", "collections", "colorsys", "enum", "fractions", "heapq", "random", "statistics"]
)
_LOOKS_AT_CALLERS = frozenset(
    [
        "_getframe",
        "currentframe",
        "f_back",
        "stack",
        "extract_stack",
        "print_stack",
        "format_stack",
        "warn",
        "breakpoint",
    ]
)
_UNSUITED = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR | inspect.CO_ITERABLE_COROUTINE


def suits_specialising(code: CodeType, namespace: dict[str, Any]) -> bool:
    """Code that looks at frames has to have a real one, and libraries are left as they are."""
    module, path = str(namespace.get("__name__")).partition(".")[0], code.co_filename
    is_standard = path.startswith((_STANDARD_LIBRARY, "<frozen")) and "-packages" not in path
    if (
        path.startswith((_PACKAGE, "<frametools"))
        or module == "numpy"
        or (is_standard and module not in _WORKING_MODULES)
    ):
        return False
    is_function = code.co_flags & inspect.CO_OPTIMIZED and not code.co_flags & _UNSUITED
    names = {*code.co_names} - ({"stack"} if "inspect" not in code.co_names else set())
    names -= {"warn"} if is_standard else set()
    has_stacklevel = any(
        type(each) is tuple and "stacklevel" in filter(_is_text, each) for each in code.co_consts
    )
    lacks_self = "super" in names and not code.co_argcount  # Its error depends on the frame's parameters.
    sees_frames = sees_every_local(code) or names & _LOOKS_AT_CALLERS or has_stacklevel or lacks_self
    return (
        bool(is_function)
        and type(namespace) is dict
        and not sees_frames
        and len(code.co_code) < _LONGEST_CODE
    )


def _is_text(value: object) -> bool:
    return type(value) is str


class Observer:
    """That of one compiled function. Only one in the process is at work at a time."""

    at_work: Observer | None = None

    def __init__(self) -> None:
        self.profiles: dict[int, Profile] = {}  # by the id of the code
        self.samples = _FIRST_SAMPLES
        self._kept: list[Any] = []
        self._index = array.array("q", bytes(16 * INDEX_SIZE))
        self._tables: dict[int, tuple[CodeType, array.array[int] | None]] = {}
        self._stepping: Stepping | None = None

    def start(self, is_brief: bool = False) -> bool:
        """False if some other tool is in the way. If it `is_brief`, it mostly looks for code that is new."""
        if (other := Observer.at_work) is not None:
            other.stop()
        for profile in list(self.profiles.values()):
            profile.ask_for(_FEW_SAMPLES if is_brief else self.samples)
        self._index[1] = id(sys.modules["numpy"].ndarray) if has_numpy_2() else 0
        self._index[0], Observer.at_work = _MOST_EVENTS, self
        stepping = self._stepping = Stepping(
            CALLBACK.address, (self._index, self._kept, self._meet), self._meet
        )
        has_started = stepping.start(
            [code for code, table in list(self._tables.values()) if table is not None]
        )
        if not has_started:
            self.stop()
        return has_started

    def look_again(self) -> None:
        """A program's first samples of an instruction may all come from one phase of its work."""
        if (stepping := self._stepping) is not None and Observer.at_work is self and HAS_MONITORING:
            for profile in list(self.profiles.values()):
                profile.ask_for(_FEW_SAMPLES)
            stepping.hear_again()

    def look_harder(self) -> None:
        self.samples *= _MORE_SAMPLES

    def stop(self) -> None:
        self._index[0] = 0
        if (stepping := self._stepping) is not None:
            stepping.stop()
        if Observer.at_work is self:
            Observer.at_work = None

    def profile_of(self, code: CodeType, scopes: tuple[dict[str, Any], ...]) -> Profile:
        if id(code) not in self.profiles:
            profile = self.profiles.setdefault(id(code), Profile(code, scopes, self._kept))
            profile.ask_for(self.samples)
            self.include(code, profile, None)
        return self.profiles[id(code)]

    def include(self, code: CodeType, profile: Profile | None, origins: dict[int, int] | None) -> None:
        """The code is the profile's own or an excerpt of it. With no profile, it is to be ignored."""
        if id(code) in self._tables or len(self._tables) > INDEX_SIZE // 2:
            return
        made = code, None if profile is None else profile.table_for(code, origins)
        if self._tables.setdefault(id(code), made) is not made:  # Another thread has been quicker.
            return
        at = home_of(id(code))
        while self._index[2 * at + 2]:
            at = (at + 1) % (INDEX_SIZE - 1)
        # A slice is stored in one step, so no one sees the code with another's table.
        table = IGNORED if made[1] is None else made[1].buffer_info()[0]
        self._index[2 * at + 2 : 2 * at + 4] = array.array("q", [id(code), table])
        if profile is not None and (stepping := self._stepping) is not None:
            stepping.include(code)

    def _meet(self, code: CodeType) -> None:
        """A function is starting, and its frame is among the last few."""
        if id(code) in self._tables:
            return
        frame: Any = sys._getframe(1)
        frame = frame if frame.f_code is code else frame.f_back
        try:
            if len(self.profiles) < _MOST_PROFILES and suits_specialising(code, frame.f_globals):
                self.profile_of(code, (frame.f_globals, frame.f_builtins))
            else:
                self.include(code, None, None)
        except RecursionError:
            reraise_interrupt()


def is_comprehension(code: CodeType) -> bool:
    return code.co_name in ("<genexpr>", "<listcomp>", "<setcomp>", "<dictcomp>")


def has_private_cells(code: CodeType, name: str) -> bool:
    """Whether only comprehensions share that variable, which are sure to be called where they are made."""
    users = [inner for inner in nested_code(code) if name in inner.co_freevars]
    return all(is_comprehension(inner) and has_private_cells(inner, name) for inner in users)
