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
from frametools.backends.coverage import Coverage, Sponsor
from frametools.backends.llvm.lowering.expectations import encoding_for, encodings_for, expected_encoding
from frametools.backends.llvm.lowering.regions import Lowering
from frametools.backends.llvm.runtime.resuming import ResumePoint
from frametools.bugs import BugReporter
from frametools.graph import Graph, Node, map_nodes
from frametools.graph.to_function import to_function
from frametools.guards.interrupts import reraise_interrupt
from frametools.guards.shelter import sheltered
from frametools.guards.watching import Leave, Watch
from frametools.location import SourceLocation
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
from frametools.trackers.core.settings import rounds_to_nearest

_MOST_COMPILATIONS = 8  # for one graph. Inputs of any further layout run in Python.
Outputs = tuple[Any, ...]


class Variant:
    """The machine code for inputs of certain encodings."""

    def __init__(self, lowering: Lowering, encodings: Sequence[Encoding], nogil: bool) -> None:
        self.functions, self._inputs, self._outputs = lowering.run(encodings)
        # The writer refers to all the state of the lowering, so only what a call needs is kept.
        w = lowering.w
        self.graph, self.is_strict = lowering.graph, w.is_strict
        self._words, self._scratch_bytes, self._constants = w.words, w.scratch_bytes, w.constants
        self._events, self._exits, self._end = w.events, w.exits, lowering.end
        self._points = [ResumePoint(each.position, each.slots) for each in w.exits]
        self._fits = [encoding.fits for encoding in encodings]
        self._may_share = bool(w.outlined)
        self.is_worthwhile = any(
            node not in lowering.reasons and not node.is_for_the_watch for node in self.graph.nodes
        )
        self.uses_scipy = any(
            each.signature is None and getattr(np, each.__name__, None) is not each for each in w.ufuncs
        )
        if self.is_worthwhile:
            self._code = Executable(self.functions, w.requests, nogil and not w.needs_gil)

    def accepts(self, inputs: Sequence[Any], is_strict: bool) -> bool:
        return is_strict == self.is_strict and all(map(operator.call, self._fits, inputs))

    def run(
        self, inputs: tuple[Any, ...], watch: Watch | None, sponsor: Sponsor | None
    ) -> Outputs | Callable[[], Outputs]:
        """Returns the outputs, or else what to call for the rest of the graph."""
        # The watch will refer to the memory, and a cycle would keep the arrays alive.
        memory = CallMemory(self._words, inputs if watch is None else (*inputs[:-1], weakref.proxy(watch)))
        words = memory.words
        for index, (slot, value) in enumerate(zip(self._inputs, inputs, strict=True), layout.POOL_SIZE):
            slot.write(memory, value, index)
        if self._may_share:
            words[layout.MOST_THREADS] = get_threads()
        _scratch, scratch_address = new_scratch(self._scratch_bytes) if self._scratch_bytes else (None, 0)
        if watch is not None:
            watch.point = functools.partial(self._last_safepoint, memory, weakref.proxy(watch))
        try:
            status = self._code.run(memory, scratch_address, watch)
        finally:
            if sponsor is not None:
                sponsor.cover(words[layout.COVERED])
            if words[layout.HAS_WITNESS] and not self.is_strict:
                for event in self._events:
                    event.replay(words)
        if status == self._end:
            outputs = {node: slot.read(memory) for node, slot in self._outputs.items()}
            return tuple(map_nodes(outputs.__getitem__, self.graph.outputs))
        if status == layout.NOT_STARTED:  # Something has changed since the guards were checked.
            if watch is not None:
                raise Leave
            return functools.partial(to_function(self.graph), *inputs)
        if words[layout.HAS_CHANGED] and watch is not None:
            if memory.leaving is None and self._exits[status - 1].may_go_back:
                raise Leave
            watch.due = 0
        point, given = memory.leaving or (self._points[status - 1], {})
        return point.resume(memory, given)

    def _last_safepoint(self, memory: CallMemory, watch: Watch) -> tuple[Any, ...] | None:
        """As for `Watch.point`. A value that has no slot belongs to a variable that isn't assigned yet."""
        status = memory.words[layout.STATUS]
        if status == layout.NOT_STARTED:
            return None
        _, slots, node, may_go_back = self._exits[status - 1]
        watch.is_past_its_point |= not may_go_back
        if node is None:
            return None
        return node.target, *(slots[each].read(memory) if each in slots else None for each in node.args[1:])


