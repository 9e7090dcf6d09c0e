"""Lists, deques, tuples and bytearrays."""

from __future__ import annotations

import collections
import operator
from collections.abc import Iterable, Sequence
from typing import Any, Self

from typing_extensions import override

from frametools.guards import DerivedSource, GuardKind, Source
from frametools.guards.interrupts import reraise_interrupt
from frametools.guards.values import is_atom, is_literal
from frametools.trackers.core import Args, BreakKind, Codegen, Kwargs, Tracker, Tx, operations, unsupported
from frametools.trackers.core.effects import Effect
from frametools.trackers.core.failures import Unbuildable, in_users_words
from frametools.trackers.core.trees import Path, TreeWalk, is_branch, mismatch
from frametools.trackers.values.containers import ContainerTracker, is_same
from frametools.trackers.values.instances import check_codecs

_READS = {"__getitem__": "-", "__len__": "", "__iter__": "", "__add__": "c", "__mul__": "-", "__rmul__": "-"}
_WRITES = {"append": "i", "insert": "-i", "pop": "", "clear": "", "reverse": "", "extend": "*"}
_WRITES |= {"__setitem__": "-i", "__delitem__": "-", "__iadd__": "*", "__imul__": "-", "__init__": "*"}
_DEQUE_WRITES = {"appendleft": "i", "extendleft": "*", "popleft": "", "rotate": ""}
_MOST_MOVED = 1_000  # items of an existing sequence, since generated code has a variable for each


