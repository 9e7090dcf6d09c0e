"""A graph as something to call: it picks or compiles the code that fits the inputs, and runs it."""

from __future__ import annotations

import functools
import sys
import time
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from frametools.arrays.error_state import errors_only_warn
from frametools.backends.coverage import Coverage
from frametools.backends.llvm.ir.assembly import to_assembly
from frametools.backends.llvm.ir.jit import MachineCode
from frametools.backends.llvm.regions import Lowering
from frametools.backends.llvm.runtime import frame as layout
from frametools.backends.llvm.runtime.forms import BOXED, Form, expected_form, form_for, join
from frametools.backends.llvm.runtime.frame import Frame
from frametools.backends.llvm.runtime.helpers import IS_SUPPORTED, helper, note_address
from frametools.backends.llvm.runtime.requests import SharedLoop, new_scratch
from frametools.backends.llvm.values import Unsupported
from frametools.graph import Graph, Node, map_nodes
from frametools.graph.to_function import to_function
from frametools.native.foreign import holding_gil, releasing_gil, settle_allocator

_MOST_COMPILATIONS = 8  # for one graph. Inputs of any further layout run in Python.
_USUAL_BUFFER = 8192  # elements. With another size, NumPy adds floats in another order.
Outputs = tuple[Any, ...]


class Program:
    """The machine code for inputs of certain forms."""

    def __init__(self, lowering: Lowering, forms: Sequence[Form]) -> None:
        self.graph, self.is_strict, self.module = lowering.graph, lowering.cx.is_strict, lowering.cx.module
        self.functions, self._inputs, self._outputs = lowering.run(forms)
        self._fits = [form.fits for form in forms]
        self.is_worthwhile = any(node not in lowering.reasons for node in self.graph.nodes)
        self.uses_scipy = any(
            each.signature is None and getattr(np, each.__name__, None) is not each
            for each in self.module.ufuncs
        )
        if self.is_worthwhile:
            names = [function.name for function in self.functions]
            self._code = MachineCode(to_assembly(self.functions, note_address), names)
            self._enter = holding_gil(helper("enter"), 3)
            for request in self.module.requests:
                if isinstance(request, SharedLoop) and request.name in names:
                    request.function = releasing_gil(self._code.addresses[request.name], 4)
                    request.scratch_bytes = self.module.scratch_bytes

    def accepts(self, inputs: Sequence[Any], is_strict: bool) -> bool:
        return is_strict == self.is_strict and all(
            fits(value) for fits, value in zip(self._fits, inputs, strict=True)
        )

    def _serve(self, frame: Frame) -> None:
        frame.words[layout.ANSWER] = self.module.requests[frame.words[layout.SITE]](frame)

    def run(self, inputs: tuple[Any, ...]) -> Outputs | Callable[[], Outputs]:
        """Returns the outputs, or else what to call for the rest of the graph."""
        module = self.module
        frame = Frame(module.words, inputs)
        for place, (slot, value) in enumerate(zip(self._inputs, inputs, strict=True), layout.POOL_PLACES):
            slot.write(frame, value, place)
        handler = functools.partial(self._serve, frame)
        frame.words[layout.HANDLER] = id(handler)
        scratch = new_scratch(module.scratch_bytes) if module.scratch_bytes else (None, 0)
        try:
            status = self._enter(frame.words.buffer_info()[0], scratch[1], self._code.addresses["graph"])
        finally:
            module.effects(frame)
            if frame.words[layout.HAS_WITNESS] and not self.is_strict:
                for event in module.events:
                    event.replay(frame.words)
        if status:
            point, given = frame.leaving if status == layout.LEFT else (module.points[status - 1], {})
            return point.resume(frame, given)
        outputs = {node: slot.read(frame) for node, slot in self._outputs.items()}
        return tuple(map_nodes(outputs.__getitem__, self.graph.outputs))


class Runner:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.programs: tuple[Program, ...] = ()
        self.coverage: Coverage | None = None  # for `explain`
        self._learnt: dict[Node, Form] = {}
        self._compilations = 0 if IS_SUPPORTED else _MOST_COMPILATIONS

    @functools.cached_property
    def _plain(self) -> Callable[..., Outputs]:
        return to_function(self.graph)

    def __call__(self, *inputs: Any) -> Outputs:
        modes = np.geterr()
        if modes["under"] != "ignore" or np.getbufsize() != _USUAL_BUFFER:
            return self._plain(*inputs)
        is_strict = not errors_only_warn(modes)
        for program in self.programs:
            if program.accepts(inputs, is_strict):
                break
        else:
            if self._compilations >= _MOST_COMPILATIONS:
                return self._plain(*inputs)
            program = self._compile(inputs, is_strict)
        if not program.is_worthwhile or (program.uses_scipy and _scipy_reports_errors()):
            return self._plain(*inputs)
        outcome = program.run(inputs)
        return outcome if isinstance(outcome, tuple) else outcome()

    def _compile(self, inputs: Sequence[Any], is_strict: bool) -> Program:
        self._compilations += 1
        settle_allocator()
        started = time.perf_counter()
        lowering = Lowering(self.graph, is_strict, dict(self._learnt), _Learner(self))
        program = Program(lowering, list(map(form_for, self.graph.inputs, inputs)))
        # The newest comes last, as a boxed input fits anything and would hide better programs.
        self.programs = (*self.programs, program)
        seconds = time.perf_counter() - started + (self.coverage.seconds if self.coverage else 0)
        self.coverage = Coverage.of(self.graph, lowering.reasons, seconds, self._compilations)
        return program

    def learn(self, node: Node, value: Any) -> None:
        """A call-out has given something unexpected. The next call compiles the graph to allow for it."""
        before = self._learnt.get(node)
        try:
            form = join(before or expected_form(node), form_for(node, value))
        except Unsupported:
            form = BOXED if before else form_for(node, value)
        if form != (before or expected_form(node)) and self._compilations < _MOST_COMPILATIONS // 2:
            self._learnt[node], self.programs = form, ()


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
