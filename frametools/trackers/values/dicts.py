"""Dicts, and the namespaces of modules, instances and classes, which are dicts too."""

from __future__ import annotations

import builtins
import collections
import copy
import dataclasses
import itertools
import operator
from collections.abc import Iterable, Sequence
from typing import Any

from typing_extensions import override

from frametools.guards import DerivedSource, GuardKind
from frametools.guards.values import MISSING, Pin, brief, is_atom, is_literal
from frametools.trackers.core import Args, BreakKind, Codegen, Kwargs, Tracker, Tx, operations, unsupported
from frametools.trackers.core.effects import Effect, Place
from frametools.trackers.core.failures import ObservedException, Unbuildable
from frametools.trackers.core.mutation import AttrMutationKind
from frametools.trackers.core.trees import Path, TreeWalk, is_branch, mismatch
from frametools.trackers.values.addresses import AddressTracker, call_by_address
from frametools.trackers.values.containers import ContainerTracker, is_same
from frametools.trackers.values.keys import (
    check_rebuildable,
    guard_hashes,
    guard_keys,
    has_nan,
    nth_source,
    plain_key,
    track_keys,
    unseen_hashing,
)
from frametools.trackers.values.namespace_like import NamespaceLike

_READS = {"__getitem__": "", "get": "-i", "__contains__": "", "__len__": "", "copy": "", "__or__": "c"}
_READS |= dict.fromkeys(["__iter__", "__reversed__", "keys", "values", "items"], "")
_WRITES = {"__setitem__": "-i", "__delitem__": "", "setdefault": "-i", "pop": "-i", "popitem": ""}
_WRITES |= {"clear": "", "update": "c=", "__ior__": "c", "__init__": "c=", "move_to_end": ""}
_IGNORE_ORDER = ("__getitem__", "__contains__", "__len__", "get", "__eq__", "__ne__")
_FACTORY = vars(collections.defaultdict)["default_factory"]


def _columns(mapping: Any, via: Any, size: int) -> tuple[list[Any], list[Any]]:
    """The keys and the values, read in one step as `list(mapping.items())` reads them."""
    pairs = list(itertools.islice(via.items(mapping), size + 1))  # One more shows that it has grown.
    return [key for key, _ in pairs], [value for _, value in pairs]


def _order_is_intact(ordered: Any) -> bool:
    try:
        return {*collections.OrderedDict.__iter__(ordered)} == {*dict.keys(ordered)}
    except KeyError:
        return False