class Runner:
    def __init__(self, graph: Graph, nogil: bool, sponsor: Sponsor | None, bugs: BugReporter) -> None:
        self.graph, self._nogil, self._sponsor, self._bugs = graph, nogil, sponsor, bugs
        self._is_watched = any(node.info is not None and node.info.type is Watch for node in graph.inputs)
        # The real bytecode is faster than a loop in the graph's Python, with its safepoints.
        self._hands_back = self._is_watched and any(node.op == "loop" for node in graph.walk())
        self.variants: tuple[Variant, ...] = ()
        self.coverage: Coverage | None = None  # for `explain`
        self._learnt: dict[Node, Encoding] = {}
        self._compilations = 0 if IS_SUPPORTED else _MOST_COMPILATIONS

    @functools.cached_property
    def _in_python(self) -> Callable[..., Outputs]:
        return to_function(self.graph)

    def _plain(self, *inputs: Any) -> Outputs:
        if self._hands_back:
            raise Leave
        return self._in_python(*inputs)

    def __call__(self, *inputs: Any) -> Outputs:
        if (variant := self.variant_for(inputs)) is None:
            return self._plain(*inputs)
        if not variant.is_worthwhile or (variant.uses_scipy and _scipy_reports_errors()):
            return self._plain(*inputs)
        watch = inputs[-1] if self._is_watched else None
        if watch is not None:
            watch.settings = _strictness, variant.is_strict
        outcome = variant.run(inputs, watch, self._sponsor)
        if isinstance(outcome, tuple):
            return outcome
        if watch is not None:
            watch.settings = None
        if watch is not None and self._hands_back:
            watch.end_soon()
        return outcome()

    def variant_for(self, inputs: Sequence[Any]) -> Variant | None:
        """Compiles one if none fits them, unless it may not."""
        if (is_strict := _strictness()) is None:
            return None
        for variant in self.variants:
            if variant.accepts(inputs, is_strict):
                return variant
        if self._compilations >= _MOST_COMPILATIONS or (self._sponsor and not self._sponsor.may_compile()):
            return None
        try:
            return self._compile(inputs, is_strict)
        except Exception as error:
            reraise_interrupt()
            self._give_up(error)
            return None

    @sheltered
    def _compile(self, inputs: Sequence[Any], is_strict: bool) -> Variant:
        self._compilations += 1
        started, used = time.perf_counter(), time.thread_time_ns()
        lowering = Lowering(
            self.graph, is_strict, dict(self._learnt), functools.partial(_learn, weakref.ref(self))
        )
        variant = Variant(lowering, encodings_for(self.graph.inputs, inputs), self._nogil)
        # The newest comes last, as a boxed input fits anything and would hide better variants.
        self.variants = (*self.variants, variant)
        seconds = time.perf_counter() - started + (self.coverage.seconds if self.coverage else 0)
        self.coverage = Coverage.of(self.graph, lowering.reasons, seconds, self._compilations)
        if self._sponsor is not None:
            self._sponsor.spend(time.thread_time_ns() - used)
        return variant

    def _give_up(self, error: Exception) -> None:
        if not self.variants:
            self.coverage = Coverage.of_nothing(self.graph, str(error) or TOO_LITTLE_ROOM)
        self._compilations = _MOST_COMPILATIONS
        if not isinstance(error, NoMachineCode):
            locations = (node.location for node in self.graph.walk() if node.location is not None)
            self._bugs.report(error, self.graph.name, next(locations, SourceLocation("<graph>", 0)))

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


def _strictness() -> bool | None:
    """Whether NumPy has to hear of each floating-point error on the spot. None if it must do all the work."""
    modes = np.geterr()
    # With buffers of another size, NumPy adds floats in another order. LLVM assumes the usual rounding.
    if modes["under"] != "ignore" or np.getbufsize() != BUFFER or not rounds_to_nearest():
        return None
    return not errors_only_warn(modes)


def _learn(runner: weakref.ref[Runner], node: Node, value: Any) -> None:
    """The reference is weak, so that `cache_clear` frees the code without waiting for the collector."""
    if (alive := runner()) is not None:
        alive.learn(node, value)


def _scipy_reports_errors() -> bool:
    """SciPy's loops then raise and warn by themselves, which only NumPy's own call of them allows for."""
    special = sys.modules.get("scipy.special")
    modes = special.geterr() if special else {}
    return any(mode != "ignore" for error, mode in modes.items() if error != "memory")
