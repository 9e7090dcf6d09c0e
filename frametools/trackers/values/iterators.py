"""Iterators, dict views, ranges and slices."""

from __future__ import annotations

import collections
import functools
import itertools
import operator
import types
from collections.abc import Callable, Iterable
from typing import Any, Self

from typing_extensions import override

from frametools.frames.classes import is_fixed_type, type_dict
from frametools.guards import Source
from frametools.trackers.core import Args, BreakKind, Codegen, Kwargs, Tracker, Tx, operations, unsupported
from frametools.trackers.core.failures import Unbuildable
from frametools.trackers.core.mutation import AttributeMutationNew, ValueMutationNew
from frametools.trackers.core.shadows import MOST_ITEMS
from frametools.trackers.values.containers import ContainerTracker
from frametools.trackers.values.instances import ConstantTracker, OpaqueTracker
from frametools.trackers.values.objects import ObjectTracker
from frametools.trackers.values.sets import SET_OPERATORS, make_set


class _Indexed:
    def __getitem__(self, index: int) -> None: ...


_MAPPINGS: list[dict[int, int]] = [{}, collections.OrderedDict()]
_VIEWS = [getattr(mapping, name)() for mapping in _MAPPINGS for name in ("keys", "values", "items")]
_FOLLOWED: list[Any] = [collections.deque(), *_MAPPINGS, *_VIEWS]  # Their iterators notice a change.
_REVERSIBLE: list[Any] = [[], (), range(0), range(1 << 64), *_FOLLOWED]
_ITERABLES: list[Any] = [*_REVERSIBLE, "", "é", b"", bytearray(), set(), _Indexed()]
# These iterators are rebuilt by counting how many items they have given. Their __reduce__ won't do: it gives
# an iterator of another type, or one that no longer follows its container.
_COUNTED: set[type] = {type(iter(each)) for each in _FOLLOWED} | {type(iter({0}))}
_COUNTED |= {type(reversed(each)) for each in _FOLLOWED}
ITERTOOLS: tuple[type, ...] = tuple(
    cls for name, cls in vars(itertools).items() if hasattr(cls, "__next__") and not name.startswith("_tee")
)
_ITERATORS: tuple[Any, ...] = (
    *{type(iter(each)) for each in _ITERABLES},
    *{type(reversed(each)) for each in _REVERSIBLE},
    *(type(iter(int, 0)), enumerate, zip, map, filter, *ITERTOOLS),
)
_END = object()


class MadeByC(ObjectTracker):
    """Wraps a real object that C code made from shadows while tracing, such as an iterator.

    An object of the same type that existed before the trace gets an `OpaqueTracker` instead.
    """

    _nonvar_fields = ObjectTracker._nonvar_fields | {"_way", "_keys"}
    origin: Tracker | None = None  # the container or view that it reads

    def __init__(self, tx: Tx, data: Any, **kwargs: Any) -> None:
        super().__init__(type(data), **kwargs)
        self.data = data
        self._tx = tx

    @classmethod
    @override
    def from_value(cls, tx: Tx, value: Any, source: Source) -> Any:
        return OpaqueTracker.from_value(tx, value, source)

    @classmethod
    @override
    def from_shadow(cls, tx: Tx, shadow: Any) -> Self:
        return cls(tx, shadow, mutation_type=ValueMutationNew())

    def note_origin(self, origin: Tracker, way: Callable[[Any], Any]) -> None:
        self.origin, self._way = origin, way

    def container(self) -> ContainerTracker | None:
        origin = self.origin
        return origin.container() if isinstance(origin, MadeByC) else origin  # type: ignore[return-value]

    def rebuilt_from_origin(self, codegen: Codegen) -> str:
        if self.origin is None or getattr(self.container(), "is_of_a_class", False):
            raise Unbuildable(self)
        return f"{codegen.constant(self._way)}({codegen.finished(self.origin)})"