class DictTracker(ContainerTracker, NamespaceLike):
    """Until something needs all of an existing dict, only the keys that are used are guarded."""

    _cpython_type = (dict, collections.OrderedDict, collections.defaultdict)
    _blind = _READS | _WRITES
    _mutators = frozenset({*_WRITES, "__missing__"})
    _nonvar_fields = ContainerTracker._nonvar_fields | {"holder", "_writes", "_found"}
    holder: Tracker | None = None  # the new object or the class whose namespace this is

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        # Until the dict is loaded, this has each key that was used, with None for an absent one.
        self._found: dict[Any, Tracker | None] = {}
        self._by_address: dict[Tracker, Tracker] = {}  # its items, if its keys are ids
        self._writes: list[tuple[Any, Tracker | None]] = []

    @property
    @override
    def via(self) -> type | None:
        return None if self._type is dict else dict

    @property
    def is_of_a_class(self) -> bool:
        return self.holder is not None and issubclass(self.holder.python_type(), type)

    @override
    def belong_to(self, holder: Tracker) -> None:
        self.holder = holder
        self.mutation_type = copy.copy(holder.mutation_type)

    # Literal keys

    @override
    def get(self, tx: Tx, key: Any) -> Tracker | None:
        found = self._look_up(tx, key)
        tx.side_effects.note_read(self, key, found)
        return found

    def _look_up(self, tx: Tx, key: Any) -> Tracker | None:
        if self.data is None and self.has_comparing_keys:
            self.load(tx)
        if self.data is not None:
            found = tx.bridge.run(dict.get, self.data, key, MISSING)
            return None if found is MISSING else tx.wrap(found)
        if key not in self._found:
            found = dict.get(self.value, key, MISSING)
            tx.guard(
                self.source, GuardKind.LACKS_KEY if found is MISSING else GuardKind.HAS_KEY, key, self.via
            )
            self._found[key] = None if found is MISSING else tx.build(found, self.item_source(key))
        return self._found[key]

    def written_keys(self) -> set[Any]:
        return {key for key, _ in self._writes} if self.data is None else set(self.data)

    @override
    def holds(self, key: str, value: Tracker) -> bool:
        known = self._found.get(key) if self.data is None else None
        return known is not None and known.unwrap() is value.unwrap()

    @override
    def put(self, tx: Tx, key: Any, value: Tracker | None, kind: AttrMutationKind | None = None) -> None:
        if (value is not None and self.holds(key, value)) or self.put_in_graph(tx, key, value):
            return
        if self.value is vars(builtins) and key in self.value:
            raise unsupported(BreakKind.BUILTINS_CHANGED, brief(key))
        tx.side_effects.mutation(self, key)
        if self.source is None:
            self.load(tx)
        if self.data is None:
            self._found[key] = value
            self._writes.append((key, value))
        else:
            self._store(tx, self.data, key, value)
        if self.source is not None and self._baseline is None:
            effect = dataclasses.replace(self._write(tx.constant(key), value), kind=kind)
            tx.side_effects.add(effect, self._writes.clear)

    @override
    def put_in_graph(self, tx: Tx, key: Any, value: Tracker | None) -> bool:
        if self.source is not None and not self.has_comparing_keys:
            tx.note_replaced(dict.get(self.value, key), self.item_source(key))
        if value is None or self._type is not dict or self.is_of_a_class or self._baseline is not None:
            return False

        def poke(held: Tracker) -> None:
            if self.data is None:
                self._found[key] = held
                self._writes.append((key, held))
            else:
                self._store(tx, self.data, key, held)

        def peek() -> Tracker | None:
            if self.source is None:
                self.load(tx)
            return self._look_up(tx, key)

        place = Place(self, key, operator.setitem, peek, poke)
        return self.value is not vars(builtins) and tx.places.store(place, value)

    def _store(self, tx: Tx, data: Any, key: Any, value: Tracker | None) -> None:
        if value is None:
            tx.bridge.run(self.base.__delitem__, data, key)
        else:
            tx.bridge.run(self.base.__setitem__, data, key, self.storable(tx, value))

    def _write(self, key: Tracker, value: Tracker | None) -> Effect:
        if self.holder is not None and self.is_of_a_class:
            if value is None:
                return Effect("type.__delattr__({0}, {1})", (self.holder, key))
            return Effect("type.__setattr__({0}, {1}, {2})", (self.holder, key, value))
        if value is None:
            return self.effect("del {0}[{1}]", "__delitem__", key)
        return self.effect("{0}[{1}] = {2}", "__setitem__", key, value)

    @override
    def call_unloaded(self, tx: Tx, name: str, args: Args) -> Tracker | None:
        if name == "__len__" and not args and not self._writes:
            return self.real_length(tx)
        arities = _BY_KEY.get(name, [])
        if len(args) not in arities or (not self.is_exact and name in ("setdefault", "pop")):
            return None
        if self.has_comparing_keys or (key := plain_key(tx, args[0])) is MISSING:
            return None
        if name == "__setitem__":
            self.put(tx, key, args[1])
            return tx.constant(None)
        found = self.get(tx, key)
        if name == "__contains__":
            return tx.constant(found is not None)
        if found is not None:
            if name in ("pop", "__delitem__"):
                self.put(tx, key, None)
            return tx.constant(None) if name == "__delitem__" else found
        if name == "__getitem__" and self.special_owner(tx, "__missing__") is not None:
            return self.call_special(tx, "__missing__", args, {})
        if name in ("__getitem__", "__delitem__") or (name == "pop" and len(args) == 1):
            raise tx.error(KeyError, key)
        default = args[1] if len(args) == 2 else tx.constant(None)
        if name == "setdefault":
            self.put(tx, key, default)
        return default

    # The whole dict

    def _real_pairs(self, tx: Tx, in_one_step: bool = True) -> list[tuple[Tracker, Tracker]]:
        is_ordered = self.base is collections.OrderedDict
        if is_ordered and not all(map(is_literal, dict.keys(self.value))):
            raise self.no_model("<keys that aren't literals>")  # its iterator hashes them
        if is_ordered and not _order_is_intact(self.value):
            raise self.no_model("<that was changed through dict's methods>")
        via, size = self.base if is_ordered else dict, dict.__len__(self.value)
        keys, values = _columns(self.value, via, size)
        is_copied = self.is_exact and not is_ordered  # by the code that checks the guards
        if all(map(is_literal, keys)) and (is_copied or not in_one_step):
            guard_keys(tx, self.source, keys, None if self.is_exact else via)
            pairs = zip(keys, values, strict=True)
            return [(tx.constant(key), tx.build(value, self.item_source(key))) for key, value in pairs]
        key_list = value_list = None
        if self.source is not None:
            columns = DerivedSource("{}", _columns, (self.source, Pin(via), size))
            key_list, value_list = (DerivedSource("{}", operator.getitem, (columns, side)) for side in (0, 1))
        trackers = track_keys(tx, key_list, keys)
        return [
            (key, tx.build(values[index], nth_source("list({}.values())", value_list, index)))
            for index, key in enumerate(trackers)
        ]

    @override
    def read_contents(self, tx: Tx) -> Any:
        data = self.blank(tx)
        pairs = self._real_pairs(tx)
        with unseen_hashing(tx):
            for key, value in pairs:
                self._store(tx, data, key.shadow(tx), value)
        if self._type is dict:
            guard_hashes(tx, self, [key for key, _ in pairs])
        for key, written in self._writes:
            if written is not None or dict.__contains__(data, key):
                self._store(tx, data, key, written)
        if self.base is collections.defaultdict:
            _FACTORY.__set__(data, self._factory(tx).shadow(tx))
        return data

    @override
    def shadow(self, tx: Tx) -> Any:
        if self.base is collections.defaultdict:
            self.load(tx)
            self.will_change(tx)  # C code that only reads it may still add keys
        return super().shadow(tx)

    @override
    def settle(self, tx: Tx) -> None:
        for key, value in list(dict.items(self.data)):
            if (shadow := tx.wrap(value).shadow(tx)) is not value:
                with unseen_hashing(tx):
                    tx.bridge.run(dict.__setitem__, self.data, key, shadow)

    @override
    def contents(self) -> Any:
        tx = self._tx
        items = tx.bridge.run(list, self.base.items(self.load(tx)))
        return [(tx.wrap(key), tx.wrap(value)) for key, value in items]

    @override
    def constant_from(self, contents: Any) -> Any:
        pairs = [(key.as_python_constant(), value.as_python_constant()) for key, value in contents]
        if self.base is collections.defaultdict:
            return self.base(self._factory(self._tx).as_python_constant(), pairs)
        return self.base(pairs)

    @override
    def parts(self) -> Iterable[Any]:
        if self._by_address:
            return [self._by_address]
        return super().parts() or [value for value in self._found.values() if value is not None]

    @override
    def children(self, tx: Tx, limit: int) -> tuple[list[Tracker], bool]:
        attributes, has_more = super().children(tx, limit) if not self.is_exact else ([], False)
        if dict.__len__(self.value) <= limit:
            pairs = self._real_pairs(tx, in_one_step=False)  # so that a value's source follows its key
            items = [part for pair in pairs for part in pair if part.source is not None]
            return items + attributes, has_more
        self.guard_length(tx)
        keys = [
            key
            for key in itertools.islice(dict.keys(self.value), limit)
            if is_literal(key) and not has_nan(key)
        ]
        return [*filter(None, (self.get(tx, key) for key in keys)), *attributes], True

    @override
    def run_builtin_method(self, tx: Tx, owner: type, name: str, args: Args, kwargs: Kwargs) -> Tracker:
        is_store = name == "__setitem__" and len(args) == 2 and self.data is not None
        if (
            is_store
            and operations.is_plain(args[0], str, int)
            and self.put_in_graph(tx, args[0].value, args[1])
        ):
            return tx.constant(None)
        if args and type(args[0]) is AddressTracker and not kwargs and self._can_be_a_memo(tx):
            if name in self._mutators:
                tx.side_effects.mutation(self)
            return call_by_address(tx, self._by_address, name, args)
        if self.base is collections.OrderedDict and owner is dict and name not in _IGNORE_ORDER:
            raise self.no_model(f"{name} through dict")  # that would bypass the OrderedDict's own order
        if name == "__init__" and self.base is collections.defaultdict and self.source is not None:
            raise self.no_model(name)
        if self.base is collections.defaultdict and len(args) == 1 and not kwargs:
            if name == "__missing__":
                return self._add_default(tx, args[0])
            if name == "__getitem__" and not self._has_key(tx, args[0]):
                return self.call_special(tx, "__missing__", args, {})
        return super().run_builtin_method(tx, owner, name, args, kwargs)

    def _can_be_a_memo(self, tx: Tx) -> bool:
        is_private = self.source is None and self.holder is None and not self._is_settled
        return is_private and self._type is dict and not super().load(tx)

    @override
    def load(self, tx: Tx) -> Any:
        if self._by_address:
            raise unsupported(BreakKind.ADDRESS_DEPENDENT, "all of a dict whose keys are ids")
        return super().load(tx)

    def _has_key(self, tx: Tx, key: Tracker) -> bool:
        if self.data is None and (plain := plain_key(tx, key)) is not MISSING:
            return self.get(tx, plain) is not None
        data, shadow = self.load(tx), key.shadow(tx)
        if not key.is_hashable():
            return True  # the look-up itself raises
        with unseen_hashing(tx):
            return bool(tx.bridge.run(dict.__contains__, data, shadow))

    def _factory(self, tx: Tx) -> Tracker:
        if self.data is not None:
            return tx.wrap(_FACTORY.__get__(self.data))
        return self.existing_field(tx, _FACTORY) if self.source else tx.build(_FACTORY.__get__(self.value))

    def _add_default(self, tx: Tx, key: Tracker) -> Tracker:
        """`defaultdict.__missing__`. Running the real one would guard every item."""
        factory = self._factory(tx)
        if factory.is_constant_none():
            raise ObservedException(tx.class_of(KeyError).call_function(tx, [key], {}))
        value = factory.call_function(tx, [], {})
        operations.set_item(tx, self, key, value)
        return value

    @override
    def blind_letters(self, name: str, args: Args) -> str | None:
        return None if name == "__init__" and self.base is not dict else super().blind_letters(name, args)

    @override
    def differences(self, before: Any, after: Any) -> list[Effect]:
        """Keeps the keys that are still in their old order, and writes the others again at the end."""
        kept, old = 0, iter(before)
        removed: list[Tracker] = []
        changed = []
        for key, value in after:
            for old_key, old_value in old:
                if is_same(old_key, key):
                    if not is_same(old_value, value):
                        changed.append((key, value))
                    break
                removed.append(old_key)
            else:
                break
            kept += 1
        removed += [key for key, _ in old]
        written = changed + after[kept:]
        check_rebuildable(self, removed + [key for key, _ in written])
        return [self._write(key, None) for key in removed] + [self._write(*pair) for pair in written]

    @override
    def reconstruct(self, codegen: Codegen) -> str:
        if self._by_address:
            raise Unbuildable(self, "a dict whose keys are ids")
        if self.holder is not None:
            if self.is_of_a_class:
                raise Unbuildable(self.holder, "a class's namespace")
            return f"object.__getattribute__({codegen.expression(self.holder)}, '__dict__')"
        pairs = self.contents()
        leaves = (part.source or part.is_proxy() or is_atom(part.value) for pair in pairs for part in pair)
        if self._type is dict and all(is_atom(key.value) for key, _ in pairs) and all(leaves):
            return (
                "{" + ", ".join(f"{codegen.expression(k)}: {codegen.expression(v)}" for k, v in pairs) + "}"
            )
        return super().reconstruct(codegen)

    @override
    def fill(self, codegen: Codegen, variable: str) -> None:
        pairs = self.contents()
        check_rebuildable(self, [key for key, _ in pairs])
        store = f"{codegen.constant(self.base)}.__setitem__"
        for key, value in pairs:
            key_text = codegen.expression(key) if is_atom(key.value) else codegen.finished(key)
            codegen.line(f"{store}({variable}, {key_text}, {codegen.expression(value)})")
        if self.base is collections.defaultdict:
            factory = codegen.expression(self._factory(self._tx))
            codegen.line(f"{codegen.constant(_FACTORY)}.__set__({variable}, {factory})")

    @override
    def call_tree_map_branch(
        self, tx: Tx, walk: TreeWalk[Tracker], rest: Sequence[Tracker], path: Path
    ) -> Tracker | None:
        if not is_branch(self._type):
            return None
        pairs = self.contents()
        for other in rest:
            fits = other.python_type() is self._type and len(other.contents()) == len(pairs)  # type: ignore[attr-defined]
            if not fits or not all(operations.is_true(tx, other.sq_contains(tx, key)) for key, _ in pairs):
                raise tx.error(ValueError, mismatch(path))
        result = self.call_method(tx, "copy", [], {})
        for key, value in pairs:
            others = [other.mp_subscript_impl(tx, key) for other in rest]
            result.mp_ass_subscript_impl(tx, key, walk.map(tx, value, others, (*path, key.shadow(tx))))
        return result


# The methods that need only one key, and how many arguments each may be given.
_BY_KEY = {"__getitem__": [1], "__contains__": [1], "__delitem__": [1], "__setitem__": [2]}
_BY_KEY |= {"get": [1, 2], "pop": [1, 2], "setdefault": [1, 2]}
