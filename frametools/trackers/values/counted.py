"""Iterators whose items can be found by their positions, so that a loop over one can be a region."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from typing_extensions import override

from frametools.trackers.core import BreakKind, Codegen, Tracker, Tx, unsupported
from frametools.trackers.core.base import NO_SUCH_SUBOBJ
from frametools.trackers.core.failures import Unbuildable
from frametools.trackers.core.lazy import LazyTracker
from frametools.trackers.core.mutation import ValueMutationNew, now


class Counted(NamedTuple):
    length: Tracker
    item_at: Callable[[Tracker], Tracker]
    rest_from: Callable[[Codegen, str], str]  # writes a real iterator over the items from a position on


def forwards(sequence: Any, position: int) -> Iterator[Any]:
    """The iterator of a range, a list, a tuple or an array, once it has given so many items."""
    if type(sequence) is range:
        return iter(sequence[position:])
    iterator: Any = iter(sequence)
    iterator.__setstate__(position)
    return iterator  # type: ignore[no-any-return]


def backwards(sequence: Any, index: int) -> Iterator[Any]:
    """What `reversed` gives, when the item at this index is the next."""
    if type(sequence) is range:
        return reversed(sequence[: index + 1])
    iterator: Any = reversed(sequence)
    iterator.__setstate__(index)
    return iterator  # type: ignore[no-any-return]


def forwards_over(sequence: Tracker) -> Callable[[Codegen, str], str]:
    return lambda codegen, position: (
        f"{codegen.constant(forwards)}({codegen.expression(sequence)}, {position})"
    )


class DeferredIterator(LazyTracker):
    """The result of `enumerate`, `zip` or the like. It is made only if it isn't just a region's source.

    Making it would guard the length of a range, and each item of a list.
    """

    def __init__(
        self,
        tx: Tx,
        make: Callable[[], Tracker],
        count: Callable[[], Counted | None],
        lists: list[Any],
        real: Tracker | None = None,
    ) -> None:
        super().__init__(tx, NO_SUCH_SUBOBJ, None)  # type: ignore[arg-type]
        self.mutation_type = ValueMutationNew()
        self.is_taken = False  # a region, or another such iterator, is what advances it
        self.is_named = False  # a variable holds it, so another iterator can't be its only user
        self.real = real  # the existing iterator that it stands for, if any
        self.lists = lists  # those that it reads
        self.inner: list[DeferredIterator] = []  # the iterators that it reads
        self._make, self._count, self._made_at = make, count, tx.side_effects.changes

    def _check(self) -> None:
        if self.is_taken or any(each.mutation_type.last_change > self._made_at for each in self.lists):
            raise Unbuildable(self, "an iterator that is used outside its loop")

    def take(self, is_taken: bool = True) -> None:
        self.is_taken = is_taken
        for each in self.inner:
            each.take(is_taken)

    def count(self) -> Counted | None:
        if self._realized is not None or self.is_taken:
            return None
        self._check()
        return self._count()

    @override
    def realize(self) -> Tracker:
        if self._realized is None:
            self._check()
            assert self.mutation_type is not None
            if self.mutation_type.scope != now.scope:
                raise unsupported(BreakKind.SIDE_EFFECT_IN_A_REGION, "an iterator from outside the loop")
            # If it can't be rebuilt, the segment ends where the program made it.
            cut, now.cut = now.cut, self.mutation_type.cut
            try:
                self._realized = self._make()
            finally:
                now.cut = cut
        return self._realized

    @override
    def set_name_hint(self, name: str) -> None:
        self.is_named = True

    @override
    def python_type(self) -> type:
        return self.realize().python_type()

    @override
    def python_type_name(self) -> str:
        return "iterator"

    @override
    def debug_repr(self) -> str:
        return "<iterator>"

    @override
    def reconstruct(self, codegen: Codegen) -> str:
        return codegen.expression(self.realize())
