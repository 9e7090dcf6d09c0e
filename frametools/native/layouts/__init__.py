"""Where each version of CPython keeps its fields, and the checks that this interpreter agrees.

`build_ffi.py` generates the `_layout_*` modules here from `cdefs/`. This module chooses the one for this
interpreter, and works out the offsets that a read of a frame needs.
"""

from __future__ import annotations

import sys

from frametools.errors import UnsupportedInterpreterError

TYPE_CHECKING = False  # importing typing would slow the first read of a frame
if TYPE_CHECKING:
    from typing import Any

WORD = 8

FREE_THREADED = "t" in getattr(sys, "abiflags", "") or "free-threading" in sys.version
COLLECTS_ON_ALLOCATION = sys.version_info < (3, 12)  # Making a tuple may then run finalizers.
NAME = "{}.{}{}".format(*sys.version_info[:2], "t" if FREE_THREADED else "")
INTERPRETER = "{} {}.{}.{}{}".format(
    sys.implementation.name.replace("cpython", "CPython"),
    *sys.version_info[:3],
    " (free-threaded)" if FREE_THREADED else "",
)


def unsupported(reason: str) -> UnsupportedInterpreterError:
    return UnsupportedInterpreterError(f"frametools can't read the frames of {INTERPRETER}: {reason}")


def why_unbuilt() -> str | None:
    """In a fresh checkout every layout is missing, and the version of Python is not to blame."""
    import pkgutil  # Only a refusal needs it.

    if any(module.name.startswith("_layout_") for module in pkgutil.iter_modules(__path__)):
        return None
    return "this copy of frametools has no layouts, so install it with pip or run `python build_ffi.py`"


def load_ffi() -> Any:
    """The cffi declarations for this interpreter."""
    if sys.implementation.name != "cpython":
        raise unsupported("it is not CPython")
    if sys.maxsize != 2**63 - 1:
        raise unsupported("the layouts are for 64-bit builds")
    module = f"{__name__}._layout_{NAME.replace('.', '')}"
    try:
        return __import__(module, fromlist=["ffi"]).ffi
    except ImportError as error:
        reason = f"there is no layout for {NAME}" if error.name == module else str(error)
        raise unsupported(why_unbuilt() or reason) from None


class Layout:
    """Byte offsets and constants, under names that hold for every version. None marks an absent field."""

    def __init__(self, ffi: Any) -> None:
        def find(struct: str, *names: str) -> int | None:
            fields = dict(ffi.typeof(struct).fields)
            return next((fields[name].offset for name in names if name in fields), None)

        def offset(struct: str, *names: str) -> int:
            found = find(struct, *names)
            assert found is not None, (struct, names)
            return found

        self.object_size: int = ffi.sizeof("PyObject")

        self.f_frame = offset("PyFrameObject", "f_frame")
        self.extra_locals = find("PyFrameObject", "f_extra_locals")
        self.frame_data = find("PyFrameObject", "_f_frame_data")

        self.generator_state = offset("PyGenObject", "gi_frame_state")
        self.generator_frame = offset("PyGenObject", "gi_iframe")

        frame = "_PyInterpreterFrame"
        self.code = offset(frame, "f_executable", "f_code")
        self.previous = offset(frame, "previous")
        self.function = offset(frame, "f_funcobj", "f_func")
        self.globals = offset(frame, "f_globals")
        self.namespace = offset(frame, "f_locals")
        self.frame_object = offset(frame, "frame_obj")
        self.instruction = offset(frame, "instr_ptr", "prev_instr")
        self.stack_top = offset(frame, "stackpointer", "stacktop")
        self.bytecode_index = find(frame, "tlbc_index")
        self.owner = offset(frame, "owner")
        self.slots = offset(frame, "localsplus")
        self.tagged = find(frame, "stackpointer") is not None

        self.slot_names = offset("PyCodeObject", "co_localsplusnames")
        self.slot_kinds = offset("PyCodeObject", "co_localspluskinds")
        self.bytecodes = find("PyCodeObject", "co_tlbc")
        self.bytecode_entries = None if self.bytecodes is None else offset("_PyCodeArray", "entries")
        self.closure = offset("PyFunctionObject", "func_closure")

        constant = ffi.integer_const
        self.executing: int = constant("FRAME_EXECUTING")
        self.owned_by_thread: int = constant("FRAME_OWNED_BY_THREAD")
        self.owned_by_generator: int = constant("FRAME_OWNED_BY_GENERATOR")
        self.cell_kind: int = constant("CO_FAST_CELL")
        self.free_kind: int = constant("CO_FAST_FREE")
        self.hidden_kind: int = constant("CO_FAST_HIDDEN") if sys.version_info >= (3, 12) else 0