class SequenceTracker(ContainerTracker):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        # An existing sequence that isn't loaded records only what was appended to it and popped from it.
        self.appended: list[Tracker] = []
        self._popped = {"pop": 0, "popleft": 0}

    def real_item(self, tx: Tx, index: int) -> Tracker:
        tx.side_effects.note_read(self)
        return tx.build(self.base.__getitem__(self.value, index), self.item_source(index))

    def real_items(self, tx: Tx) -> list[Tracker]:
        kept = range(self._popped["popleft"], self.guard_length(tx) - self._popped["pop"])
        return [self.real_item(tx, index) for index in kept] + self.appended

    @override
    def read_contents(self, tx: Tx) -> Any:
        data = self.blank(tx)
        self.base.extend(data, self.real_items(tx))
        return data

    @override
    def settle(self, tx: Tx) -> None:
        for index, item in enumerate(self.contents()):
            self.base.__setitem__(self.data, index, item.shadow(tx))

    @override
    def call_unloaded(self, tx: Tx, name: str, args: Args) -> Tracker | None:
        """Work at the ends needs no guard on the length, so a log or a queue doesn't cause retraces."""
        if self.source is None:
            return None
        popped = sum(self._popped.values())
        if name == "append" and len(args) == 1:
            self._change_end(tx, name, args[0])
            self.appended.append(args[0])
            return tx.constant(None)
        if self.appended:  # appending to a full deque drops items, so positions are no longer known
            return None
        if name in self._popped and not args and popped < self.base.__len__(self.value):
            tx.guard(self.source.item(popped, self.via), GuardKind.EXISTS)
            item = self.real_item(tx, self._popped[name] if name == "popleft" else -1 - self._popped[name])
            self._change_end(tx, name)
            self._popped[name] += 1
            return item
        if name == "__len__" and not args:
            length = self.real_length(tx)
            return operations.binary_op(tx, "-", length, tx.constant(popped)) if popped else length
        if name == "__getitem__" and len(args) == 1 and not popped:
            return self._unloaded_item(tx, args[0].realize())
        return None

    def _change_end(self, tx: Tx, method: str, *item: Tracker) -> None:
        tx.side_effects.mutation(self)
        statement = f"{{0}}.{method}({{1}})" if item else f"{{0}}.{method}()"
        tx.side_effects.add(self.effect(statement, method, *item), self._forget_ends)

    def _forget_ends(self) -> None:
        self.appended, self._popped = [], dict.fromkeys(self._popped, 0)

    def _unloaded_item(self, tx: Tx, index: Tracker) -> Tracker | None:
        assert self.source is not None
        formula: Source | None = getattr(index, "formula", None)
        position = index.example if formula else index.value  # type: ignore[attr-defined]
        size = self.base.__len__(self.value)
        if type(position) is not int or not -size <= position < size:
            return None
        source = self.source.item(position, self.via)
        if formula is not None:
            source = DerivedSource("{}[{}]", self.base.__getitem__, (self.source, formula))
        tx.guard(source, GuardKind.EXISTS)
        tx.side_effects.note_read(self)
        return tx.build(self.base.__getitem__(self.value, position), source)

    @override
    def parts(self) -> Iterable[Any]:
        return super().parts() or self.appended

    @override
    def children(self, tx: Tx, limit: int) -> tuple[list[Tracker], bool]:
        size = self.guard_length(tx)
        attributes, has_more = super().children(tx, limit)
        items = [self.real_item(tx, index) for index in range(min(size, limit))]
        return items + attributes, has_more or size > limit

    @override
    def differences(self, before: Any, after: Any) -> list[Effect]:
        tx = self._tx
        if len(after) >= len(before) and all(map(is_same, before, after)):
            return [self.effect("{0}.append({1})", "append", item) for item in after[len(before) :]]
        if len(after) == len(before):
            changed = [(index, new) for index, new in enumerate(after) if not is_same(before[index], new)]
            return [self.effect("{0}[{1}] = {2}", "__setitem__", tx.constant(i), new) for i, new in changed]
        if len(after) > _MOST_MOVED:
            raise Unbuildable(self, f"a {self.python_type_name()} in which {len(after):,} items move")
        refill = self.effect("{0}.extend({1})", "extend", tx.wrap(tuple(after)))
        return [self.effect("{0}.clear()", "clear"), refill]

    @override
    def fill(self, codegen: Codegen, variable: str) -> None:
        if items := codegen.expressions(self.contents()):
            codegen.line(f"{codegen.constant(self.base)}.extend({variable}, ({items}))")

    @override
    def call_tree_map_branch(
        self, tx: Tx, walk: TreeWalk[Tracker], rest: Sequence[Tracker], path: Path
    ) -> Tracker | None:
        if not self.is_exact and self.base is tuple:
            if operations.optional_attribute(tx, self.class_tracker(tx), "_fields") is None:
                return None
        elif not is_branch(self._type):
            return None
        columns = [self.contents()]
        for other in rest:
            if other.python_type() is not self._type or len(other.contents()) != len(columns[0]):  # type: ignore[attr-defined]
                raise tx.error(ValueError, mismatch(path))
            columns.append(other.contents())  # type: ignore[attr-defined]
        items = [
            walk.map(tx, row[0], row[1:], (*path, i)) for i, row in enumerate(zip(*columns, strict=True))
        ]
        return tx.wrap(items) if self.base is list else TupleTracker.new(tx, self._type, items)


def _is_picked_by_data(function: Any, args: Args) -> bool:
    return function is operator.getitem and args[1].is_realized() and getattr(args[1], "basis", {}) is None


