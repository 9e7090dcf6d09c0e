"""Compiles LLVM's assembly language for this machine. Only this file knows llvmlite."""

from __future__ import annotations

import functools
import os
import threading
import weakref
from typing import Any

import llvmlite.binding as llvm

from frametools.native.system.foreign import untracked_object

# A child that was forked while another thread held llvmlite's own lock could never compile.
_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)

_LONGEST_OPTIMISED = 12_000  # lines. Past that, some of LLVM's passes take more than linear time.


class MachineCode:
    """The code is freed when this object is."""

    def __init__(self, assembly: str, names: list[str]) -> None:
        # LLVM's objects must be closed in order, and only when no finalizer can still call the code. The
        # collector ensures neither for a cycle. An object that it doesn't track is the last to go.
        self._token = untracked_object()
        owned: list[Any] = []
        weakref.finalize(self._token, _close, owned).atexit = False
        with _lock:
            is_long = assembly.count("\n") > _LONGEST_OPTIMISED
            machine = _target_machine(1 if is_long else 2)
            # Each is listed as soon as it exists, so that it is closed even if the next step fails.
            owned.append(context := llvm.create_context())
            owned.append(module := llvm.parse_assembly(assembly, context))
            module.triple, module.data_layout = machine.triple, str(machine.target_data)
            module.verify()
            _optimise(module, machine, is_long)
            owned.append(engine := llvm.create_mcjit_compiler(module, machine))
            engine.finalize_object()
            self.addresses: dict[str, int] = {name: engine.get_function_address(name) for name in names}


def _close(owned: list[Any]) -> None:
    for each in reversed(owned):
        each.close()


@functools.cache
def _features() -> Any:
    with _lock:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        return llvm.get_host_cpu_features()


def vector_bytes() -> int:
    features = _features()
    if features.get("avx512bw"):
        return 64
    return 32 if features.get("avx") else 16


def has_fused_multiply_add() -> bool:
    return bool(_features().get("fma") or _features().get("neon"))


def _target_machine(level: int) -> Any:
    features = _features().flatten()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(llvm.get_host_cpu_name(), features, opt=level, jit=True)


def _optimise(module: Any, machine: Any, is_long: bool) -> None:
    options = llvm.create_pipeline_tuning_options(speed_level=1 if is_long else 2)
    options.loop_vectorization = options.slp_vectorization = False
    builder = llvm.create_pass_builder(machine, options)
    if is_long:
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
    else:
        passes = builder.getModulePassManager()
    passes.run(module, builder)
