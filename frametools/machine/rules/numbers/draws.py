"""The `random` module. The program's own Mersenne Twister is advanced in place, by the helper `next_word`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from frametools.machine.ir.model import F64, I64, Value
from frametools.machine.rules.numbers.arithmetic import libm
from frametools.machine.rules.numbers.conversions import as_double, as_index
from frametools.machine.rules.numbers.mixed import to_scalar
from frametools.machine.runtime.helpers import helper
from frametools.machine.values import Scalar, Unsupported, as_number, members_of
from frametools.machine.writer import CodeWriter

_LARGEST_BOUND = 1 << 61
Draw = Callable[..., Scalar]


def double_of(w: CodeWriter, operand: Any) -> Value:
    return to_scalar(w, lambda scalar: python_float(as_double(w, scalar, is_exact=True)), operand).value


def positive_double(w: CodeWriter, operand: Any) -> Value:
    """Zero and NaN are allowed for some distributions and not for others, so they are left to Python."""
    value = double_of(w, operand)
    w.require(w.b.op("and", w.b.op("olt", 0, value), w.b.is_finite(value)))
    return value


def python_float(value: Value) -> Scalar:
    return Scalar(float, (value,))


def integer_range(w: CodeWriter, low: Any, high: Any) -> tuple[Value, Value]:
    """The least integer, and how many there are."""
    b = w.b
    start, stop = (as_index(w, each) for each in ((0, low) if high is None else (low, high)))
    w.require(b.all([b.le(-_LARGEST_BOUND, start), b.lt(start, stop), b.le(stop, _LARGEST_BOUND)]))
    return start, b.sub(stop, start)


def _unit(w: CodeWriter, state: Value) -> Scalar:
    """The 53 bits of a float are the top 27 of one word and the top 26 of the next."""
    b = w.b
    w.begin_writing()
    high, low = (b.op("lshr", b.call(helper("next_word"), b.memory, state), shift) for shift in (5, 6))
    return python_float(b.op("fmul", b.op("sitofp", b.add(b.op("shl", high, 26), low), to=F64), 2.0**-53))


def _plain(w: CodeWriter, *operands: Any) -> list[Value]:
    if any(member.kind not in (int, float) for each in operands for member in members_of(as_number(each))):
        raise Unsupported("NumPy's scalars would give the result their type")
    values = [double_of(w, each) for each in operands]
    w.require(w.b.all(w.b.op("olt", w.b.op("fabs", value), 2.0**52) for value in values))
    return values


def _uniform(w: CodeWriter, state: Value, a: Any, b: Any) -> Scalar:
    low, high = _plain(w, a, b)
    return python_float(w.b.op("fadd", low, w.b.op("fmul", w.b.op("fsub", high, low), _unit(w, state).value)))


def _exponential(w: CodeWriter, state: Value, lambd: Any) -> Scalar:
    b, rate = w.b, positive_double(w, python_float(_plain(w, lambd)[0]))
    return python_float(
        b.op("fdiv", b.op("fneg", libm(b, "log", b.op("fsub", 1, _unit(w, state).value))), rate)
    )


def _in_range(
    w: CodeWriter, state: Value, start: Any, stop: Any = None, /, is_inclusive: bool = False
) -> Scalar:
    """It takes as many bits as the count has, until they make a smaller number."""
    b = w.b
    low, count = integer_range(w, start, stop)
    if is_inclusive:
        count = b.add(count, 1)
    w.require(b.lt(count, 1 << 32))
    w.begin_writing()
    # As a double, the count has an exponent field of 1022 plus its length in bits.
    exponent = b.op("lshr", b.op("bitcast", b.op("sitofp", count, to=F64), to=I64), 52)
    result = b.variable(I64)
    with b.leavable(repeats=True) as search:
        bits = b.op("lshr", b.call(helper("next_word"), b.memory, state), b.sub(32 + 1022, exponent))
        b.set(result, bits)
        b.break_if(b.lt(bits, count), search)
    return Scalar(int, (b.add(low, b.get(result)),))


# By the method of `random.Random`. Each takes the writer, the address of the state, and the arguments.
PYTHON_DRAWS: dict[str, Draw] = {
    "random": _unit,
    "uniform": _uniform,
    "expovariate": _exponential,
    "randrange": lambda w, state, start, stop=None, /: _in_range(w, state, start, stop),
    "randint": lambda w, state, a, b: _in_range(w, state, a, b, is_inclusive=True),
}
