"""Numbers out of their objects and into them, and the arithmetic of integers that have outgrown a word."""

from __future__ import annotations

import array
import operator
from typing import Any

from frametools.machine.ir.builder import Builder, Operand
from frametools.machine.ir.model import F64, I8, I32, I64, I256, TRUE, Value, constant
from frametools.machine.rules.numbers.arithmetic import COMPARISONS, compare
from frametools.machine.rules.objects.dying import release, release_if_any
from frametools.machine.rules.objects.references import (
    acquire,
    has_type,
    is_ascii,
    is_unshared,
    length_of,
)
from frametools.machine.rules.objects.routines import (
    Need,
    Subroutine,
    api,
    gives_up,
    reserve,
    saving_registers,
)
from frametools.machine.values import Unsupported
from frametools.native.layouts import objects
from frametools.native.system.foreign import c_function

TOO_LARGE = I64.limits[0]  # It stands for any integer that doesn't fit a word, and for itself.
WIDE_DIGITS = 5  # An integer with more is left in its object.
WIDE_BITS = WIDE_DIGITS * objects.DIGIT_BITS
_DIGIT = 1 << objects.DIGIT_BITS
_WIDEST_FACTOR = 1 << 95
_LEAST_SHARED = -5
_SHARED = array.array("q", map(id, range(_LEAST_SHARED, 257)))  # CPython has one object for each of these.
_HALF = 32
_SHORT_NATURAL = 0b1101  # the bits that a tag may have, for zero or a positive integer of one digit


def digits_and_sign(b: Builder, integer: Value) -> tuple[Value, Value]:
    size = b.read(integer, objects.LENGTH, "length")
    if objects.HAS_TAGGED_INTEGERS:
        return b.op("lshr", size, 3), b.sub(1, b.op("and", size, 3))
    return b.op("smax", size, b.sub(0, size)), b.op("smax", b.op("smin", size, 1), -1)


def _digit(b: Builder, integer: Value, index: Operand) -> Value:
    return b.op("zext", b.read(b.add(integer, b.mul(index, 4)), objects.DIGITS, "number", I32), to=I64)


def int_value(b: Builder, integer: Value, need: Need | None = None, is_often_negative: bool = True) -> Value:
    """Of an exact `int`. If it doesn't fit, this gives up, or with no way to do that, gives TOO_LARGE."""
    size = b.read(integer, objects.LENGTH, "length")
    sign: Operand
    if objects.HAS_TAGGED_INTEGERS and not is_often_negative:  # Then the digit is the value.
        is_short, sign = b.eq(b.op("and", size, ~_SHORT_NATURAL), 0), 1
    elif objects.HAS_TAGGED_INTEGERS:
        is_short, sign = b.op("ult", size, 16), b.sub(1, b.op("and", size, 3))
    else:
        is_short, sign = b.op("ult", b.add(size, 1), 3), size
    result = b.variable(I64, b.mul(sign, _digit(b, integer, 0)))  # Zero has room for a digit too.
    with b.when(b.not_(is_short), is_rare=True):
        b.set(result, value := _long_value(b, integer))
        if need is not None:
            need(b.ne(value, TOO_LARGE))
    return b.get(result)


@saving_registers
def _long_value(b: Builder, integer: Value) -> Value:
    count, sign = digits_and_sign(b, integer)
    b.return_if(b.le(count, 1), b.mul(_digit(b, integer, 0), sign))
    low = b.op("or", _digit(b, integer, 0), b.op("shl", _digit(b, integer, 1), objects.DIGIT_BITS))
    b.return_if(b.eq(count, 2), b.mul(low, sign))
    top = _digit(b, integer, 2)
    b.return_if(b.op("or", b.ne(count, 3), b.le(8, top)), TOO_LARGE)
    return b.mul(b.op("or", low, b.op("shl", top, 2 * objects.DIGIT_BITS)), sign)


@Subroutine
def read_wide(b: Builder, integer: Value, result: Value) -> int:
    """Writes the value of an exact `int` to four words."""
    count, sign = digits_and_sign(b, integer)
    gives_up(b)(b.le(count, WIDE_DIGITS))
    total = b.variable(I256, 0)
    with b.count(0, count) as done:
        digit = b.op("zext", _digit(b, integer, b.sub(b.sub(count, 1), done)), to=I256)
        b.set(total, b.op("or", b.op("shl", b.get(total), objects.DIGIT_BITS), digit))
    b.write(result, 0, "WORDS", b.select(b.lt(sign, 0), b.sub(0, b.get(total)), b.get(total)))
    return 1


