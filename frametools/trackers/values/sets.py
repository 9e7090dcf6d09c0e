"""Sets and frozensets. Their items are always shadows, since a set must hash them."""

from __future__ import annotations

import itertools
import operator
import random
from typing import Any, ClassVar

from typing_extensions import override

from frametools.guards import GuardKind
from frametools.guards.values import MISSING, is_atom, is_literal
from frametools.trackers.core import Args, BreakKind, Codegen, Kwargs, Tracker, Tx, unsupported
from frametools.trackers.core.effects import Effect
from frametools.trackers.core.failures import Unbuildable
from frametools.trackers.values.containers import ContainerTracker
from frametools.trackers.values.dicts import check_rebuildable, plain_key, real_keys, unseen_hashing

_UPDATES = """add discard remove clear update difference_update intersection_update
    symmetric_difference_update __ior__ __iand__ __isub__ __ixor__ __init__"""
_QUERIES = """copy union difference intersection symmetric_difference issubset issuperset isdisjoint __len__
    __hash__ __contains__ __or__ __and__ __sub__ __xor__ __ror__ __rand__ __rsub__ __rxor__
    __eq__ __ne__ __lt__ __le__ __gt__ __ge__"""


def _seed_for(original: Any, order: list[Any]) -> Any:
    """An iterable from which `set()` builds a set that iterates in `order`, or None if none is found.

    Where an item lands depends on the size of the table, and on which items came before it.
    """
    shuffler = random.Random(0)
    tries = 200 if len(order) < 64 else 0  # For a large set, the chance is too small to be worth the time.
    shuffled = (tuple(shuffler.sample(order, len(order))) for _ in range(tries))
    for seed in itertools.chain([original, tuple(order), tuple(reversed(order))], shuffled):
        if len(seed) == len(order) and all(map(operator.is_, set(seed), order)):
            return seed
    return None


