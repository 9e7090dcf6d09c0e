"""Tests each offset in `objects.py` against objects of known contents, before machine code trusts any."""

from __future__ import annotations

import array
import collections
import functools
import gc
import sys
import types
from collections.abc import Iterator
from typing import Any

from frametools.native.layouts import FREE_THREADED, INTERPRETER, WORD, selftest
from frametools.native.layouts import objects as at
from frametools.native.layouts.memory import LAYOUT, ints, octets, thread_state, word_at

_SMALL_TUPLE_HASH = -3550055125485641917  # that of (1, 2), by the formula that machine code has


@functools.cache
def first_problem() -> str:
    """A sentence, or nothing."""
    if hasattr(sys, "gettotalrefcount") or sys.byteorder != "little":
        return "Plain Python isn't compiled on a debug build, or on a big-endian machine."
    selftest.check(LAYOUT)
    for checks in _numbers, _sequences, _tables, _instances, _functions, _threads:
        for field, agrees in checks():
            if not agrees:
                return (
                    f"Plain Python isn't compiled, as the self-test of {INTERPRETER} has failed at {field}."
                )
    return ""


def _word(owner: object, offset: int) -> int:
    return word_at(id(owner) + offset)


def _half(address: int) -> int:
    found: int = ints[address // 4]
    return found


def _is_at(owner: object, offset: int, value: object) -> bool:
    return _word(owner, offset) == id(value)


def _bytes(address: int, count: int) -> bytes:
    return octets[address : address + count].tobytes()


# Each check relies only on those before it, and follows no pointer that hasn't been compared with something.


def _numbers() -> Iterator[tuple[str, bool]]:
    fresh, number = object(), -int("1073741827")
    yield "ob_type", _is_at(fresh, at.TYPE, object)
    count = id(fresh) + (at.LOCAL_COUNT if FREE_THREADED else 0)
    before, holder = _half(count), [fresh]
    yield "the count of references", _half(count) == before + len(holder)
    yield "an immortal's count", (_half(count - id(fresh) + id(None)) < 0) == at.HAS_IMMORTALS
    yield "an integer's size", _word(number, at.LENGTH) == (2 << 3 | 2 if at.HAS_TAGGED_INTEGERS else -2)
    yield "ob_digit", sys.int_info.bits_per_digit == at.DIGIT_BITS and _word(number, at.DIGITS) == 1 << 32 | 3
    pair = complex(1.5, fresh is None)
    yield "ob_fval", _bytes(id(1.5) + at.REAL, WORD) == array.array("d", [1.5]).tobytes()
    yield "cval", _bytes(id(pair) + at.REAL, 2 * WORD) == array.array("d", [1.5, 0]).tobytes()
    yield "the small integers", all(int(str(each)) is each for each in (-5, 256))


def _sequences() -> Iterator[tuple[str, bool]]:
    item = object()
    items, text, buffer, numbers = [item] * 3, "abc", bytearray(b"abc"), array.array("b", [1, 2, 3])
    queue = collections.deque(items, 7)
    yield (
        "ob_size",
        all(_word(each, at.LENGTH) == 3 for each in (items, (*items,), text, buffer, numbers, queue)),
    )
    yield "a tuple's items", _is_at((*items,), at.TUPLE_ITEMS, item)
    yield "a list's room", sys.getsizeof(items) == sys.getsizeof([]) + WORD * _word(items, at.LIST_ROOM)
    yield (
        "a list's items",
        at.LIST_ITEMS + WORD == at.LIST_ROOM and word_at(_word(items, at.LIST_ITEMS)) == id(item),
    )
    yield "ob_sval", _bytes(id(b"abc") + at.BYTES_DATA, 3) == b"abc"
    yield "an array's items", _word(numbers, at.ARRAY_ITEMS) == numbers.buffer_info()[0]
    yield (
        "an array's descriptor",
        _word(numbers, at.ARRAY_DESCRIPTOR)
        == _word(array.array("b"), at.ARRAY_DESCRIPTOR)
        != _word(array.array("d"), at.ARRAY_DESCRIPTOR),
    )
    start = _word(buffer, at.BYTEARRAY_DATA)
    del buffer[0]
    yield "ob_start", _word(buffer, at.BYTEARRAY_DATA) == start + 1
    yield (
        "a deque's maxlen",
        _word(queue, at.DEQUE_MOST) == 7 and _word(collections.deque(), at.DEQUE_MOST) == -1,
    )
    yield "a string's hash", hash(text) == _word(text, at.STR_HASH)
    flags = [
        _half(id(each) + at.STR_STATE) & at.IS_COMPACT_ASCII == at.IS_COMPACT_ASCII for each in (text, "é")
    ]
    yield "a string's state", flags == [True, False] and _bytes(id(text) + at.ASCII_DATA, 4) == b"abc\0"


def _tables() -> Iterator[tuple[str, bool]]:
    value = object()
    table, members = {1: value, 9: value}, {1, 9}
    yield "the hash of a tuple", hash((1, 2)) == _SMALL_TUPLE_HASH
    yield "ma_values", _word(table, at.LENGTH) == 2 and _word(table, at.DICT_VALUES) == 0
    yield (
        "ma_keys",
        at.DICT_KEYS + WORD == at.DICT_VALUES and not _word(table, at.DICT_TAG) & at.DICT_WATCHERS,
    )
    keys = _word(table, at.DICT_KEYS)
    header = [octets[keys + offset] for offset in (at.KEYS_SIZE, at.KEYS_INDEX_SIZE, at.KEYS_KIND)]
    yield (
        "a dict's keys",
        header == [3, 3, 0] and word_at(keys + at.KEYS_ENTRIES) == 2 and not _half(keys + at.KEYS_VERSION),
    )
    yield "a dict's probing", [*octets[keys + at.KEYS_INDICES :][:8]] == [-1, 0, -1, -1, -1, -1, 1, -1]
    yield (
        "a dict's entries",
        [word_at(keys + at.KEYS_INDICES + WORD * index) for index in (1, 2, 3)] == [1, id(1), id(value)],
    )
    yield "a set's size", (_word(members, at.SET_USED), _word(members, at.SET_MASK)) == (2, 7)
    yield (
        "a set's table",
        id(members) < (first := _word(members, at.SET_TABLE)) < id(members) + set.__basicsize__,
    )
    yield "a set's probing", {word_at(first + 2 * WORD * index) for index in (1, 6)} == {id(1), id(9)}
    sequences: list[Any] = [
        [0] * 4,
        (0,) * 4,
        "text",
        "téxt",
        b"text",
        bytearray(4),
        array.array("b", b"text"),
    ]
    for each in sequences:
        forwards, backwards = iter(each), reversed(each)
        next(forwards), next(backwards)
        indices = [word_at(id(iterator) + object.__basicsize__) for iterator in (forwards, backwards)]
        yield "an iterator's index", indices == [1, 2]
    pairs = iter(table.items())
    yield "the last pair", _is_at(pairs, at.ITERATOR_PAIR, next(pairs))


def _instances() -> Iterator[tuple[str, bool]]:
    cls, slotted = type("Sample", (), {}), type("Sample", (), {"__slots__": ("field",)})
    value, instance, other = object(), cls(), slotted()
    instance.first, instance.second, other.field = None, value, value
    yield "tp_flags", _word(cls, at.TYPE_FLAGS) == cls.__flags__ and _is_at(cls, at.TYPE_MRO, cls.__mro__)
    for offset in at.TYPE_HASH, at.TYPE_COMPARE:
        yield "a class's slots", _word(cls, offset) == _word(object, offset) != _word(tuple, offset)
    version = _half(id(cls) + at.TYPE_VERSION)
    cls.third = None  # type: ignore[attr-defined]
    yield "tp_version_tag", version != 0 and _half(id(cls) + at.TYPE_VERSION) != version
    yield "a slot's offset", _is_at(other, at.slot_offset(vars(slotted)["field"]) or 0, value)
    yield (
        "the shared keys",
        at.shared_keys(cls) != 0 == at.shared_keys(slotted)
        and at.key_index(at.shared_keys(cls), "second") == 1,
    )
    if at.HAS_INLINE_VALUES:
        values = id(instance) + at.inline_values(cls)
        yield (
            "the inline values",
            octets[values + at.VALUES_VALID] == 1 and _word(instance, at.MANAGED_DICT) == 0,
        )
    else:
        values = _word(instance, at.VALUES_POINTER or at.MANAGED_DICT) + (at.VALUES_POINTER is None)
        yield "the pointer to the values", values != 0 == values % WORD
    yield (
        "the values",
        octets[values + at.VALUES_USED] == 2 and word_at(values + at.VALUES_ITEMS + WORD) == id(value),
    )
    yield "the instance's dict", id(vars(instance)) == _word(instance, at.MANAGED_DICT)


def _functions() -> Iterator[tuple[str, bool]]:
    value = object()

    def sample(first: Any = 1, *, second: Any = 2) -> object:
        return value

    fields = {
        at.FUNCTION_CODE: sample.__code__,
        at.FUNCTION_GLOBALS: sample.__globals__,
        at.FUNCTION_DEFAULTS: sample.__defaults__,
        at.FUNCTION_KEYWORD_DEFAULTS: sample.__kwdefaults__,
        at.FUNCTION_CLOSURE: sample.__closure__,
    }
    yield "a function's fields", len(fields) == 5 and all(_is_at(sample, *field) for field in fields.items())
    yield "ob_ref", _is_at(types.CellType(value), at.CELL_CONTENTS, value)
    method, items = types.MethodType(sample, value), list[object]()
    yield (
        "a method's fields",
        _is_at(method, at.METHOD_FUNCTION, sample) and _is_at(method, at.METHOD_SELF, value),
    )
    yield "m_self", _is_at(items.append, at.BUILTIN_SELF, items)
    yield (
        "m_ml",
        at.definition_of(items.append) == at.definition_of(list.append) != at.definition_of(list.pop),
    )
    cached, typed = functools.cache(sample), functools.lru_cache(typed=True)(sample)
    for argument in 1, 1, 1, 1, 2:
        cached(argument)
    counts = _word(cached, at.CACHE_HITS), _word(cached, at.CACHE_MISSES)
    yield "a cache's counts", counts == (3, 2) and _is_at(cached, at.CACHE_FUNCTION, sample)
    yield (
        "a cache's kind",
        _word(cached, at.CACHE_CALL) != _word(typed, at.CACHE_CALL)
        and [_half(id(each) + at.CACHE_IS_TYPED) for each in (cached, typed)] == [0, 1],
    )
    yield (
        "a cache's results",
        any(
            _is_at(cached, at.CACHE_RESULTS, each) and [*each] == [1, 2]
            for each in gc.get_referents(cached)
            if type(each) is dict
        ),
    )


def _threads() -> Iterator[tuple[str, bool]]:
    thread = thread_state()
    yield (
        "the recursion that is left",
        _half(thread + at.RECURSION_LEFT) == ints[(thread + at.RECURSION_LEFT) // 4] - 1,
    )
    try:
        raise LookupError
    except LookupError as error:
        place = word_at(thread + at.HANDLED_EXCEPTION)
        is_there = word_at(place) == id(error)
    yield "exc_info", is_there
