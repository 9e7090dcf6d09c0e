"""Operators on NumPy's scalars. They are like ufuncs, but warn of overflow and have their own `**`."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from frametools.arrays.canonical import UFUNCS
from frametools.machine.ir.model import Value
from frametools.machine.rules.arrays.base.values import Dtype, dtype_of
from frametools.machine.rules.arrays.base.writer import ArrayWriter
from frametools.machine.rules.arrays.elementwise.casts import DOUBLE, convert
from frametools.machine.rules.arrays.elementwise.elements import Element, float_event
from frametools.machine.rules.arrays.elementwise.ufuncs import COMPARISONS, on_scalars
from frametools.machine.rules.numbers import arithmetic, probes
from frametools.machine.values import PYTHON_NUMBERS, Scalar, Unsupported

_MAY_OVERFLOW: dict[Any, str] = {operator.add: "add", operator.mul: "mul"}
_MAY_OVERFLOW |= dict.fromkeys([operator.sub, operator.neg, abs], "sub")  # The last two subtract from zero.
_COMPLEX_AS_UFUNCS = {operator.add, operator.sub, operator.neg, operator.pos, operator.truediv}


def operate(w: ArrayWriter, function: Any, *scalars: Scalar) -> Scalar:
    """Which of Python and NumPy does the work is tried out on ones of the same types."""
    try:
        # Negating any unsigned integer but zero would warn.
        kind = type(function(*(each.kind(0 if function is operator.neg else 1) for each in scalars)))
    except TypeError:
        raise Unsupported("NumPy has no loop for these dtypes") from None
    if kind in PYTHON_NUMBERS:  # As for `1j * np.float64(2)`, where Python takes the scalar for a float.
        plain = (Scalar(type(dtype_of(each).type(1).item()), each.parts) for each in scalars)
        return arithmetic.operate(w, function, *plain)
    ufunc, kinds = UFUNCS[function], [each.kind for each in scalars]
    if function is abs and scalars[0].family == "c":
        return _finite(w, kind, arithmetic.libm(w.b, "hypot", *scalars[0].parts))
    if ufunc in COMPARISONS - {np.equal, np.not_equal} and any(each.family == "c" for each in scalars):
        raise Unsupported("complex scalars have an order of their own")
    if kind is np.bool_:
        return on_scalars(w, ufunc, scalars, function)
    # A scalar does the arithmetic itself if the other operand converts to its type, or else calls the ufunc.
    dtype = np.result_type(*(each(1) for each in kinds))
    if (
        kinds[0] is np.bool_
        or dtype.kind == "b"
        or not any(dtype_of(each) == dtype for each in scalars if each.kind not in PYTHON_NUMBERS)
    ):
        return on_scalars(w, ufunc, scalars)
    if function is operator.truediv and dtype.kind in "iu":  # All that matters of a witness is its zeros.
        event = float_event(w, function, DOUBLE, lambda *pair: [dtype.type(each[0] != 0) for each in pair])
        x, y = (convert(w, convert(w, each, dtype), DOUBLE).value for each in scalars)
        return Scalar(kind, (Element(w, DOUBLE, event).rounded("fdiv", x, y),))
    operands = [convert(w, each, dtype) for each in scalars]
    if dtype.kind == "c" and function not in _COMPLEX_AS_UFUNCS:
        return _complex(w, function, operands)
    if dtype.kind == "f" and function is operator.pow:
        result = arithmetic.power(w.b, *(each.value for each in operands))
        event = float_event(w, function, dtype, lambda x, y: (x[0], y[0]))
        w.b.watch(w.witness_of(event), result, [each.value for each in operands], passes_on=0)
        return Scalar(kind, (result,))
    if dtype.kind in "iu" and function in _MAY_OVERFLOW and not (function is abs and dtype.kind == "u"):
        _note_overflow(w, function, dtype, [each.value for each in operands])
    return Scalar(kind, on_scalars(w, UFUNCS[function], operands, function).parts)


def _finite(w: ArrayWriter, kind: type, *parts: Value) -> Scalar:
    """A result that isn't finite may come with a warning, which is left to NumPy."""
    w.require(w.b.all(map(w.b.is_finite, parts)))
    return Scalar(kind, parts)


def _complex(w: ArrayWriter, function: Any, operands: list[Scalar]) -> Scalar:
    kind = operands[0].kind
    if function is not operator.mul or not probes.multiplies_plainly(kind):
        raise Unsupported(f"{function.__name__} of complex scalars has no lowering")
    return _finite(w, kind, *arithmetic.complex_product(w.b, operands[0].parts, operands[1].parts))


def _note_overflow(w: ArrayWriter, function: Any, dtype: Dtype, values: list[Value]) -> None:
    b = w.b
    sign = "s" if dtype.kind == "i" else "u"
    left = values[0] if len(values) == 2 else 0
    overflows = b.op(f"{sign}{_MAY_OVERFLOW[function]}_overflows", left, values[-1])
    event = w.event(function, lambda *arrays: [each[0] for each in arrays], [dtype] * len(values))
    w.witness_if(overflows, event, values[0], values[-1])