class ListTracker(SequenceTracker):
    _cpython_type = list
    _blind = _READS | _WRITES | {"copy": "", "__reversed__": ""}
    _mutators = frozenset({*_WRITES, "remove", "sort"})
    _nonvar_fields = SequenceTracker._nonvar_fields | {"is_iterated"}
    # Once the graph appends to it, only the graph knows its items. This then stands for it there.
    in_graph: Tracker | None = None
    is_iterated = False  # an iterator may be reading it

    def _check_known(self) -> None:
        if self.in_graph is not None:
            raise unsupported(BreakKind.DATA_DEPENDENT, f"the items of {in_users_words(self)}")

    @override
    def load(self, tx: Tx) -> Any:
        self._check_known()
        return super().load(tx)

    @override
    def guard_length(self, tx: Tx) -> int:
        self._check_known()
        return super().guard_length(tx)

    @override
    def parts(self) -> Iterable[Any]:
        return super().parts() if self.in_graph is None else ()

    @override
    def intercept(self, tx: Tx, function: Any, args: Args, kwargs: Kwargs) -> Tracker | None:
        if self.in_graph is not None:
            return self.in_graph.intercept(tx, function, args, kwargs)
        return tx.sequences.pick(self, args[1]) if _is_picked_by_data(function, args) else None

    @override
    def run_builtin_method(self, tx: Tx, owner: type, name: str, args: Args, kwargs: Kwargs) -> Tracker:
        if name == "append" and len(args) == 1 and not kwargs and tx.sequences.append(self, args[0]):
            return tx.constant(None)
        self._check_known()
        self.is_iterated |= name in ("__iter__", "__reversed__")
        return super().run_builtin_method(tx, owner, name, args, kwargs)

    @property
    def is_shared_with_c(self) -> bool:
        """Whether C code may still read `data`, and so would miss what the graph adds."""
        return self._is_settled or self.is_iterated

    @override
    def blind_letters(self, name: str, args: Args) -> str | None:
        if name == "__setitem__" and args and args[0].python_type() is slice:
            return "-*"
        return super().blind_letters(name, args)

    @override
    def reconstruct(self, codegen: Codegen) -> str:
        if self.in_graph is not None:
            return codegen.expression(self.in_graph)
        items = self.contents()
        if self.is_exact and all(item.source or item.is_proxy() or is_atom(item.value) for item in items):
            # None of these items can lead back to the list, so it can be built in one expression.
            return f"[{', '.join(map(codegen.expression, items))}]"
        return super().reconstruct(codegen)


class DequeTracker(SequenceTracker):
    _cpython_type = collections.deque
    _blind = _READS | _WRITES | _DEQUE_WRITES | {"copy": "", "__copy__": "", "__reversed__": ""}
    _mutators = frozenset({*_WRITES, *_DEQUE_WRITES, "remove"})

    @override
    def read_contents(self, tx: Tx) -> Any:
        limit = _MAXLEN(self.value)
        tx.guard(self.derived_source("{}.maxlen", _MAXLEN), GuardKind.VALUE, limit)
        data = self.blank(tx)
        collections.deque.__init__(data, self.real_items(tx), limit)
        return data

    @override
    def run_builtin_method(self, tx: Tx, owner: type, name: str, args: Args, kwargs: Kwargs) -> Tracker:
        if name == "__init__" and self.source is not None:
            raise self.no_model(name)
        return super().run_builtin_method(tx, owner, name, args, kwargs)

    @override
    def constant_from(self, contents: Any) -> Any:
        return collections.deque(super().constant_from(contents), _MAXLEN(self.data))

    @override
    def fill(self, codegen: Codegen, variable: str) -> None:
        items = codegen.expressions(self.contents())
        codegen.line(f"{codegen.constant(self.base)}.__init__({variable}, ({items}), {_MAXLEN(self.data)})")


_MAXLEN = vars(collections.deque)["maxlen"].__get__


