"""The parts of NumPy that shape the program's control flow: `errstate` and `ndindex`."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from typing_extensions import override

from frametools.trackers.core import Args, BreakKind, Codegen, Kwargs, Tracker, Tx, operations, unsupported
from frametools.trackers.core.failures import Unbuildable
from frametools.trackers.core.mutation import ValueMutationNew
from frametools.trackers.values.counted import Counted, DeferredIterator
from frametools.trackers.values.sequences import TupleTracker

_ERRORS = frozenset({"all", "divide", "over", "under", "invalid"})
_MODES = ("ignore", "warn", "raise")


class ErrstateTracker(Tracker):
    """A new `np.errstate`, or one of its two special methods. A segment can't end while one is in use."""

    _nonvar_fields = Tracker._nonvar_fields | {"settings", "method"}

    def __init__(self, settings: dict[str, str], method: str = "", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.settings, self.method = settings, method
        self.leaves_errstate = method == "__exit__"
        self._is_used = False

    def special_method(self, name: str) -> Tracker:
        if name == "__enter__" and self._is_used:
            raise unsupported(BreakKind.NUMPY_SETTINGS, "an errstate that is entered twice")
        self._is_used |= name == "__enter__"
        return ErrstateTracker(self.settings, name, mutation_type=self.mutation_type)

    @override
    def python_type(self) -> type:
        raise unsupported(BreakKind.NUMPY_SETTINGS, "errstate() outside a `with` statement")

    @override
    def python_type_name(self) -> str:
        return "errstate"

    @override
    def call_function(self, tx: Tx, args: Args, kwargs: Kwargs) -> Tracker:
        if not self.method:
            raise unsupported(BreakKind.NUMPY_SETTINGS, "errstate() outside a `with` statement")
        if self.leaves_errstate:
            tx.graph.leave_errstate()
        else:
            tx.graph.enter_errstate(np.errstate, self.settings)
        return tx.constant(None)

    @override
    def reconstruct(self, codegen: Codegen) -> str:
        raise Unbuildable(self, "errstate")

    def entered_again(self, codegen: Codegen) -> str:
        """A call that leaves the graph inside the block needs the real `__exit__`."""
        return f"{codegen.constant(_entered)}({codegen.constant(self.settings)})"


def _entered(settings: dict[str, Any]) -> Any:
    manager = np.errstate(**settings)
    manager.__enter__()
    return manager.__exit__


def make_errstate(tx: Tx, real: Any, args: Args, kwargs: Kwargs) -> Tracker:
    is_plain = all(name in _ERRORS and value.is_constant_match(*_MODES) for name, value in kwargs.items())
    if args or not is_plain:
        raise unsupported(BreakKind.NUMPY_SETTINGS, "errstate()")
    settings = {name: value.as_python_constant() for name, value in kwargs.items()}
    return ErrstateTracker(settings, mutation_type=ValueMutationNew())


def make_index_iterator(tx: Tx, real: Any, args: Args, kwargs: Kwargs) -> Tracker:
    first = args[0].realize() if len(args) == 1 else None
    sizes = first.contents() if isinstance(first, TupleTracker) else list(args)
    apply, zero = functools.partial(operations.binary_op, tx), tx.constant(0)
    if kwargs or not sizes or any(size.python_type() is not int for size in sizes):
        raise unsupported(BreakKind.UNSUPPORTED_CALL, "ndindex() with these arguments")
    if not all(
        getattr(size.realize(), "is_size", False) or operations.is_true(tx, apply(">=", size, zero))
        for size in sizes
    ):
        raise unsupported(BreakKind.ARRAY_OPERATION_RAISES, "ndindex() of a negative size")

    def item_at(position: Tracker) -> Tracker:
        indices = []
        for size in reversed(sizes[1:]):
            indices.append(apply("%", position, size))
            position = apply("//", position, size)
        return tx.wrap((position, *reversed(indices)))

    def unrolled() -> Tracker:
        return tx.native(itertools.product, [tx.native(range, [size]) for size in sizes])

    def rest_from(codegen: Codegen, position: str) -> str:
        return f"{codegen.constant(_indices_from)}({position}, {codegen.expressions(sizes)})"

    def count() -> Counted:
        return Counted(functools.reduce(functools.partial(apply, "*"), sizes), item_at, rest_from)

    return DeferredIterator(tx, unrolled, count, [])


def _indices_from(position: int, *sizes: int) -> Iterator[tuple[int, ...]]:
    """What `ndindex` has yet to give: the rest of the row, then the rest of the plane, and so on."""
    if position >= math.prod(sizes):
        return iter(())
    first = [position // math.prod(sizes[axis + 1 :]) % size for axis, size in enumerate(sizes)]
    blocks = (
        itertools.product(
            *zip(first[:axis]), range(first[axis] + 1, sizes[axis]), *map(range, sizes[axis + 1 :])
        )
        for axis in reversed(range(len(sizes)))
    )
    return itertools.chain([tuple(first)], *blocks)
