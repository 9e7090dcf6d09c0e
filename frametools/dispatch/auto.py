"""The default back end, which decides whether a graph is worth compiling to machine code, and when."""

from __future__ import annotations

import functools
import importlib.util
import math
import time
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from frametools import payoff
from frametools.arrays.loaded import has_numpy_2
from frametools.backends import Compiled, fused
from frametools.bytecode.reentry import is_resumable
from frametools.dispatch.estimating import estimate, is_sure_to_run, time_to_compile, time_to_load
from frametools.dispatch.pacing import Pace, Race
from frametools.graph import Certainty, Graph, Loop, Node
from frametools.graph.to_function import to_function
from frametools.guards.watching import Leave, Watch, clock


def auto(graph: Graph, example_inputs: Sequence[Any], pace: Pace, llvm: Callable[..., Compiled]) -> Compiled:
    """The best back end that is installed, for work that is likely to repay it.

    `llvm` is that back end with the function's options.
    """
    has_loops = any(node.op == "loop" for node in graph.walk())
    if not has_numpy_2() or not has_llvm():
        is_for_bytecode = has_loops and not any(map(is_large, graph.walk()))
        return _leave if is_for_bytecode else fused(graph, example_inputs)
    if estimate(graph) < payoff.ENTERING_MACHINE_CODE and not any(map(_may_grow, graph.walk())):
        return to_function(graph)
    return WhenItPays(graph, pace, llvm, has_loops)


def has_llvmlite() -> bool:
    return importlib.util.find_spec("llvmlite") is not None


def has_llvm() -> bool:
    """Whether that back end has all that it needs."""
    return has_llvmlite() and importlib.util.find_spec("numpy") is not None


def _leave(*inputs: Any) -> Any:
    """A loop is faster as real bytecode than as a graph in Python, and can move to machine code later."""
    raise Leave


def is_large(node: Node) -> bool:
    info = node.info
    return (
        info is not None
        and info.is_array
        and math.prod(info.shape) * info.dtype.itemsize >= payoff.SMALLEST_FUSED
    )


def _may_grow(node: Node) -> bool:
    """Whether it may take longer on a call that passes the same guards."""
    if isinstance(node, Loop):
        return any(type(bound) is not int for bound in node.args[:3])
    infos = [each.info for each in (node, *node.operands) if each.info is not None]
    return any(info.is_array and info.certainty < Certainty.SHAPE for info in infos)


def _is_loop_of_a_callee(node: Node) -> bool:
    """The real bytecode counts only its own loops' passes, so it would never find that this one is long."""
    if not isinstance(node, Loop) or node.passes is not None:
        return False
    return node.safepoint is None or len(node.safepoint.target.frames) > 1


def _may_compile_in_a_block(graph: Graph) -> bool:
    """Whether a loop is in a `try` or `with`, and a call that leaves any loop can come back to it."""
    loops = [node for node in graph.walk() if isinstance(node, Loop)]
    points = [node.safepoint.target for node in loops if node.safepoint is not None]
    is_in_a_generator = any(is_resumable(frame.code) for point in points for frame in point.frames)
    return len(points) == len(loops) and not is_in_a_generator and any(each.has_handlers for each in points)


class WhenItPays:
    """Compiles the graph once it has enough work, and its function can afford the time.

    That takes a tenth of a second or more. A timeout that came meanwhile, before the call had begun, would
    miss a `try` around its loop that plain Python would have entered long before. So such a loop is compiled
    only once it is running.
    """

    def __init__(self, graph: Graph, pace: Pace, llvm: Callable[..., Compiled], has_loops: bool) -> None:
        self._graph, self._pace, self._llvm, self._has_loops = graph, pace, llvm, has_loops
        foreseen = estimate(graph)
        # Real bytecode runs to the function's end, so a short loop stays a graph, for what follows it.
        is_short = foreseen < payoff.BEFORE_CHANGING_OVER and not any(map(_may_grow, graph.walk()))
        self._plain: Compiled = _leave if has_loops and not is_short else self._in_python
        self._compiled: Compiled | None = None
        self._race, self._ran = Race(), 0
        self._is_in_a_block, self._has_run = _may_compile_in_a_block(graph), False
        self._is_foreseen = foreseen >= payoff.EARNS_MACHINE_CODE or any(
            map(_is_loop_of_a_callee, graph.walk())
        )
        # A loop that can't end early will save what it is foreseen to take, or at least a good part of it.
        self._net_cost = time_to_compile(graph) - (foreseen / 2 if has_loops and is_sure_to_run(graph) else 0)

    @property
    def coverage(self) -> Any:
        return getattr(self._compiled, "coverage", None)

    def __call__(self, *inputs: Any) -> tuple[Any, ...]:
        if self._compiled is None and self.may_compile() and self._is_earned():
            if self._is_in_a_block and not self._pace.is_explaining:
                return self._compile_in_the_loop(inputs)
            self._compiled = self._runner
        if self._has_loops:  # The function as a whole is timed, and its plain way is the real bytecode.
            return (self._compiled or self._plain)(*inputs)
        account, compiled = self._pace.account, None if self._race.runs_plain else self._compiled
        started, covered = clock(), account.covered
        outputs = (compiled or self._plain)(*inputs)
        took = clock() - started
        if self._compiled is None:
            self._ran += took if took > payoff.ENTERING_MACHINE_CODE else 0
        else:
            self._race.record(took, covered=account.covered - covered)
        return outputs

    def _compile_in_the_loop(self, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
        """This call makes one pass as Python, and goes on as real bytecode, which has its own way back.

        That way has to be compiled too. So the first call leaves it all of the function's allowance.
        """
        passed: set[object] = set()

        def compile_at_a_jump_back(watch: Watch) -> None:
            if watch.header is None or watch.header not in passed:
                passed.add(watch.header)
                watch.due = 0
                return
            if self._has_run:
                if hasattr(self._runner, "variant_for"):  # It hasn't if memory is short.
                    self._runner.variant_for(inputs)
                self._compiled = self._runner
            self._has_run = True
            raise Leave

        watch = inputs[-1]
        try:
            watch.after_poll, watch.due = compile_at_a_jump_back, 0
            return self._in_python(*inputs)
        finally:
            watch.after_poll = None  # or it would be a cycle that keeps the inputs

    @functools.cached_property
    def _in_python(self) -> Compiled:
        return to_function(self._graph)

    @functools.cached_property
    def _runner(self) -> Compiled:
        """It refers to this weakly, so that `cache_clear` frees the code at once."""
        started = time.thread_time_ns()
        runner = self._llvm(self._graph, (), sponsor=weakref.proxy(self))
        self.spend(time.thread_time_ns() - started)
        return runner

    def _is_earned(self) -> bool:
        if self._is_foreseen or (self._has_loops and self._pace.is_explaining):
            return True
        return (self._pace.account.ran if self._has_loops else self._ran) >= payoff.EARNS_MACHINE_CODE

    # These three make it a `Sponsor`.

    def may_compile(self) -> bool:
        return self._pace.is_explaining or self._pace.account.ask_for(self._net_cost + time_to_load())

    def spend(self, nanoseconds: int) -> None:
        self._pace.account.spend(nanoseconds)

    def cover(self, nanoseconds: int) -> None:
        self._pace.account.covered += nanoseconds
