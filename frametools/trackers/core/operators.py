"""The one table that ties operators, dunders and slots together."""

from __future__ import annotations

import array
import collections
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from frametools.frames.classes import type_dict, type_mro


class Operator(NamedTuple):
    symbol: str
    function: Callable[..., Any]
    dunder: str
    slot: str
    reflected: str = ""  # the dunder that the right operand is asked
    sequence_slot: str = ""  # tried after the number slots


def _arithmetic(symbol: str, name: str, slot: str, sequence: str = "") -> tuple[Operator, Operator]:
    plain, inplace = f"__{name}__", f"__i{name}__"
    slots = (f"sq_{sequence}_impl", f"sq_inplace_{sequence}_impl") if sequence else ("", "")
    return (
        Operator(symbol, getattr(operator, plain), plain, f"nb_{slot}_impl", f"__r{name}__", slots[0]),
        Operator(f"{symbol}=", getattr(operator, inplace), inplace, f"nb_inplace_{slot}_impl", "", slots[1]),
    )


_PAIRS = [
    _arithmetic("+", "add", "add", "concat"),
    _arithmetic("-", "sub", "subtract"),
    _arithmetic("*", "mul", "multiply", "repeat"),
    _arithmetic("@", "matmul", "matrix_multiply"),
    _arithmetic("/", "truediv", "true_divide"),
    _arithmetic("//", "floordiv", "floor_divide"),
    _arithmetic("%", "mod", "remainder"),
    _arithmetic("**", "pow", "power"),
    _arithmetic("<<", "lshift", "lshift"),
    _arithmetic(">>", "rshift", "rshift"),
    _arithmetic("&", "and", "and"),
    _arithmetic("|", "or", "or"),
    _arithmetic("^", "xor", "xor"),
]
BINARY = {plain.symbol: plain for plain, _ in _PAIRS}
BINARY["divmod"] = Operator("divmod", divmod, "__divmod__", "nb_divmod_impl", "__rdivmod__")
INPLACE = {inplace.symbol: inplace for _, inplace in _PAIRS}
COMPARISONS = {
    symbol: Operator(symbol, getattr(operator, name), f"__{name}__", "richcompare_impl", f"__{mirror}__")
    for symbol, name, mirror in [
        ("<", "lt", "gt"),
        ("<=", "le", "ge"),
        ("==", "eq", "eq"),
        ("!=", "ne", "ne"),
        (">", "gt", "lt"),
        (">=", "ge", "le"),
    ]
}
COMPARISON_DUNDERS = frozenset(op.dunder for op in COMPARISONS.values())
UNARY = {
    op.symbol: op
    for op in [
        Operator("-", operator.neg, "__neg__", "nb_negative_impl"),
        Operator("+", operator.pos, "__pos__", "nb_positive_impl"),
        Operator("~", operator.invert, "__invert__", "nb_invert_impl"),
        Operator("abs", abs, "__abs__", "nb_absolute_impl"),
        Operator("int", int, "__int__", "nb_int_impl"),
        Operator("float", float, "__float__", "nb_float_impl"),
        Operator("index", operator.index, "__index__", "nb_index_impl"),
        Operator("len", len, "__len__", "sq_length"),
        Operator("repr", repr, "__repr__", "repr_impl"),
        Operator("str", str, "__str__", "str_impl"),
    ]
}


class Route(NamedTuple):
    """How a dunder reaches its slot."""

    slot: str
    arity: int
    extra: tuple[Any, ...] = ()  # further arguments for the slot
    sequence_slot: str = ""


ROUTES = {
    **{op.dunder: Route(op.slot, 1, (), op.sequence_slot) for op in (*BINARY.values(), *INPLACE.values())},
    **{op.reflected: Route(op.slot, 1, (True,)) for op in BINARY.values()},
    "__rmul__": Route("nb_multiply_impl", 1, (True,), "sq_repeat_impl"),
    **{op.dunder: Route(op.slot, 1, (op.dunder,)) for op in COMPARISONS.values()},
    **{op.dunder: Route(op.slot, 0) for op in UNARY.values()},
    "__bool__": Route("bool_impl", 0),
    "__getitem__": Route("mp_subscript_impl", 1),
    "__setitem__": Route("mp_ass_subscript_impl", 2),
    "__delitem__": Route("mp_ass_subscript_impl", 1, (None,)),
    "__contains__": Route("sq_contains", 1),
    "__iter__": Route("tp_iter_impl", 0),
    "__next__": Route("tp_iternext_impl", 0),
    "__get__": Route("tp_descr_get_impl", 2),
}

_SEQUENCES = (list, tuple, str, bytes, bytearray, collections.deque, array.array)
_SEQUENCE_DUNDERS = frozenset(name for name, route in ROUTES.items() if route.sequence_slot)


def is_sequence_method(owner: type, dunder: str) -> bool:
    """Whether `owner`'s dunder wraps concat or repeat, which come after every number slot."""
    return dunder in _SEQUENCE_DUNDERS and any(owner is sequence for sequence in _SEQUENCES)


def owner_of(cls: type, name: str) -> type | None:
    return next((base for base in type_mro(cls) if name in type_dict(base)), None)
