"""A graph as something to call: it picks or compiles the code that fits the inputs, and runs it."""

from __future__ import annotations

import functools
import operator
import sys
import time
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from frametools.arrays.error_state import errors_only_warn
from frametools.backends.coverage import Coverage
from frametools.backends.llvm.lowering.expectations import encoding_for, expected_encoding
from frametools.backends.llvm.lowering.regions import Lowering
from frametools.backends.llvm.runtime.resuming import ResumePoint
from frametools.graph import Graph, Node, map_nodes
from frametools.graph.to_function import to_function
from frametools.guards.interrupts import reraise_interrupt
from frametools.guards.shelter import sheltered
from frametools.machine.llvm.jit import NoMachineCode
from frametools.machine.rules.arrays.base.probes import BUFFER
from frametools.machine.rules.arrays.base.requests import new_scratch
from frametools.machine.runtime import layout
from frametools.machine.runtime.encodings import BOXED, Encoding
from frametools.machine.runtime.executable import Executable
from frametools.machine.runtime.helpers import IS_SUPPORTED
from frametools.machine.runtime.memory import CallMemory
from frametools.machine.values import Unsupported
from frametools.machine.workers.threads import get_threads
from frametools.native.system.room import TOO_LITTLE_ROOM

_MOST_COMPILATIONS = 8  # for one graph. Inputs of any further layout run in Python.
Outputs = tuple[Any, ...]


class Variant:
    """The machine code for inputs of certain encodings."""

    def __init__(self, lowering: Lowering, encodings: Sequence[Encoding]) -> None:
        self.functions, self._inputs, self._outputs = lowering.run(encodings)
        # The writer refers to all the state of the lowering, so only what a call needs is kept.
        w = lowering.w
        self.graph, self.is_strict = lowering.graph, w.is_strict
        self._words, self._scratch_bytes = w.words, w.scratch_bytes
        self._may_share = bool(w.outlined)
        self._effects, self._events = lowering.effects.pending, w.events
        self._points = [ResumePoint(position, slots) for position, slots in w.exits]
        self._fits = [encoding.fits for encoding in encodings]
        self.is_worthwhile = any(node not in lowering.reasons for node in self.graph.nodes)
        self.uses_scipy = any(
            each.signature is None and getattr(np, each.__name__, None) is not each for each in w.ufuncs
        )
        if self.is_worthwhile:
            self._code = Executable(self.functions, w.requests)

    def accepts(self, inputs: Sequence[Any], is_strict: bool) -> bool:
        return is_strict == self.is_strict and all(map(operator.call, self._fits, inputs))

    def run(self, inputs: tuple[Any, ...]) -> Outputs | Callable[[], Outputs]:
        """Returns the outputs, or else what to call for the rest of the graph."""
        memory = CallMemory(self._words, inputs)
        for index, (slot, value) in enumerate(zip(self._inputs, inputs, strict=True), layout.POOL_SIZE):
            slot.write(memory, value, index)
        if self._may_share:
            memory.words[layout.MOST_THREADS] = get_threads()
        _scratch, scratch_address = new_scratch(self._scratch_bytes) if self._scratch_bytes else (None, 0)
        try:
            status = self._code.run(memory, scratch_address)
        finally:
            self._effects(memory)
            if memory.words[layout.HAS_WITNESS] and not self.is_strict:
                for event in self._events:
                    event.replay(memory.words)
        if status:
            point, given = memory.leaving if status == layout.LEFT else (self._points[status - 1], {})
            return point.resume(memory, given)
        outputs = {node: slot.read(memory) for node, slot in self._outputs.items()}
        return tuple(map_nodes(outputs.__getitem__, self.graph.outputs))


class Runner:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.variants: tuple[Variant, ...] = ()
        self.coverage: Coverage | None = None  # for `explain`
        self._learnt: dict[Node, Encoding] = {}
        self._compilations = 0 if IS_SUPPORTED else _MOST_COMPILATIONS

    @functools.cached_property
    def _plain(self) -> Callable[..., Outputs]:
        return to_function(self.graph)

    def __call__(self, *inputs: Any) -> Outputs:
        modes = np.geterr()
        # With buffers of another size, NumPy adds floats in another order.
        if modes["under"] != "ignore" or np.getbufsize() != BUFFER:
            return self._plain(*inputs)
        is_strict = not errors_only_warn(modes)
        variant: Variant | None
        for variant in self.variants:
            if variant.accepts(inputs, is_strict):
                break
        else:
            if self._compilations >= _MOST_COMPILATIONS:
                return self._plain(*inputs)
            try:
                variant = self._compile(inputs, is_strict)
            except (NoMachineCode, MemoryError) as error:
                reraise_interrupt()
                self._give_up(str(error) or TOO_LITTLE_ROOM)
                variant = None
        if variant is None:
            return self._plain(*inputs)
        if not variant.is_worthwhile or (variant.uses_scipy and _scipy_reports_errors()):
            return self._plain(*inputs)
        outcome = variant.run(inputs)
        return outcome if isinstance(outcome, tuple) else outcome()

    @sheltered
    def _compile(self, inputs: Sequence[Any], is_strict: bool) -> Variant:
        self._compilations += 1
        started = time.perf_counter()
        lowering = Lowering(self.graph, is_strict, dict(self._learnt), _Learner(self))
        variant = Variant(lowering, list(map(encoding_for, self.graph.inputs, inputs)))
        # The newest comes last, as a boxed input fits anything and would hide better variants.
        self.variants = (*self.variants, variant)
        seconds = time.perf_counter() - started + (self.coverage.seconds if self.coverage else 0)
        self.coverage = Coverage.of(self.graph, lowering.reasons, seconds, self._compilations)
        return variant

    def _give_up(self, reason: str) -> None:
        if not self.variants:
            self.coverage = Coverage.of_nothing(self.graph, reason)
        self._compilations = _MOST_COMPILATIONS

    def learn(self, node: Node, value: Any) -> None:
        """A call-out has given something unexpected. The next call compiles the graph to allow for it."""
        before = self._learnt.get(node)
        expected = before or expected_encoding(node)
        try:
            encoding = expected.join(encoding_for(node, value))
        except Unsupported:
            encoding = BOXED if before else encoding_for(node, value)
        if encoding != expected and self._compilations < _MOST_COMPILATIONS // 2:
            self._learnt[node], self.variants = encoding, ()


class _Learner:
    """Refers to the runner weakly, so that `cache_clear` frees the code without waiting for the collector."""

    def __init__(self, runner: Runner) -> None:
        self._learn = weakref.WeakMethod(runner.learn)

    def __call__(self, node: Node, value: Any) -> None:
        if learn := self._learn():
            learn(node, value)


def _scipy_reports_errors() -> bool:
    """SciPy's loops then raise and warn by themselves, which only NumPy's own call of them allows for."""
    special = sys.modules.get("scipy.special")
    modes = special.geterr() if special else {}
    return any(mode != "ignore" for error, mode in modes.items() if error != "memory")
