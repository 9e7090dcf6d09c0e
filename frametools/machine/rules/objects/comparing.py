"""Hashes and compares objects that need no Python code for it: numbers, strings, tuples and identities."""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence

from frametools.machine.ir.builder import Builder, Operand
from frametools.machine.ir.model import F64, I32, I64, TRUE, Value, constant
from frametools.machine.rules.numbers.conversions import EXACT_INTEGERS
from frametools.machine.rules.objects.numbers import TOO_LARGE, float_value, int_value
from frametools.machine.rules.objects.references import (
    is_among,
    items_of,
    length_of,
    tuple_item,
    type_of,
)
from frametools.machine.rules.objects.routines import Subroutine, api, saving_registers
from frametools.native.layouts import FREE_THREADED, objects
from frametools.native.layouts.memory import word_at

# What `order` gives. Zero means that only Python can tell. APART is for what is unequal and has no order.
LESS, EQUAL, GREATER, APART = 1, 2, 3, 4
NO_HASH = -1
_DEEPEST = 6  # tuples inside tuples
_NUMBERS = (int, bool, float)
_PY_LT, _PY_EQ = 0, 2
# A tuple's hash is a form of xxHash, which has these three primes.
_PRIME_1, _PRIME_2, _PRIME_5 = 11400714785074694791, 14029467366897019727, 2870177450012600261
_LENGTH_SALT, _IN_PLACE_OF_NO_HASH = _PRIME_5 ^ 3527539, 1546275796


def _slot(b: Builder, kind: Value, offset: int) -> Value:
    return b.read(kind, offset, "slot")


def _compares_like(b: Builder, kind: Value, model: type) -> Value:
    return b.eq(_slot(b, kind, objects.TYPE_COMPARE), word_at(id(model) + objects.TYPE_COMPARE))


def _hashes_like(b: Builder, kind: Value, model: type) -> Value:
    return b.eq(_slot(b, kind, objects.TYPE_HASH), word_at(id(model) + objects.TYPE_HASH))


def int_hash(b: Builder, value: Value) -> Value:
    result = b.variable(I64, value)
    with b.when(b.not_(b.op("ult", value, sys.hash_info.modulus)), is_rare=True):
        left = b.op("srem", value, sys.hash_info.modulus)
        b.set(result, b.select(b.eq(left, NO_HASH), -2, left))
    return b.get(result)


def _mixed(b: Builder, total: Value, part: Value) -> Value:
    total = b.add(total, b.mul(part, _PRIME_2))
    return b.mul(b.op("or", b.op("shl", total, 31), b.op("lshr", total, 33)), _PRIME_1)


def _finished(b: Builder, total: Value, length: Operand) -> Value:
    total = b.add(total, b.op("xor", length, _LENGTH_SALT))
    return b.select(b.eq(total, NO_HASH), _IN_PLACE_OF_NO_HASH, total)


def tuple_hash(b: Builder, hashes: Sequence[Value]) -> Value:
    total: Value = constant(_PRIME_5)
    for each in hashes:
        total = _mixed(b, total, each)
    return _finished(b, total, len(hashes))


def hash_of(b: Builder, key: Value) -> Value:
    """Or NO_HASH."""
    return _nested_hash(b, key, _DEEPEST)


@Subroutine
def _nested_hash(b: Builder, key: Value, depth: Value) -> Operand:
    kind = type_of(b, key)
    with b.when(b.eq(kind, id(str))):
        known = b.read(key, objects.STR_HASH, "hash")
        b.return_if(b.ne(known, NO_HASH), known)
    with b.when(b.eq(kind, id(int))):
        value = int_value(b, key)
        b.return_if(b.op("ult", value, sys.hash_info.modulus), value)
    with b.when(b.op("and", _hashes_like(b, kind, tuple), b.lt(0, depth))):
        total = b.variable(I64, _PRIME_5)
        with b.count(0, length_of(b, key)) as index:
            part = b.invoke("nested_hash", tuple_item(b, key, index), b.sub(depth, 1))
            b.return_if(b.eq(part, NO_HASH), NO_HASH)
            b.set(total, _mixed(b, b.get(total), part))
        b.return_if(TRUE, _finished(b, b.get(total), length_of(b, key)))
    is_plain = is_among(b, kind, (*_NUMBERS, str, bytes, complex, frozenset, type(None)))
    b.return_if(b.not_(b.op("or", is_plain, _hashes_like(b, kind, object))), NO_HASH)
    return api(b, "PyObject_Hash", key)