class SetTracker(ContainerTracker):
    """The order of a set depends on its history and on its items' addresses. Where `data` may not have the
    real order, only the methods that ignore order are allowed."""

    _cpython_type: ClassVar[type] = set
    _blind = dict.fromkeys((_UPDATES + " " + _QUERIES).split(), "cccc")
    _mutators = frozenset([*_UPDATES.split(), "pop"])
    _order_is_lost = False

    @override
    def read_contents(self, tx: Tx) -> Any:
        keys = real_keys(tx, self, self.base)
        shadows, reals = [key.shadow(tx) for key in keys], [key.value for key in keys]
        if all(map(is_literal, reals)):
            if self._type is frozenset:
                return self.value
            shadows = reals
            seed = _seed_for(self.base.copy(self.value), reals) or reals
        else:
            seed = shadows
        with unseen_hashing(tx):
            data = self._filled(tx, seed)
        order = list(self.base.__iter__(data))
        self._order_is_lost = len(order) != len(shadows) or not all(map(operator.is_, order, shadows))
        return data

    def _filled(self, tx: Tx, items: Any) -> Any:
        data = self.blank(tx)
        tx.bridge.run(set.update, data, items)
        return data

    @override
    def settle(self, tx: Tx) -> None:
        """Does nothing, as its items are shadows already."""

    @override
    def shadow(self, tx: Tx) -> Any:
        data = super().shadow(tx)
        # While no fake hash has been given out, no item can have been placed by its address.
        others = [item for item in self.contents() if not is_atom(item.value) and tx.bridge.fake_hashes]
        with unseen_hashing(tx):
            has_address = self.base.__len__(data) > 1 and any(item.hash_impl(tx)[1] for item in others)
        if self._order_is_lost or has_address:
            raise unsupported(BreakKind.ADDRESS_DEPENDENT, f"the order of {self.source or 'a set'}")
        return data

    @override
    def call_unloaded(self, tx: Tx, name: str, args: Args) -> Tracker | None:
        if name == "__len__" and not args:
            return self.real_length(tx)
        if name == "__contains__" and len(args) == 1 and (key := plain_key(tx, args[0])) is not MISSING:
            tx.side_effects.note_read(self)
            found = self.base.__contains__(self.value, key)
            tx.guard(self.source, GuardKind.HAS_KEY if found else GuardKind.LACKS_KEY, key, self.base)
            return tx.constant(found)
        return None

    @override
    def run_builtin_method(self, tx: Tx, owner: type, name: str, args: Args, kwargs: Kwargs) -> Tracker:
        if name == "pop" and self.source is not None and len(self.contents()) > 1:
            # A set remembers where it last popped, which no guard can see.
            raise unsupported(BreakKind.ADDRESS_DEPENDENT, f"{self.source}.pop()")
        result = super().run_builtin_method(tx, owner, name, args, kwargs)
        operands = [each.unwrap() for each in (self, *args)]
        if any(
            isinstance(each, SetTracker) and each._order_is_lost for each in operands if each.is_realized()
        ):
            affected = [result.unwrap(), self] if name in self._mutators else [result.unwrap()]
            for each in affected:
                if each.is_realized() and isinstance(each, SetTracker):
                    each._order_is_lost = True
        return result

    @override
    def call_builtin_method(self, tx: Tx, owner: type, name: str, args: Args, kwargs: Kwargs) -> Tracker:
        if name != "__reduce__" or owner is object or args or kwargs:
            return super().call_builtin_method(tx, owner, name, args, kwargs)
        items = tx.native(list, [self])
        return tx.wrap(
            (self.class_tracker(tx), tx.wrap((items,)), self.call_method(tx, "__getstate__", [], {}))
        )

    @override
    def surface(self, tx: Tx, receiver: ContainerTracker, letter: str) -> Any:
        return self.load(tx) if isinstance(receiver, SetTracker) else super().surface(tx, receiver, letter)

    @override
    def children(self, tx: Tx, limit: int) -> tuple[list[Tracker], bool]:
        attributes, has_more = super().children(tx, limit)
        if self.base.__len__(self.value) > limit:
            self.guard_length(tx)
            return attributes, True
        return [key for key in real_keys(tx, self, self.base) if key.source] + attributes, has_more

    @override
    def differences(self, before: Any, after: Any) -> list[Effect]:
        old, new = ({id(item.shadow(self._tx)): item for item in items} for items in (before, after))
        removed = [item for key, item in old.items() if key not in new]
        added = [item for key, item in new.items() if key not in old]
        check_rebuildable(self, removed + added)
        effects = [self.effect("{0}.discard({1})", "discard", item) for item in removed]
        return effects + [self.effect("{0}.add({1})", "add", item) for item in added]

    @override
    def fill(self, codegen: Codegen, variable: str) -> None:
        codegen.line(f"set.update({variable}, {self._items(codegen)})")

    def _items(self, codegen: Codegen) -> str:
        """Something iterable that gives a set with the order that this one has."""
        items = self.contents()
        check_rebuildable(self, items)
        order = list(self.base.__iter__(self.data))
        if self._order_is_lost:
            raise Unbuildable(self, "a set whose order isn't known")
        if not all(map(is_literal, order)):
            return "(" + "".join(f"{codegen.finished(item)}, " for item in items) + ")"
        if (seed := _seed_for(self.base.copy(self.data), order)) is None:
            raise Unbuildable(self, "a set whose order depends on its history")
        return codegen.out.named(seed, "items")


class FrozensetTracker(SetTracker):
    _cpython_type = frozenset
    _is_immutable = True
    _mutators = frozenset()

    @override
    def _filled(self, tx: Tx, items: Any) -> Any:
        stand_in_type = self.class_tracker(tx).stand_in_type(tx)
        return tx.bridge.run(frozenset.__new__, stand_in_type, items)

    @override
    def reconstruct(self, codegen: Codegen) -> str:
        if self.is_exact and all(map(is_literal, self.load(self._tx))) and not self._order_is_lost:
            return codegen.out.named(self.data, "constant")
        allocation = self.allocation(codegen, self._items(codegen))
        return self.allocate(codegen, allocation)