class TupleTracker(SequenceTracker):
    """Also named tuples. A tuple can't be settled in place, so its shadow is a second tuple."""

    _cpython_type = tuple
    _blind = _READS
    _is_immutable = True
    _nonvar_fields = SequenceTracker._nonvar_fields | {"_shadow"}
    _shadow: Any = None

    @classmethod
    def new(cls, tx: Tx, python_type: type, items: Iterable[Tracker]) -> Tracker:
        if python_type is tuple:
            return tx.wrap(tuple(items))
        stand_in_type = tx.class_of(python_type).stand_in_type(tx)
        return cls.from_shadow(tx, tuple.__new__(stand_in_type, items), python_type)

    @classmethod
    @override
    def from_shadow(cls, tx: Tx, shadow: Any, python_type: type | None = None) -> Self:
        tracker = super().from_shadow(tx, shadow, python_type)
        if type(shadow) is tuple and not shadow:
            tracker.value = shadow  # every empty tuple is the same object
        return tracker

    @override
    def intercept(self, tx: Tx, function: Any, args: Args, kwargs: Kwargs) -> Tracker | None:
        is_picked = _is_picked_by_data(function, args) and args[0].unwrap() is self
        return tx.sequences.pick(self, args[1]) if is_picked else None

    @override
    def read_contents(self, tx: Tx) -> Any:
        return self.blank(tx, self.real_items(tx))

    @override
    def shadow(self, tx: Tx) -> Any:
        if self._shadow is None:
            items = [item.shadow(tx) for item in self.contents()]
            if self._shadow is None:  # a cycle may have led back here
                unchanged = all(map(operator.is_, items, tuple.__iter__(self.data)))
                self._shadow = tx.bridge.register(self.data if unchanged else self.blank(tx, items), self)
        return self._shadow

    @override
    def reconstruct(self, codegen: Codegen) -> str:
        if is_literal(self.value):
            return codegen.out.named(self.value, "constant") if self.value else "()"
        items = f"({codegen.expressions(self.contents())})"
        if self.is_exact:
            return items
        if self.is_immutable():
            raise self.no_model("__new__")
        return self.allocate(codegen, self.allocation(codegen, items))


class BytearrayTracker(ContainerTracker):
    _cpython_type = bytearray
    _mutators = frozenset({*_WRITES, "remove", "resize", "take_bytes"})

    def guard_bytes(self, tx: Tx) -> bytes:
        contents = _bytes_of(self.value)
        tx.guard(self.derived_source("bytes({})", _bytes_of), GuardKind.VALUE, contents)
        return contents

    @override
    def read_contents(self, tx: Tx) -> Any:
        if self.source is not None:
            if _is_exported(self.value):
                raise self.no_model("<whose memory an array or a view shares>")
            tx.guard(DerivedSource("{} is exported", _is_exported, (self.source,)), GuardKind.VALUE, False)
        data = self.blank(tx)
        bytearray.extend(data, self.guard_bytes(tx))
        return data

    @override
    def settle(self, tx: Tx) -> None:
        """Does nothing, as its items are plain numbers already."""

    @override
    def contents(self) -> Any:
        return [self._tx.constant(_bytes_of(self.load(self._tx)))]

    @override
    def constant_from(self, contents: Any) -> Any:
        return bytearray(contents[0].value)

    @override
    def run_builtin_method(self, tx: Tx, owner: type, name: str, args: Args, kwargs: Kwargs) -> Tracker:
        if name in ("decode", "__init__"):
            check_codecs(args if name == "decode" else args[1:], kwargs)
        result = super().run_builtin_method(tx, owner, name, args, kwargs)
        if not tx.bridge.is_faithful and name in self._mutators:
            raise unsupported(
                BreakKind.UNSUPPORTED_CALL, f"bytearray.{name}() near a value that may be a buffer"
            )
        return result

    @override
    def differences(self, before: Any, after: Any) -> list[Effect]:
        everything = self._tx.wrap(slice(None))
        return [self.effect("{0}[{1}] = {2}", "__setitem__", everything, after[0])]

    @override
    def fill(self, codegen: Codegen, variable: str) -> None:
        codegen.line(f"bytearray.extend({variable}, {codegen.expression(self.contents()[0])})")


def _is_exported(instance: bytearray) -> bool:
    try:
        # This deletes nothing, but fails as a real deletion would if a memoryview holds the buffer.
        bytearray.__delitem__(instance, slice(0, 0, 2))
    except BufferError:
        reraise_interrupt()
        return True
    return False


def _bytes_of(instance: bytearray) -> bytes:
    return bytes(bytearray.copy(instance))