def order(b: Builder, left: Value, right: Value) -> Value:
    """As a container compares its items: an object is equal to itself without being asked."""
    return _nested_order(b, left, right, _DEEPEST)


def quick_order(b: Builder, left: Value, right: Value) -> Value:
    """LESS or GREATER for two unequal numbers of one type, or tuples that start with such. Otherwise zero."""
    result, firsts = b.variable(I64, 0), [b.variable(I64, each) for each in (left, right)]

    def are_both(kind: type) -> Value:
        return b.all(b.eq(type_of(b, b.get(each)), id(kind)) for each in firsts)

    with b.when(are_both(tuple)), b.when(b.all(b.lt(0, length_of(b, each)) for each in (left, right))):
        for first, whole in zip(firsts, (left, right), strict=True):
            b.set(first, tuple_item(b, whole, 0))
    with b.when(are_both(int)):
        x, y = (int_value(b, b.get(each)) for each in firsts)
        is_told = b.all([b.ne(x, y), b.ne(x, TOO_LARGE), b.ne(y, TOO_LARGE)])
        b.set(result, b.select(is_told, b.select(b.lt(x, y), LESS, GREATER), 0))
    with b.when(are_both(float)):
        x, y = (float_value(b, b.get(each)) for each in firsts)
        b.set(result, b.select(b.op("olt", x, y), LESS, b.select(b.op("olt", y, x), GREATER, 0)))
    return b.get(result)


def _three_way(b: Builder, is_less: Value, is_equal: Value, otherwise: Operand = GREATER) -> Value:
    return b.select(is_equal, EQUAL, b.select(is_less, LESS, otherwise))


@Subroutine
def _nested_order(b: Builder, left: Value, right: Value, depth: Value) -> Operand:
    b.return_if(b.eq(left, right), EQUAL)
    mine, other = type_of(b, left), type_of(b, right)

    def are_both(kind: type) -> Value:
        return b.op("and", b.eq(mine, id(kind)), b.eq(other, id(kind)))

    with b.when(are_both(int)):
        x, y = int_value(b, left), int_value(b, right)
        b.return_if(
            b.op("and", b.ne(x, TOO_LARGE), b.ne(y, TOO_LARGE)), _three_way(b, b.lt(x, y), b.eq(x, y))
        )
    with b.when(b.all(is_among(b, each, (int, float)) for each in (mine, other))):
        x, y = _as_double(b, left, mine), _as_double(b, right, other)
        b.return_if(b.not_(b.op("uno", x, y)), _three_way(b, b.op("olt", x, y), b.op("oeq", x, y)))
    is_sequence = b.op("and", _compares_like(b, mine, tuple), _compares_like(b, other, tuple))
    with b.when(is_sequence if FREE_THREADED else b.op("or", is_sequence, are_both(list))):
        b.return_if(b.eq(depth, 0), 0)
        xs, ys = (items_of(b, each) for each in (left, right))
        x, y = length_of(b, left), length_of(b, right)
        with b.count(0, b.op("smin", x, y)) as index:
            pair = (b.read(b.add(items, b.mul(index, 8)), 0, "item") for items in (xs, ys))
            found = b.invoke("nested_order", *pair, b.sub(depth, 1))
            b.return_if(b.ne(found, EQUAL), found)
        b.return_if(TRUE, _three_way(b, b.lt(x, y), b.eq(x, y)))
    with b.when(are_both(str)):
        b.return_if(TRUE, b.add(api(b, "PyUnicode_Compare", left, right, gives=I32), EQUAL))
    with b.when(b.op("or", are_both(bytes), b.all(is_among(b, each, _NUMBERS) for each in (mine, other)))):
        for test, first, second, answer in (
            (_PY_EQ, left, right, EQUAL),
            (_PY_LT, left, right, LESS),
            (_PY_LT, right, left, GREATER),
        ):
            b.return_if(b.eq(api(b, "PyObject_RichCompareBool", first, second, test, gives=I32), 1), answer)
        b.return_if(TRUE, 0)
    are_inert = (
        b.op("or", is_among(b, each, (*_NUMBERS, str, tuple, type(None))), _compares_like(b, each, object))
        for each in (mine, other)
    )
    return b.select(b.all(are_inert), APART, 0)


