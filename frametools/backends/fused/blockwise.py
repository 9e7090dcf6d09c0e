"""Which nodes give the same bits when they run a block at a time, and how to run them so."""

from __future__ import annotations

import enum
import functools
import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from frametools.arrays.canonical import NOT_IN_PLACE, REDUCTIONS, UFUNCS, method_name
from frametools.graph import Certainty, Node
from frametools.graph.operators import BINARY, COMPARISONS, INPLACE

# Complex and half-precision loops round differently by stride, and long doubles have padding.
_CODES = "?bBhHiIlLqQfd"
DTYPES = frozenset(map(np.dtype, _CODES))
SCALARS = frozenset({bool, int, float, *(np.dtype(code).type for code in _CODES)})
_SAMPLE = 128  # elements of a mask
_FEW_CHANGES = _SAMPLE // 6  # in that sample. With no more, the processor predicts the branches.


class StepKind(enum.Enum):
    EXACT = enum.auto()  # every loop that NumPy may choose gives the same bits
    ROUNDED = enum.auto()  # the vector and scalar loops may differ, so it must see the strides it would have
    POWER = enum.auto()  # that too, and the loop takes short cuts if the exponent has no stride
    CAST = enum.auto()
    ROWS = enum.auto()  # a reduction over the last axis


SLOW_KINDS = StepKind.ROUNDED, StepKind.POWER  # such as `sin`, which takes many additions' time


class BlockOperation(NamedTuple):
    """`run(*args, out=...)` returns the result. It is in `out`, unless that is None or it `allocates`."""

    run: Callable[..., Any]
    kind: StepKind
    args: tuple[Any, ...]
    allocates: bool = False
    in_place: bool = False


def _ufuncs(names: str) -> list[Any]:
    return [getattr(np, name) for name in names.split()]


_SILENT = _ufuncs(
    "less less_equal equal not_equal greater greater_equal logical_and logical_or logical_xor logical_not "
    "bitwise_and bitwise_or bitwise_xor invert left_shift right_shift negative positive absolute "
    "isnan isinf isfinite signbit"
)
_ARITHMETIC = _ufuncs("add subtract multiply square")
_SLOWER = _ufuncs("divide floor_divide remainder fmod sqrt reciprocal")
_EXACT = _SLOWER + _ufuncs(
    "maximum minimum fabs sign copysign floor ceil trunc rint deg2rad rad2deg radians degrees heaviside"
)
_ROUNDED = _ufuncs(
    "exp exp2 expm1 log log2 log10 log1p logaddexp logaddexp2 cbrt hypot sin cos tan arcsin arccos arctan "
    "arctan2 sinh cosh tanh arcsinh arccosh arctanh"
)
_KINDS = {
    **dict.fromkeys(_SILENT + _ARITHMETIC + _EXACT, StepKind.EXACT),
    **dict.fromkeys(_ROUNDED, StepKind.ROUNDED),
    **dict.fromkeys((np.power, np.float_power), StepKind.POWER),
}
_SCALAR_FUNCTIONS = {*BINARY, *COMPARISONS, *INPLACE, *_KINDS, *SCALARS, operator.neg, abs, min, max}
_SCALAR_FUNCTIONS |= {math.sqrt, math.exp, math.log, math.sin, math.cos}


def is_array(value: Any) -> bool:
    """Whether it is a node that always gives an array of one dtype, with the same axes, one or more."""
    info = value.info if isinstance(value, Node) else None
    return info is not None and info.is_array and info.certainty >= Certainty.TYPE and info.shape != ()


def is_certain(node: Node) -> bool:
    return node.info is not None and node.info.certainty is Certainty.SHAPE


def shape_of(value: Any) -> tuple[int, ...]:
    """The shape that it had while it was traced."""
    return value.info.shape if isinstance(value, Node) and value.info is not None else ()


def dtype_of(value: Any) -> Any:
    return value.info.dtype if isinstance(value, Node) and value.info is not None else None


def is_number(value: Any) -> bool:
    if not isinstance(value, Node):
        return type(value) in SCALARS
    return value.info is not None and value.info.type in SCALARS


def is_numeric(value: Any) -> bool:
    return is_number(value) or (is_array(value) and dtype_of(value) in DTYPES)


def is_basic_index(index: Any) -> bool:
    def is_basic(part: Any) -> bool:
        if isinstance(part, Node):
            kind = part.info.type if part.info is not None and part.info.certainty else object
            return kind is int or issubclass(kind, np.integer)
        return part is None or part is Ellipsis or type(part) in (int, slice)

    return all(map(is_basic, index if type(index) is tuple else (index,)))


def is_view(node: Node) -> bool:
    if not is_array(node) or not node.args or not is_array(node.args[0]):
        return False
    if node.op == "attribute":
        return bool(node.target == "T")
    return node.op == "call" and node.target is operator.getitem and is_basic_index(node.args[1])


def is_bookkeeping(node: Node) -> bool:
    """Whether it is cheap, changes nothing, and warns only as `np.errstate` says: it may be run twice."""
    if node.op == "attribute":
        return node.target in ("T", "shape", "size")
    if node.op != "call" or node.kwargs or node.writes:
        return False
    if node.target is operator.getitem:
        return is_basic_index(node.args[1])
    return node.target is len or (node.target in _SCALAR_FUNCTIONS and all(map(is_number, node.args)))


