"""Compiles LLVM's assembly language for this machine. Only this file knows llvmlite."""

from __future__ import annotations

import contextlib
import functools
import importlib
import weakref
from typing import Any

from frametools.forking import take_at_forks, without_forks
from frametools.guards.interrupts import reraise_interrupt
from frametools.native.system.foreign import untracked_object
from frametools.native.system.room import TOO_LITTLE_ROOM, can_make_code, has_room

_LONGEST_OPTIMISED = 5_000  # lines. Past that, LLVM's optimiser takes a tenth of a second, and gains little.
# LLVM takes a fifth of this for good. Under a tighter limit, the program may need that for itself.
_ROOM_TO_LOAD = 1 << 30  # bytes of address space
_ROOM_TO_COMPILE, _ROOM_A_LINE = 1 << 26, 1 << 14  # several times what it takes
_owned: dict[weakref.ref[object], list[Any]] = {}  # LLVM's objects, for each `MachineCode`
_dead: list[weakref.ref[object]] = []


class NoMachineCode(Exception):
    """None can be had in this process, at least for now. Nothing has run, and the message says why."""


class MachineCode:
    """The code lives as long as this object.

    The `level` says how hard LLVM tries. At 1 it only tidies the code up, which suits what is tuned by hand.
    """

    def __init__(self, assembly: str, names: list[str], level: int = 2) -> None:
        # LLVM's objects must be closed in order, and only when no finalizer can still call the code. The
        # collector ensures neither for a cycle. An object that it doesn't track is the last to go.
        self._token = untracked_object()
        owned: list[Any] = []
        _owned[weakref.ref(self._token, _dead.append)] = owned
        free_dead_code()
        lines = assembly.count("\n")
        level = min(level, 1) if lines > _LONGEST_OPTIMISED else level
        load()
        _check_system(_ROOM_TO_COMPILE + lines * _ROOM_A_LINE)
        self.addresses = without_forks(_link, without_forks(_compile, assembly, level), names, owned)


def _compile(assembly: str, level: int) -> bytes:
    """Gives an object file."""
    llvm, machine = load(), _lasting_machine(level)
    with llvm.create_context() as context, llvm.parse_assembly(assembly, context) as module:
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        _optimise(module, machine, level)
        code: bytes = machine.emit_object(module)
    return code


def _link(code: bytes, names: list[str], owned: list[Any]) -> dict[str, int]:
    """Each of LLVM's objects is added to `owned` as soon as it exists, in case the next step fails."""
    llvm = load()
    owned.append(context := llvm.create_context())
    owned.append(module := llvm.parse_assembly("", context))  # An engine can't be made without one.
    owned.append(engine := llvm.create_mcjit_compiler(module, _new_machine(0)))
    engine.remove_module(module)
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return {name: engine.get_function_address(name) for name in names}


def _new_machine(level: int) -> Any:
    llvm = load()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(llvm.get_host_cpu_name(), _features().flatten(), opt=level, jit=True)


# A machine's first use fills tables, which takes milliseconds and most of a megabyte.
_lasting_machine = functools.cache(_new_machine)


def free_dead_code() -> None:
    """A finalizer could do this sooner, but a signal handler might run in that, and lose its exception."""
    without_forks(_close_dead)


def _close_dead() -> None:
    while _dead:
        for each in reversed(_owned.pop(_dead.pop())):
            each.close()


def _check_system(room: int) -> None:
    """LLVM would abort for want of memory, and wouldn't notice that its code can't be run."""
    if not has_room(room):
        raise NoMachineCode(TOO_LITTLE_ROOM)
    if not can_make_code():
        raise NoMachineCode("the system gives this process no executable memory")


@functools.cache
def load() -> Any:
    """Gives `llvmlite.binding`, ready for use."""
    _check_system(_ROOM_TO_LOAD)
    try:
        return without_forks(_load)
    except Exception as error:
        reraise_interrupt()
        raise NoMachineCode(f"llvmlite failed to load: {type(error).__name__}: {error}") from None


def _load() -> Any:
    llvm = importlib.import_module("llvmlite.binding")
    with contextlib.suppress(AttributeError):  # It is private.
        take_at_forks(llvm.ffi.lib._lock._lock)
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm


@functools.cache
def _features() -> Any:
    return load().get_host_cpu_features()


def vector_bytes() -> int:
    features = _features()
    if features.get("avx512bw"):
        return 64
    return 32 if features.get("avx") else 16


def has_fused_multiply_add() -> bool:
    return bool(_features().get("fma") or _features().get("neon"))


def _optimise(module: Any, machine: Any, level: int) -> None:
    llvm = load()
    options = llvm.create_pipeline_tuning_options(speed_level=level)
    options.loop_vectorization = options.slp_vectorization = False
    builder = llvm.create_pass_builder(machine, options)
    if level <= 1:
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
    else:
        passes = builder.getModulePassManager()
    try:
        passes.run(module, builder)
    finally:
        # Its `close` frees nothing, as the class inherits an empty `_dispose` ahead of the real one.
        llvm.ffi.lib.LLVMPY_DisposeNewModulePassManger(passes)
        passes.detach()