def float_value(b: Builder, number: Value) -> Value:
    return b.read(number, objects.REAL, "number", F64)


@saving_registers
def put_int(b: Builder, run: Value, place: Value, value: Value) -> Operand:
    """Stores it in a word that owns a reference, or is NULL.

    An object that only that word has is used again.
    """
    old, shared = b.read(place, 0, "item"), b.sub(value, _LEAST_SHARED)
    with b.when(b.op("ult", shared, len(_SHARED))):
        made = b.read(b.add(b.mul(shared, 8), _SHARED.buffer_info()[0]), 0, "constant")
        acquire(b, made)
        b.write(place, 0, "item", made)
        b.return_if(b.eq(old, 0), 1)
        release(b, run, old)
        b.return_if(TRUE, 1)
    may_fit = b.op("and", b.ne(old, 0), b.between(1 - _DIGIT, value, _DIGIT - 1))
    with b.when(may_fit), b.when(b.op("and", has_type(b, old, int), is_unshared(b, old))):
        sizes = (8 | 2, 8) if objects.HAS_TAGGED_INTEGERS else (-1, 1)
        b.write(old, objects.LENGTH, "length", b.select(b.lt(value, 0), *sizes))
        b.write(old, objects.DIGITS, "number", b.op("trunc", b.op("smax", value, b.sub(0, value)), to=I32))
        b.return_if(TRUE, 1)
    return _put_new_int(b, run, place, value)


@saving_registers
def _put_new_int(b: Builder, run: Value, place: Value, value: Value) -> int:
    return _replace(b, run, place, api(b, "PyLong_FromLongLong", value))


@saving_registers
def put_float(b: Builder, run: Value, place: Value, bits: Value) -> int:
    """As for `put_int`."""
    old, value = b.read(place, 0, "item"), b.op("bitcast", bits, to=F64)
    with b.when(b.ne(old, 0)), b.when(is_spare_float(b, old)):
        b.write(old, objects.REAL, "number", value)
        b.return_if(TRUE, 1)
    return _replace(b, run, place, api(b, "PyFloat_FromDouble", value))


def is_spare_float(b: Builder, old: Value) -> Value:
    return b.op("and", has_type(b, old, float), is_unshared(b, old))


def _replace(b: Builder, run: Value, place: Value, made: Value) -> int:
    give_up_if_null(b, made)
    old = b.read(place, 0, "item")
    b.write(place, 0, "item", made)
    release_if_any(b, run, old)
    return 1


def give_up_if_null(b: Builder, made: Value) -> None:
    """The error is cleared. Python will meet it again when it does the same work."""
    with b.when(b.eq(made, 0), is_rare=True):
        b.perform(c_function("PyErr_Clear"))
        b.return_if(TRUE, 0)


@Subroutine
def parse_digits(b: Builder, text: Value) -> Value:
    """What `int` makes of a short string of ASCII digits with an optional minus sign, or else TOO_LARGE."""
    length = length_of(b, text)
    b.return_if(b.not_(b.op("and", is_ascii(b, text), b.between(1, length, 18))), TOO_LARGE)
    is_negative = b.op("and", b.eq(b.read(text, objects.ASCII_DATA, "text", I8), ord("-")), b.lt(1, length))
    total = b.variable(I64, 0)
    with b.count(b.op("zext", is_negative, to=I64), length) as index:
        digit = b.sub(
            b.op("zext", b.read(b.add(text, index), objects.ASCII_DATA, "text", I8), to=I64), ord("0")
        )
        b.return_if(b.not_(b.op("ult", digit, 10)), TOO_LARGE)
        b.set(total, b.add(b.mul(b.get(total), 10), digit))
    return b.select(is_negative, b.sub(0, b.get(total)), b.get(total))


def fits_a_word(b: Builder, wide: Value) -> Value:
    return b.between(I64.limits[0], wide, I64.limits[1])


