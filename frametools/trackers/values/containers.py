"""What lists, tuples, deques, dicts and sets share.

A container's `data` is a real container of its type, on which CPython's own methods run. An item in it is
a tracker, or that tracker's shadow. Methods that only move items about work on either, so an item that is
just passed along is never guarded. Before any other C code sees the container it is *settled*: each item is
replaced by its shadow, and stays so.
"""

from __future__ import annotations

import collections
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, ClassVar, Self

from typing_extensions import override

from frametools import payoff
from frametools.errors import GraphBreak
from frametools.frames.classes import is_fixed_type, type_name
from frametools.guards import GuardKind, Source
from frametools.guards.values import abridged, find_in_class, is_one_of
from frametools.trackers.core import Args, BreakKind, Codegen, Kwargs, Tracker, Tx, operations, unsupported
from frametools.trackers.core.base import NO_SUCH_SUBOBJ
from frametools.trackers.core.effects import Effect
from frametools.trackers.core.failures import AsPythonConstantNotImplementedError
from frametools.trackers.core.mutation import (
    AttributeMutationExisting,
    AttributeMutationNew,
    MutationType,
    ValueMutationExisting,
    ValueMutationNew,
)
from frametools.trackers.core.shadows import MOST_ITEMS
from frametools.trackers.values.instances import payload_base
from frametools.trackers.values.objects import ObjectTracker

_C_SLOT = type(object.__eq__)
_SETTINGS = {collections.deque: ["maxlen"], collections.defaultdict: ["default_factory"]}


