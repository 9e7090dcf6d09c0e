"""Sets and frozensets. Their items are always shadows, since a set must hash them.

The order in which a set iterates and pops, now and after later changes, depends on all that was ever done to
it. No guard can see that, and no copy keeps it. So a set is changed, or built, by making the very calls again
that the program made.
"""

from __future__ import annotations

import itertools
import operator
import random
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, NamedTuple

from typing_extensions import override

from frametools.guards import GuardKind
from frametools.guards.values import MISSING, is_atom, is_literal
from frametools.trackers.core import Args, BreakKind, Codegen, Kwargs, Tracker, Tx, operations, unsupported
from frametools.trackers.core.base import ClassLike
from frametools.trackers.core.effects import Effect
from frametools.trackers.core.failures import ObservedException, Unbuildable
from frametools.trackers.core.shadows import check_size
from frametools.trackers.values.containers import ContainerTracker, Feed
from frametools.trackers.values.dicts import DictTracker
from frametools.trackers.values.keys import (
    check_rebuildable,
    guard_hashes,
    plain_key,
    real_keys,
    unseen_hashing,
)

_ITEM_UPDATES = frozenset({"add", "discard", "remove", "pop", "clear"})
_BULK_UPDATES = frozenset(
    {"update", "difference_update", "intersection_update", "symmetric_difference_update", "__init__"}
    | {"__ior__", "__iand__", "__isub__", "__ixor__"}
)
SET_OPERATORS = frozenset(f"__{side}{name}__" for side in ("", "r") for name in ("or", "and", "sub", "xor"))
_MAKERS = SET_OPERATORS | {"copy", "union", "difference", "intersection", "symmetric_difference"}
_QUERIES = """issubset issuperset isdisjoint __len__ __hash__ __contains__
    __eq__ __ne__ __lt__ __le__ __gt__ __ge__"""
_KeysView: type = type({}.keys())