def on_wide(b: Builder, need: Need, scratch: Value, function: Any, x: Value, y: Value) -> Value:
    """An operator on two wide integers. `scratch` has room for four words."""
    if function in COMPARISONS:
        return compare(b, function, x, y)
    if function in (operator.add, operator.sub):
        need(b.not_(b.op(f"s{function.__name__}_overflows", x, y)))
        return b.op(function.__name__, x, y)
    if function in (operator.and_, operator.or_, operator.xor):
        return b.op(function.__name__.rstrip("_"), x, y)
    if function is operator.rshift:
        need(b.between(0, y, I256.bits - 1))
        return b.op("ashr", x, y)
    if function is operator.lshift:
        need(b.between(0, y, 94))
        y = b.assume(b.op("shl", constant(1, I256), y), 1, 1 << 94)
    if function in (operator.mul, operator.lshift):
        need(b.all(b.between(1 - _WIDEST_FACTOR, each, _WIDEST_FACTOR - 1) for each in (x, y)))
        return b.mul(x, y)
    if function in (operator.floordiv, operator.mod):
        return _wide_divmod(b, need, scratch, x, y)[function is operator.mod]
    raise Unsupported(f"{function.__name__} of an integer of more than 64 bits")


def _wide_divmod(b: Builder, need: Need, scratch: Value, x: Value, y: Value) -> tuple[Value, Value]:
    low, high = y.bounds
    if low == high > 0 and low.bit_count() == 1:
        return b.op("ashr", x, low.bit_length() - 1), b.op("and", x, low - 1)
    # For a negative dividend, the quotient of its complement is the complement of its quotient.
    is_negative = b.lt(x, 0)
    size = b.select(is_negative, b.op("xor", x, -1), x)
    need(b.op("and", b.between(1, y, (1 << 64) - 1), b.lt(size, 1 << 128)))
    words = (b.op("trunc", each, to=I64) for each in (b.op("lshr", size, 64), size, y))
    left = b.op("zext", _divide_two_words(b, *words, scratch), to=I256)
    quotient: Value = b.read(scratch, 0, "WORDS", I256)
    remainder = b.select(is_negative, b.sub(b.sub(y, 1), left), left)
    quotient = b.select(is_negative, b.op("xor", quotient, -1), quotient)
    return quotient, b.assume(remainder, 0, min(high, 1 << 64) - 1)


@Subroutine
def _divide_two_words(b: Builder, high: Value, low: Value, divisor: Value, quotient: Value) -> Value:
    """Long division of unsigned numbers by half words, as no library is sure to have it.

    Gives the remainder.
    """
    b.write(quotient, 0, "WORDS", constant(0, I256))
    b.write(quotient, 8, "WORDS", b.op("udiv", high, divisor))
    # The divisor is shifted until its top bit is set, so that each guess is at most two too large.
    shift = b.op("leading_zeros", divisor)
    scaled = b.op("shl", divisor, shift)
    carried = b.op("lshr", b.op("lshr", low, 1), b.sub(63, shift))
    left, rest = b.op("or", b.op("shl", b.op("urem", high, divisor), shift), carried), b.op("shl", low, shift)
    upper, lower = b.op("lshr", scaled, _HALF), b.op("and", scaled, (1 << _HALF) - 1)
    result: Value = constant(0)
    for half in b.op("lshr", rest, _HALF), b.op("and", rest, (1 << _HALF) - 1):
        guess = b.op("udiv", left, upper)
        taken = b.mul(guess, lower)
        had = b.op("or", b.op("shl", b.sub(left, b.mul(guess, upper)), _HALF), half)
        excess = b.select(b.op("ult", scaled, b.sub(taken, had)), 2, 1)
        guess = b.sub(guess, b.select(b.op("ult", had, taken), excess, 0))
        left = b.sub(b.op("or", b.op("shl", left, _HALF), half), b.mul(guess, scaled))
        result = b.op("or", b.op("shl", result, _HALF), guess)
    b.write(quotient, 0, "WORDS", result)
    return b.op("lshr", left, shift)


@Subroutine
def box_wide(b: Builder, first: Value, second: Value, third: Value, fourth: Value) -> Value:
    with b.when(b.eq(b.op("or", second, b.op("or", third, fourth)), 0)):
        b.return_if(TRUE, api(b, "PyLong_FromUnsignedLongLong", first))
    words = reserve(b, 4)
    for index, word in enumerate((first, second, third, fourth)):
        b.write(words, 8 * index, "WORDS", word)
    return api(b, "_PyLong_FromByteArray", words, 32, 1, 1)