class ContainerTracker(ObjectTracker):
    _covers_subclasses = True
    _nonvar_fields = ObjectTracker._nonvar_fields | {"base", "_baseline"}
    # The *blind* methods, which move items without looking at them. Each has a letter for each argument:
    # "i" for an item, "c" for a container of the same kind, "*" for an iterable of items, and "-" for
    # anything else. A final "=" says that keyword arguments are items too.
    _blind: ClassVar[dict[str, str]] = {}
    _mutators: ClassVar[frozenset[str]] = frozenset()
    _is_immutable: ClassVar[bool] = False

    def __init__(self, tx: Tx, python_type: type, data: Any = None, **kwargs: Any) -> None:
        super().__init__(python_type, **kwargs)
        self.base: Any = payload_base(python_type)
        self.data = data  # None until an existing container is loaded
        self._tx = tx
        self._is_settled = False
        self._baseline: Any = None  # the contents before the first change that isn't logged on its own

    @classmethod
    @override
    def from_value(cls, tx: Tx, value: Any, source: Source | None) -> Self:
        """Without a source, the tracker stands for a new copy of the value."""
        marker = cls._marker(type(value), is_new=source is None)
        return cls(tx, type(value), value=value, source=source, mutation_type=marker)

    @classmethod
    @override
    def from_shadow(cls, tx: Tx, shadow: Any, python_type: type | None = None) -> Self:
        python_type = python_type or type(shadow)
        tracker = cls(tx, python_type, shadow, mutation_type=cls._marker(python_type, is_new=True))
        tx.bridge.register(shadow, tracker)
        return tracker

    @classmethod
    def _marker(cls, python_type: type, is_new: bool) -> MutationType | None:
        if not is_fixed_type(python_type):
            return AttributeMutationNew() if is_new else AttributeMutationExisting()
        if cls._is_immutable:
            return None
        return ValueMutationNew() if is_new else ValueMutationExisting()

    @property
    def is_exact(self) -> bool:
        return self._type is self.base

    @property
    def via(self) -> type | None:
        """The builtin base whose methods guards call, so that no override runs. None for an exact type."""
        return None if self.is_exact else self.base

    @functools.cached_property
    def has_comparing_keys(self) -> bool:
        """Whether a look-up in the real dict or set could call a key's own `__eq__`.

        It is then made on the shadow, where that call is traced. A huge one is judged by its first keys.
        """
        storage: Any = dict if issubclass(self.base, dict) else self.base
        keys = list(itertools.islice(storage.__iter__(self.value), MOST_ITEMS))
        return _may_compare(keys)

    def item_source(self, key: Any) -> Source | None:
        return None if self.source is None else self.source.item(key, self.via)

    # What each kind of container supplies

    def read_contents(self, tx: Tx) -> Any:
        """Guards the real object's size or keys, and returns `data` for it."""
        raise NotImplementedError

    def settle(self, tx: Tx) -> None:
        """Replaces each tracker in `data` by its shadow."""
        raise NotImplementedError

    def contents(self) -> Any:
        """The items as trackers: a list, or for a dict a list of pairs."""
        items = list(self.base.__iter__(self.load(self._tx)))
        self._tx.budget.spend(len(items) // 16)
        return [self._tx.wrap(item) for item in items]

    def differences(self, before: Any, after: Any) -> list[Effect]:
        """The effects that turn the real object from one result of `contents` into the other."""
        raise NotImplementedError

    def fill(self, codegen: Codegen, variable: str) -> None:
        """Writes the statements that put the contents into the empty container in `variable`."""
        raise NotImplementedError

    def call_unloaded(self, tx: Tx, name: str, args: Args) -> Tracker | None:
        """Calls a method without guarding all of the contents. Returns None if that can't be done."""
        return None

    # Loading and settling

    def load(self, tx: Tx) -> Any:
        """Returns `data`. For an existing container, the first call guards its size or keys and copies it."""
        tx.side_effects.note_read(self)
        if self.data is None:
            size = self.base.__len__(self.value)
            if size > MOST_ITEMS:
                raise unsupported(
                    BreakKind.OVER_BUDGET, f"{self.source or self.python_type_name()} has {size:,} items"
                )
            tx.budget.spend(size // 4)
            tx.budget.foresee(size * payoff.TRACKING_AN_ITEM / 1e9)
            self.data = tx.bridge.register(self.read_contents(tx), self)
        return self.data

    def blank(self, tx: Tx, *args: Any) -> Any:
        """A real container that can serve as `data`."""
        return self.base.__new__(self.class_tracker(tx).stand_in_type(tx), *args)

    @override
    def shadow(self, tx: Tx) -> Any:
        self.load(tx)
        if not self._is_settled:
            self._is_settled = True  # first, so that a cycle ends here
            try:
                self.settle(tx)
            except BaseException:
                self._is_settled = False
                raise
        return tx.bridge.register(self.data, self)

    def storable(self, tx: Tx, item: Tracker) -> Any:
        return item.shadow(tx) if self._is_settled else item

    def real_length(self, tx: Tx) -> Tracker:
        """The length of the unloaded object. Like any scalar, it turns dynamic if it keeps changing."""
        tx.side_effects.note_read(self)
        measure = len if self.is_exact else self.base.__len__
        return tx.build(measure(self.value), self.derived_source("len({})", measure), realize=True)

    def guard_length(self, tx: Tx) -> int:
        """Returns the length that was guarded. Measuring it again might see another thread's change."""
        size: int = self.base.__len__(self.value)
        tx.guard(self.source, GuardKind.LENGTH, size, self.via)
        return size

    # Methods

    @override
    def run_builtin_method(self, tx: Tx, owner: type, name: str, args: Args, kwargs: Kwargs) -> Tracker:
        if self.data is None and not kwargs and (result := self.call_unloaded(tx, name, args)) is not None:
            return result
        data = self.load(tx)
        if name in self._mutators:
            self.will_change(tx)
        letters = self.blind_letters(name, args)
        if letters is None or (kwargs and not letters.endswith("=")):
            result = tx.native(getattr(owner, name), [self, *args], kwargs)
        else:
            letters = letters.rstrip("=").ljust(len(args), "-")
            reals = [self._argument(tx, letter, arg) for letter, arg in zip(letters, args, strict=False)]
            keywords = {key: self.storable(tx, value) for key, value in kwargs.items()}
            result = tx.wrap(tx.bridge.run(getattr(owner, name), data, *reals, **keywords))
        if self.base.__len__(data) > MOST_ITEMS:
            raise unsupported(
                BreakKind.OVER_BUDGET, f"a {self.python_type_name()} of over {MOST_ITEMS:,} items"
            )
        if name in ("__iter__", "__reversed__", "keys", "values", "items"):
            result.note_origin(self, getattr(owner, name))  # type: ignore[attr-defined]
        return result

    def blind_letters(self, name: str, args: Args) -> str | None:
        return self._blind.get(name)

    def _argument(self, tx: Tx, letter: str, arg: Tracker) -> Any:
        if letter == "i":
            return self.storable(tx, arg)
        arg = arg.realize()
        data = arg.surface(tx, self, letter) if letter in "c*" and isinstance(arg, ContainerTracker) else None
        if data is not None:
            return data
        if letter == "*" and arg is not self and operations.is_only_iterated(tx, arg):
            return Feed(tx, operations.get_iter(tx, arg), lambda item: self.storable(tx, item))
        return arg.shadow(tx)

    def surface(self, tx: Tx, receiver: ContainerTracker, letter: str) -> Any:
        """`data` as it is, if `receiver` can take items from it without their being settled. Else None."""
        fits = self.base is receiver.base or (letter == "*" and self.base in (list, tuple))
        return self.load(tx) if fits and self.is_exact and not receiver._is_settled else None

    def will_change(self, tx: Tx) -> None:
        """Is called before a loaded container changes.

        The changes to an existing one aren't logged singly from here on. They are replayed as the difference
        between its contents now and at the end of the trace.
        """
        tx.side_effects.mutation(self)
        if self.source is not None and self._baseline is None:
            self._baseline = self.contents()
            tx.side_effects.add(
                lambda: self.differences(self._baseline, self.contents()),
                lambda: setattr(self, "_baseline", None),
            )

    def effect(self, exact_form: str, method: str, *operands: Tracker) -> Effect:
        """A write to the real object.

        For a subclass it calls the builtin base's method, because an override has been traced already.
        """
        if self.is_exact:
            return Effect(exact_form, (self, *operands))
        fields = "".join(f", {{{number + 2}}}" for number in range(len(operands)))
        return Effect(f"{{1}}.{method}({{0}}{fields})", (self, self._tx.class_of(self.base), *operands))

    # Constants and reconstruction

    @override
    def parts(self) -> Iterable[Any]:
        is_copy = self.source is None and self.data is None and self.base.__len__(self.value) <= MOST_ITEMS
        return self.contents() if self.data is not None or is_copy else ()

    @override
    def as_python_constant(self) -> Any:
        if not self.is_exact:
            raise AsPythonConstantNotImplementedError(self)
        try:
            return self.constant_from(self.contents())
        except RecursionError:
            raise AsPythonConstantNotImplementedError(self, "it is nested too deeply") from None
        except GraphBreak as stop:
            raise AsPythonConstantNotImplementedError(self, stop.context) from None

    def constant_from(self, contents: Any) -> Any:
        return self.base(item.as_python_constant() for item in contents)

    @override
    def is_python_equal(self, other: Tracker) -> bool:
        return operations.is_true(self._tx, operations.binary_op(self._tx, "==", self, other))

    @override
    def clone(self, **changes: Any) -> Self:
        if self.source is None:
            self.load(self._tx)
        twin = super().clone(**changes)
        is_shared = self.data is not None and twin.data is self.data  # The base copies only exact types.
        if is_shared and not self._is_immutable:
            twin.data = self.blank(self._tx)
            items = (
                self.base.items(self.data) if issubclass(self.base, dict) else self.base.__iter__(self.data)
            )
            settings = [getattr(self.base, name).__get__(self.data) for name in _SETTINGS.get(self.base, ())]
            args = [items, *settings] if self.base is collections.deque else [*settings, items]
            self._tx.bridge.run(self.base.__init__, twin.data, *args)
        return twin

    @override
    def debug_repr(self) -> str:
        if self.data is None:
            return repr(self)
        shown = abridged(self.contents(), _short)
        brackets = {list: "[]", collections.deque: "[]", tuple: "()"}.get(self.base, "{}")
        return brackets[0] + shown + brackets[1]

    @override
    def reconstruct(self, codegen: Codegen) -> str:
        def fill(variable: str) -> None:
            self.fill(codegen, variable)
            self.fill_attributes(codegen, variable)

        return codegen.allocate(self, self.allocation(codegen), fill)

    def allocation(self, codegen: Codegen, *args: str) -> str:
        base = codegen.constant(self.base)
        if self.is_exact:
            return {list: "[]", dict: "{}"}.get(self.base) or f"{base}({', '.join(args)})"
        return f"{base}.__new__({', '.join([codegen.expression(self.class_tracker(self._tx)), *args])})"


def _may_compare(keys: list[Any]) -> bool:
    kinds = list(map(type, keys))
    distinct = dict(zip(map(id, kinds), kinds, strict=True)).values()
    if any(type(find_in_class(kind, "__eq__")) is not _C_SLOT for kind in distinct):
        return True
    has_tuples = is_one_of(tuple, *distinct)
    return has_tuples and _may_compare([part for key in keys if type(key) is tuple for part in key])


def _short(item: Any) -> str:
    if isinstance(item, tuple):
        return ": ".join(map(_short, item))
    if item.source is None and isinstance(item, ContainerTracker):
        return f"<{type_name(item.python_type())}>"
    return str(item.source or item.debug_repr())


def is_same(first: Tracker, second: Tracker) -> bool:
    """Whether two trackers certainly stand for one object, without adding a guard."""
    first, second = first.unwrap(), second.unwrap()
    if first is second:
        return True
    are_constant = all(
        each.is_realized() and each.is_immutable() and not each.is_proxy() for each in (first, second)
    )
    return are_constant and first.value is second.value and first.value is not NO_SUCH_SUBOBJ


class Feed:
    """A real iterator over a tracker's items, for C code that moves them without looking."""

    def __init__(
        self, tx: Tx, iterator: Tracker, convert: Callable[[Tracker], Any] = lambda item: item
    ) -> None:
        self._tx, self._iterator, self._convert = tx, iterator, convert
        tx.bridge.register(self, iterator)

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        return self._tx.bridge.callback(lambda: self._convert(self._iterator.next_variable(self._tx)))