class _SetCall(NamedTuple):
    """One call in a set's history. Its operands are trackers that never change."""

    function: Callable[..., Any]
    operands: tuple[Tracker, ...]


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
    _blind = dict.fromkeys([*_ITEM_UPDATES, *_QUERIES.split()], "c")
    _mutators = _ITEM_UPDATES | _BULK_UPDATES

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._order_is_lost = False
        self._maker: _SetCall | None = None  # the call that gave a new set, unless it began empty
        self._updates: list[_SetCall] = []  # the calls of its methods since then
        self._has_history = self.data is not None and not self.base.__len__(self.data)

    @override
    def read_contents(self, tx: Tx) -> Any:
        keys = real_keys(tx, self, self.base)
        shadows, reals = [key.shadow(tx) for key in keys], [key.value for key in keys]
        if self._type is frozenset and all(map(is_literal, reals)):
            return self.value
        if self.source is None:  # It stands for a new set with the same items.
            items = (tx.wrap(tuple(keys)),)
            if self._is_immutable:
                self._maker = _SetCall(frozenset.__new__, items)
            else:
                self._updates.append(_SetCall(set.update, items))
            self._has_history = True
            return self._filled(tx, shadows)
        if all(map(is_literal, reals)):
            shadows = reals
            seed = _seed_for(self.base.copy(self.value), reals) or reals
        else:
            seed = shadows
        with unseen_hashing(tx):
            data = self._filled(tx, seed)
        guard_hashes(tx, self, keys)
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
        if self.base.__len__(data) <= 1:
            return data
        with unseen_hashing(tx):
            has_address = any(item.hash_impl(tx)[1] for item in others)
        if self._order_is_lost or has_address:
            raise unsupported(BreakKind.ADDRESS_DEPENDENT, f"the order of {self.source or 'a set'}")
        return data

    @override
    def call_unloaded(self, tx: Tx, name: str, args: Args) -> Tracker | None:
        if name == "__len__" and not args:
            return self.real_length(tx)
        is_look_up = name == "__contains__" and len(args) == 1 and not self.has_comparing_keys
        if is_look_up and (key := plain_key(tx, args[0])) is not MISSING:
            tx.side_effects.note_read(self)
            found = self.base.__contains__(self.value, key)
            tx.guard(self.source, GuardKind.HAS_KEY if found else GuardKind.LACKS_KEY, key, self.base)
            return tx.constant(found)
        return None

    @override
    def run_builtin_method(self, tx: Tx, owner: type, name: str, args: Args, kwargs: Kwargs) -> Tracker:
        if name in _MAKERS and not kwargs:
            return make_set(tx, getattr(owner, name), [self, *args])
        if name not in self._mutators or kwargs:
            return super().run_builtin_method(tx, owner, name, args, kwargs)
        if name == "pop" and self.source is not None and len(self.contents()) > 1:
            # A set remembers where it last popped, which no guard can see.
            raise unsupported(BreakKind.ADDRESS_DEPENDENT, f"{self.source}.pop()")
        if name in _BULK_UPDATES:
            return self._update_in_bulk(tx, name, args)
        if name == "pop":
            self.shadow(tx)  # which breaks if the order isn't known
        result = super().run_builtin_method(tx, owner, name, args, kwargs)
        self._note_update(tx, name, tuple(args))
        return result

    def _update_in_bulk(self, tx: Tx, name: str, args: Args) -> Tracker:
        data, given, steps = self.load(tx), _SetOperands(tx, args), len(self._updates)
        self.will_change(tx)
        try:
            result = tx.bridge.run(getattr(set, name), data, *given.reals)
        except ObservedException:
            raise self.no_model(f"{name}() that fails half way") from None
        if len(self._updates) != steps or any(arg.unwrap() is self for arg in args):
            raise self.no_model(f"{name}() from the set itself")
        if self._is_settled and given.hides_order and self.source is None:  # C code may still read `data`.
            raise unsupported(BreakKind.ADDRESS_DEPENDENT, "the order of a set")
        check_size(data)
        if result is not NotImplemented:
            self._order_is_lost |= given.hides_order
            self._note_update(tx, name, given.frozen())
        return tx.wrap(result)

    @override
    def will_change(self, tx: Tx) -> None:
        tx.side_effects.mutation(self)

    def _note_update(self, tx: Tx, name: str, operands: tuple[Tracker, ...]) -> None:
        step = _SetCall(getattr(set, name), operands)
        self._updates.append(step)
        if self.source is None:
            return
        self._order_is_lost = True
        fields = ", ".join(f"{{{number + 1}}}" for number in range(len(operands)))

        def effects() -> list[Effect]:
            self._check_keys([step])
            return [self.effect(f"{{0}}.{name}({fields})", name, *operands)]

        tx.side_effects.add(effects)

    def frozen(self, tx: Tx) -> SetTracker:
        """A tracker that is rebuilt as this set is at present, whatever happens to it later."""
        if self.source is not None or self._is_immutable:
            return self
        twin = SetTracker.from_shadow(tx, set.copy(self.load(tx)))
        twin._maker, twin._updates, twin._has_history = self._maker, [*self._updates], self._has_history
        return twin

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

    # Reconstruction

    def _check_keys(self, steps: list[_SetCall]) -> None:
        """Raises `Unbuildable` if the program could notice that these steps hash and compare their items."""
        keys = self.contents()
        for function, operands in steps:
            if function.__name__ in _ITEM_UPDATES:
                keys += operands
            else:
                keys += [key for each in operands if each.python_type() is tuple for key in each.contents()]  # type: ignore[attr-defined]
        check_rebuildable(self, keys, may_be_equal=True)

    def _arguments(self, codegen: Codegen, step: _SetCall) -> list[str]:
        for each in step.operands:
            if each.python_type() is not tuple and self._tx.side_effects.is_modified(each):
                raise Unbuildable(self, "a set that was made from an object which changes")
        return [codegen.finished(each) for each in step.operands]

    @override
    def reconstruct(self, codegen: Codegen) -> str:
        self.load(self._tx)
        if not self._has_history:
            raise Unbuildable(self, "a set whose history isn't known")
        self._check_keys(self._updates if self._maker is None else [self._maker, *self._updates])
        return super().reconstruct(codegen)

    @override
    def allocation(self, codegen: Codegen, *args: str) -> str:
        if self._maker is None:
            return super().allocation(codegen)
        arguments = self._arguments(codegen, self._maker)
        if self._maker.function is frozenset.__new__:
            return super().allocation(codegen, *arguments)
        return f"{codegen.constant(self._maker.function)}({', '.join(arguments)})"

    @override
    def fill(self, codegen: Codegen, variable: str) -> None:
        for function, steps in itertools.groupby(self._updates, key=operator.attrgetter("function")):
            calls = [", ".join(self._arguments(codegen, step)) for step in steps]
            if function is set.add:  # Given a tuple, `update` does just what so many calls of `add` do.
                codegen.line(f"set.update({variable}, ({', '.join(calls)},))")
                continue
            for arguments in calls:
                codegen.line(f"set.{function.__name__}({variable}, {arguments})")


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
        return super().reconstruct(codegen)