class IteratorTracker(MadeByC):
    _cpython_type = _pure_owners = _ITERATORS
    taken = 0

    def become(self, subclass: type) -> None:
        """Makes a fresh iterator an instance of a Python subclass of its type."""
        self._type, self.mutation_type = subclass, AttributeMutationNew()

    @override
    def note_origin(self, origin: Tracker, way: Callable[[Any], Any]) -> None:
        super().note_origin(origin, way)
        self._keys = self._present_keys()

    def _present_keys(self) -> list[Any]:
        container = self.container()
        if container is None or self._type not in _COUNTED:
            return []
        keys = dict if container.base is collections.OrderedDict else container.base
        return list(keys.__iter__(container.data))

    @override
    def next_or_none(self, tx: Tx) -> Tracker | None:
        if not is_fixed_type(self._type):
            return super().next_or_none(tx)
        tx.budget.spend()
        tx.side_effects.mutation(self)
        item = tx.bridge.run(next, self.data, _END)
        self.taken += 1
        return None if item is _END else tx.wrap(item)

    @override
    def run_builtin_method(self, tx: Tx, owner: type, name: str, args: Args, kwargs: Kwargs) -> Tracker:
        if name == "__setstate__" and len(args) == 1 and self._type not in _COUNTED:
            tx.side_effects.mutation(self)
            return tx.wrap(tx.bridge.run(getattr(owner, name), self.data, args[0].shadow(tx)))
        if args or kwargs or name not in ("__next__", "__iter__", "__length_hint__"):
            raise self.no_model(f"{name}()")
        if name == "__next__":
            tx.side_effects.mutation(self)
            self.taken += 1
        return tx.wrap(tx.bridge.run(getattr(owner, name), self.data))

    @override
    def reconstruct(self, codegen: Codegen) -> str:
        self._check_unchanging(codegen, [self.container()])
        if self._type in _COUNTED:
            keys = self._present_keys()
            if self.origin is None or list(map(id, keys)) != list(map(id, self._keys)):
                raise Unbuildable(self)
            name = codegen.allocate(self, self.rebuilt_from_origin(codegen))
            codegen.line(
                f"next({codegen.constant(itertools.islice)}({name}, {self.taken}, {self.taken}), None)"
            )
            return name
        if self._type in ITERTOOLS or not is_fixed_type(self._type):
            raise Unbuildable(self)
        maker, args, *state = self.data.__reduce__()
        parts = [self._tx.wrap(arg) for arg in args]
        self._check_unchanging(codegen, parts)
        if not all(is_fixed_type(part.python_type()) for part in parts):
            # Making it again would call Python methods of its parts, which the program could notice.
            raise Unbuildable(self)
        name = codegen.allocate(self, f"{codegen.constant(maker)}({', '.join(map(codegen.finished, parts))})")
        if state and state[0] is not None:
            codegen.line(f"{name}.__setstate__({codegen.constant(state[0])})")
        return name

    def _check_unchanging(self, codegen: Codegen, read: Iterable[Tracker | None]) -> None:
        is_modified = self._tx.side_effects.is_modified
        if not codegen.effects_are_done and any(each and is_modified(each) for each in read):
            raise Unbuildable(self, "an iterator over a container that is about to change")


class ViewTracker(MadeByC):
    """`keys()`, `values()` or `items()` of a dict, or a read-only proxy of one."""

    _cpython_type = _pure_owners = (*{type(view) for view in _VIEWS}, types.MappingProxyType)
    proxied_class: Tracker | None = None

    @override
    def shadow(self, tx: Tx) -> Any:
        if self.origin is not None:
            self.origin.shadow(tx)
        return self.data

    @override
    def run_builtin_method(self, tx: Tx, owner: type, name: str, args: Args, kwargs: Kwargs) -> Tracker:
        if self._type is types.MappingProxyType and self.origin is not None and name in _PROXIED:
            return self.origin.call_method(tx, name, args, kwargs)
        if name in SET_OPERATORS and self._type is not types.MappingProxyType and not kwargs:
            return make_set(tx, getattr(owner, name), [self, *args])
        if args or kwargs or name not in ("__iter__", "__reversed__", "__len__"):
            return super().run_builtin_method(tx, owner, name, args, kwargs)
        result = tx.wrap(tx.bridge.run(getattr(owner, name), self.data))
        if isinstance(result, MadeByC):
            result.note_origin(self, getattr(owner, name))
        return result

    @override
    def reconstruct(self, codegen: Codegen) -> str:
        if self.proxied_class is not None:
            return f"{codegen.constant(type_dict)}({codegen.expression(self.proxied_class)})"
        return self.rebuilt_from_origin(codegen)