def _as_double(b: Builder, number: Value, kind: Value) -> Value:
    """For a float or an `int`. It is a NaN if the integer is too large to be exact."""
    result = b.variable(F64)
    with b.leavable() as done:
        with b.when(b.eq(kind, id(float))):
            b.set(result, float_value(b, number))
            b.break_if(TRUE, done)
        value = int_value(b, number)
        b.set(
            result,
            b.select(
                b.between(-EXACT_INTEGERS, value, EXACT_INTEGERS), b.op("sitofp", value, to=F64), math.nan
            ),
        )
    return b.get(result)


@saving_registers
def int_order(b: Builder, held: Value, value: Value) -> Operand:
    """EQUAL, APART or zero, for an object and an integer that has none."""
    kind = type_of(b, held)
    with b.when(is_among(b, kind, (int, bool))):
        found = int_value(b, held)
        b.return_if(TRUE, b.select(b.ne(found, value), APART, b.select(b.eq(found, TOO_LARGE), 0, EQUAL)))
    with b.when(b.op("and", b.eq(kind, id(float)), b.between(-EXACT_INTEGERS, value, EXACT_INTEGERS))):
        b.return_if(
            TRUE, b.select(b.op("oeq", float_value(b, held), b.op("sitofp", value, to=F64)), EQUAL, APART)
        )
    return b.select(is_among(b, kind, (str, tuple, type(None))), APART, 0)


def part_order(b: Builder, letter: str, held: Value, part: Value) -> Value:
    """Of an object and a *part*, which is an integer if its letter is "i", and an object if it is "o"."""
    result = b.variable(I64, EQUAL)
    if letter == "o":
        with b.when(b.ne(held, part)):
            b.set(result, order(b, held, part))
        return b.get(result)
    with b.leavable() as done:
        with b.when(b.eq(type_of(b, held), id(int))):
            found = int_value(b, held)
            b.set(result, b.select(b.eq(found, part), EQUAL, APART))
            b.break_if(b.ne(found, TOO_LARGE), done)
        b.set(result, int_order(b, held, part))
    return b.get(result)


def key_order(b: Builder, pattern: str, held: Value, parts: Sequence[Value]) -> Value:
    """A *pattern* is the letter of one part, or "t" and the letters of a tuple's.

    It tells only what is equal.
    """
    if pattern[0] != "t":
        return part_order(b, pattern, held, parts[0])
    result, kind = b.variable(I64), type_of(b, held)
    with b.leavable() as done:
        b.set(result, b.select(is_among(b, kind, (int, float, str, type(None))), APART, 0))
        b.break_if(b.not_(_compares_like(b, kind, tuple)), done)
        b.break_if(b.ne(length_of(b, held), len(parts)), done)  # Python may yet compare the first items.
        for index, (letter, part) in enumerate(zip(pattern[1:], parts, strict=True)):
            b.set(result, part_order(b, letter, tuple_item(b, held, index), part))
            b.break_if(b.ne(b.get(result), EQUAL), done)
    return b.get(result)


def key_hash(b: Builder, pattern: str, parts: Sequence[Value]) -> Value:
    """For use in a routine, which gives up if it can't be had."""
    hashes = []
    for letter, part in zip(pattern.removeprefix("t"), parts, strict=True):
        hashes.append(int_hash(b, part) if letter == "i" else hash_of(b, part))
        b.return_if(b.eq(hashes[-1], NO_HASH), 0)
    return tuple_hash(b, hashes) if pattern[0] == "t" else hashes[0]


def parts_in(pattern: str) -> int:
    return len(pattern.removeprefix("t"))