class _Recording:
    """Hands an iterable's items to C code, and keeps those that it takes."""

    def __init__(self, tx: Tx, iterable: Tracker) -> None:
        self._tx, self._iterable = tx, iterable
        self.taken: list[Tracker] = []

    def __iter__(self) -> Iterator[Any]:
        iterator = self._tx.bridge.callback(lambda: operations.get_iter(self._tx, self._iterable))
        return Feed(self._tx, iterator, self._take)

    def _take(self, item: Tracker) -> Any:
        self.taken.append(item)
        return item.shadow(self._tx)


class _SetOperands:
    """The arguments of a call that fills a set. C code treats sets and dicts apart from other iterables."""

    def __init__(self, tx: Tx, args: Args) -> None:
        self.hides_order = False  # The real call may place the items otherwise than the one on shadows.
        self._tx = tx
        realized = [arg.realize() for arg in args]
        prepared = {arg: self._prepare(tx, arg) for arg in dict.fromkeys(realized)}
        self.reals = [prepared[arg][0] for arg in realized]
        self._frozen = [prepared[arg][1] for arg in realized]

    def _prepare(self, tx: Tx, arg: Tracker) -> tuple[Any, Tracker | _Recording]:
        """What C code is given, and what will stand for that when the call is made again."""
        kind = arg.python_type()
        if isinstance(arg, SetTracker):
            data = arg.load(tx)
            self.hides_order |= arg._order_is_lost or arg.source is not None
            return data, arg.frozen(tx)
        mapping = getattr(arg, "origin", None) if kind is _KeysView else arg
        if isinstance(mapping, DictTracker) and mapping.python_type() is dict:
            keys = tx.wrap(tx.bridge.run(dict.fromkeys, mapping.load(tx)))
            twin = keys if mapping is arg else keys.call_method(tx, "keys", [], {})
            return twin.shadow(tx), twin
        if isinstance(arg, ContainerTracker) and (kind is list or kind is tuple):
            return arg.shadow(tx), tx.wrap(tuple(arg.contents()))
        if is_atom(arg.value) or not operations.is_iterable(tx, arg):
            return arg.shadow(tx), arg
        recording = _Recording(tx, arg)
        return recording, recording

    def frozen(self) -> tuple[Tracker, ...]:
        """Is called once C code has taken its items."""
        wrap = self._tx.wrap
        return tuple(wrap((*each.taken,)) if isinstance(each, _Recording) else each for each in self._frozen)


def make_set(tx: Tx, function: Callable[..., Any], args: Args) -> Tracker:
    """Calls a method of a set or of a dict's view that gives a new set."""
    given = _SetOperands(tx, args)
    is_of_a_view = not isinstance(args[0], SetTracker)
    if is_of_a_view and any(type(real) is _Recording for real in given.reals):
        # The operators of a view tell other views from mere iterables, so the call can't be made again.
        made = tx.native(function, args)
        if isinstance(made, SetTracker):
            made._order_is_lost, made._has_history = given.hides_order, False
        return made
    real = tx.bridge.run(function, *given.reals)
    return _with_maker(tx.wrap(real), function, given)


def make_frozenset(tx: Tx, cls: ClassLike, args: Args) -> Tracker:
    given = _SetOperands(tx, args)
    real = tx.bridge.run(frozenset.__new__, cls.stand_in_type(tx), *given.reals)
    made = tx.wrap(real) if cls.is_fixed else FrozensetTracker.from_shadow(tx, real, cls.real)
    return _with_maker(made, frozenset.__new__, given)


def _with_maker(made: Tracker, function: Callable[..., Any], given: _SetOperands) -> Tracker:
    """The result may be no new set, but `NotImplemented` or a frozenset that was an operand."""
    if isinstance(made, SetTracker) and not any(made.data is real for real in given.reals):
        made._maker, made._has_history = _SetCall(function, given.frozen()), True
        made._order_is_lost = given.hides_order
    return made