_PROXIED = frozenset(
    {"__getitem__", "__contains__", "__len__", "__iter__", "get", "keys", "values", "items", "copy"}
)


_KeyWrapper: type = type(functools.cmp_to_key(operator.sub))


class GetterTracker(MadeByC):
    """The result of `attrgetter`, `itemgetter` or `cmp_to_key`."""

    _cpython_type = _pure_owners = (operator.attrgetter, operator.itemgetter, _KeyWrapper)

    @override
    def shadow(self, tx: Tx) -> Any:
        return self.data

    @override
    def reconstruct(self, codegen: Codegen) -> str:
        if self._type is _KeyWrapper:
            raise Unbuildable(self)
        maker, args = self.data.__reduce__()
        return f"{codegen.constant(maker)}({codegen.expressions(map(self._tx.wrap, args))})"


class RangeTracker(ConstantTracker):
    _cpython_type = _pure_owners = (range,)

    @classmethod
    @override
    def from_shadow(cls, tx: Tx, shadow: Any) -> Tracker:
        return cls(shadow)

    def bounds(self, tx: Tx) -> list[Tracker]:
        return [tx.constant(bound) for bound in (self.value.start, self.value.stop, self.value.step)]

    @override
    def shadow(self, tx: Tx) -> Any:
        if self.value[MOST_ITEMS:]:  # C code would walk all of it
            raise unsupported(BreakKind.OVER_BUDGET, f"{self.value} as an argument of a builtin")
        return self.value

    @override
    def run_builtin_method(self, tx: Tx, owner: type, name: str, args: Args, kwargs: Kwargs) -> Tracker:
        if name == "__iter__" and not args and not kwargs:
            return RangeIteratorTracker(self)
        shadows = [arg.value if isinstance(arg, RangeTracker) else arg.shadow(tx) for arg in args]
        keywords = dict.fromkeys(kwargs)  # a range takes no keywords, so their values don't matter
        return tx.wrap(tx.bridge.run(getattr(owner, name), self.value, *shadows, **keywords))

    @override
    def builtin_field(self, tx: Tx, descriptor: Any) -> Tracker:
        if descriptor.__objclass__ is range:
            return tx.constant(descriptor.__get__(self.value))
        return super().builtin_field(tx, descriptor)


class DynamicRangeTracker(ObjectTracker):
    """A range with a bound that the graph computes. Any use but a loop has to guard the bounds' values."""

    def __init__(self, bounds: Iterable[Tracker]) -> None:
        super().__init__(range)
        self._bounds = list(bounds)

    def bounds(self, tx: Tx) -> list[Tracker]:
        return self._bounds

    def specialised(self, tx: Tx) -> Tracker:
        return tx.native(range, self._bounds)

    @override
    def shadow(self, tx: Tx) -> Any:
        return self.specialised(tx).shadow(tx)

    @override
    def call_builtin_method(self, tx: Tx, owner: type, name: str, args: Args, kwargs: Kwargs) -> Tracker:
        if name == "__iter__" and not args and not kwargs:
            return RangeIteratorTracker(self)
        if name == "__reversed__" and not args and not kwargs and self._bounds[2].is_constant_match(1):
            start, stop, _ = self._bounds
            last, end = (operations.binary_op(tx, "-", bound, tx.constant(1)) for bound in (stop, start))
            return RangeIteratorTracker(DynamicRangeTracker([last, end, tx.constant(-1)]))
        return self.specialised(tx).call_method(tx, name, args, kwargs)

    @override
    def builtin_field(self, tx: Tx, descriptor: Any) -> Tracker:
        return self.specialised(tx).var_getattr(tx, descriptor.__name__)

    @override
    def reconstruct(self, codegen: Codegen) -> str:
        return f"range({codegen.expressions(self._bounds)})"


