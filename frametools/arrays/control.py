"""The parts of NumPy that shape the program's control flow: `errstate` and `ndindex`."""

from __future__ import annotations

import functools
import itertools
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

    return DeferredIterator(
        tx, unrolled, lambda: Counted(functools.reduce(functools.partial(apply, "*"), sizes), item_at), []
    )