def is_silent(run: Callable[..., Any], dtypes: list[Any]) -> bool:
    """Whether no data of these dtypes can raise a floating-point error."""
    return run in _SILENT or run is _where or (run in _ARITHMETIC and all(d.kind != "f" for d in dtypes))


def cost_of(operation: BlockOperation) -> int:
    """Roughly, in additions."""
    if operation.kind in SLOW_KINDS:
        return 10
    return 2 if operation.run in _SLOWER else 1


def operation_of(node: Node) -> BlockOperation | None:
    if node.op not in ("call", "method") or not is_array(node) or not is_numeric(node):
        return None
    name = method_name(node)
    if name is None:
        return _function(node) if not node.kwargs and all(map(is_numeric, node.args)) else None
    if node.writes or not node.args or not is_array(node.args[0]) or not is_numeric(node.args[0]):
        return None
    if name in REDUCTIONS:
        return _rows(node, name)
    return None if node.kwargs else _method(node, name)


def _function(node: Node) -> BlockOperation | None:
    args, in_place = node.args, node.target in NOT_IN_PLACE and is_array(node.args[0])
    function = NOT_IN_PLACE.get(node.target, node.target)
    function = function if function is operator.pow else UFUNCS.get(function, function)
    if node.writes and not in_place:
        return None
    if function is np.where and len(args) == 3:
        return BlockOperation(_where, StepKind.EXACT, args, allocates=True)
    if function in (operator.pow, np.power) and dtype_of(node).kind != "f" and not is_number(args[1]):
        return None  # it raises if it comes to a negative exponent
    if function is operator.pow:
        if dtype_of(args[0]) == np.dtype(bool):
            return None  # the dtype depends on the exponent's value
        if type(args[1]) is int and args[1] == 2:
            return BlockOperation(np.square, StepKind.EXACT, args[:1], in_place=in_place)
        return BlockOperation(_power, StepKind.POWER, args, allocates=True, in_place=in_place)
    if isinstance(function, np.ufunc) and function in _KINDS and len(args) == function.nin:
        return BlockOperation(function, _KINDS[function], args, in_place=in_place)
    return None


def _method(node: Node, name: str) -> BlockOperation | None:
    array, *rest = node.args
    if name == "clip" and len(rest) == 2 and all(bound is None or is_number(bound) for bound in rest):
        return BlockOperation(
            np.ndarray.clip, StepKind.EXACT, node.args
        )  # array bounds treat -0.0 by their strides
    if name == "astype" and len(rest) == 1 and not isinstance(rest[0], Node):
        dtype = dtype_of(node)
        is_portable = dtype.kind in "fb" or (dtype.kind == "i" and dtype.itemsize >= 4)
        if dtype_of(array).kind != "f" or is_portable:  # out of range, the others depend on the loop
            return BlockOperation(_caster(dtype.char), StepKind.CAST, (array,))
    return None


def _rows(node: Node, name: str) -> BlockOperation | None:
    array, *rest = node.args
    options = dict(zip(("axis",), rest, strict=False)) | node.kwargs
    axis, keepdims, ndim = options.pop("axis", None), options.pop("keepdims", False), len(shape_of(array))
    if len(rest) > 1 or options or ndim < 2 or type(axis) is not int or type(keepdims) is not bool:
        return None
    is_cast = dtype_of(node).kind == "f" and dtype_of(node) != dtype_of(array)  # so summed by the bufferful
    if axis not in (-1, ndim - 1) or is_cast:
        return None
    return BlockOperation(_reducer(name, keepdims), StepKind.ROWS, (array,), allocates=True)


def _where(condition: Any, chosen: Any, other: Any, out: None) -> Any:
    """`np.where` branches on each element, so on a ragged mask it is faster to select the bits."""
    shape = getattr(condition, "shape", ())
    if not shape or condition.dtype.kind != "b" or condition.size < _SAMPLE:
        return np.where(condition, chosen, other)
    sample, choices = condition.flat[:_SAMPLE], (chosen, other)
    if np.count_nonzero(sample[1:] != sample[:-1]) <= _FEW_CHANGES:
        return np.where(condition, chosen, other)
    # `np.where` converts the scalars, as its way of rounding or wrapping them varies with NumPy's version.
    pair = np.where([True, False], *(each.flat[:1] if type(each) is np.ndarray else each for each in choices))
    dtype = pair.dtype
    if any(type(each) is np.ndarray and (each.shape, each.dtype) != (shape, dtype) for each in choices):
        return np.where(condition, chosen, other)
    chosen, other = (
        (each if type(each) is np.ndarray else converted).view(f"i{dtype.itemsize}")
        for each, converted in zip(choices, pair, strict=True)
    )
    # This is `other ^ (chosen ^ other) * condition`, in one array.
    bits = np.bitwise_xor(chosen, other, out=np.empty(shape, other.dtype))
    bits *= condition
    bits ^= other
    return bits.view(dtype)


def _power(base: Any, exponent: Any, out: None) -> Any:
    return base**exponent  # the operator has short cuts of its own, which vary with NumPy's version


def copy(array: Any, out: Any) -> Any:
    out[...] = array
    return out


@functools.cache
def _caster(code: str) -> Callable[..., Any]:
    return lambda array, out: array.astype(code) if out is None else copy(array, out)


@functools.cache
def _reducer(name: str, keepdims: bool) -> Callable[..., Any]:
    return functools.partial(getattr(np.ndarray, name), axis=-1, keepdims=keepdims)