class RangeIteratorTracker(ObjectTracker):
    """Kept apart from other iterators, so that a loop over it can become a region."""

    def __init__(self, over: RangeTracker | DynamicRangeTracker) -> None:
        is_known = isinstance(over, RangeTracker)
        super().__init__(type(iter(over.value if is_known else range(0))), mutation_type=ValueMutationNew())
        self._rest: Any = over

    @classmethod
    def up_to(cls, tx: Tx, length: Tracker) -> Self:
        if length.is_proxy():
            return cls(DynamicRangeTracker([tx.constant(0), length, tx.constant(1)]))
        return cls(RangeTracker(range(length.value)))

    @property
    def rest(self) -> Any:
        """The range of what it has yet to give.

        It is set to None once a loop with an exit has taken from it.
        """
        if self._rest is None:
            raise Unbuildable(self, "an iterator that a loop has left part way")
        return self._rest

    @rest.setter
    def rest(self, over: Any) -> None:
        self._rest = over

    @override
    def next_or_none(self, tx: Tx) -> Tracker | None:
        tx.budget.spend()
        tx.side_effects.mutation(self)
        remaining = self._remaining(tx)
        self.rest = RangeTracker(remaining[1:])
        return tx.constant(remaining[0]) if remaining else None

    def _remaining(self, tx: Tx) -> range:
        known: range = (self.rest if isinstance(self.rest, RangeTracker) else self.rest.specialised(tx)).value
        return known

    @override
    def call_builtin_method(self, tx: Tx, owner: type, name: str, args: Args, kwargs: Kwargs) -> Tracker:
        if args or kwargs or name not in ("__next__", "__iter__", "__length_hint__"):
            return super().call_builtin_method(tx, owner, name, args, kwargs)
        if name == "__length_hint__":
            return tx.constant(iter(self._remaining(tx)).__length_hint__())  # type: ignore[attr-defined]
        if name == "__iter__":
            return self
        if (item := self.next_or_none(tx)) is None:
            raise tx.error(StopIteration)
        return item

    @override
    def reconstruct(self, codegen: Codegen) -> str:
        return f"iter({codegen.expression(self.rest)})"


class SliceTracker(ObjectTracker):
    _cpython_type = slice
    _pure_owners = (slice,)
    NAMES = ("start", "stop", "step")

    def __init__(self, bounds: Iterable[Tracker], **kwargs: Any) -> None:
        super().__init__(slice, **kwargs)
        self.bounds = list(bounds)

    @classmethod
    @override
    def from_value(cls, tx: Tx, value: Any, source: Source | None) -> Self:
        tracker = cls([], value=value, source=source)
        for name, read in _SLICE_FIELDS.items():
            tracker.bounds.append(tx.build(read(value), tracker.derived_source(f"{{}}.{name}", read)))
        return tracker

    @classmethod
    @override
    def from_shadow(cls, tx: Tx, shadow: Any) -> Self:
        return cls(map(tx.wrap, (shadow.start, shadow.stop, shadow.step)))

    @override
    def as_python_constant(self) -> Any:
        return slice(*(bound.as_python_constant() for bound in self.bounds))

    @override
    def shadow(self, tx: Tx) -> Any:
        return tx.bridge.register(slice(*(bound.shadow(tx) for bound in self.bounds)), self)

    @override
    def builtin_field(self, tx: Tx, descriptor: Any) -> Tracker:
        if descriptor.__name__ in self.NAMES:
            return self.bounds[self.NAMES.index(descriptor.__name__)]
        return super().builtin_field(tx, descriptor)

    @override
    def children(self, tx: Tx, limit: int) -> tuple[list[Tracker], bool]:
        return self.bounds, False

    @override
    def reconstruct(self, codegen: Codegen) -> str:
        return f"slice({codegen.expressions(self.bounds)})"


_SLICE_FIELDS = {name: operator.attrgetter(name) for name in SliceTracker.NAMES}
