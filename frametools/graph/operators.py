"""How Python writes the `operator` module's functions."""

from __future__ import annotations

import ast
import cmath
import math
import operator
from typing import Any

_ARITHMETIC: dict[str, type[ast.operator]] = {
    "add": ast.Add,
    "sub": ast.Sub,
    "mul": ast.Mult,
    "matmul": ast.MatMult,
    "truediv": ast.Div,
    "floordiv": ast.FloorDiv,
    "mod": ast.Mod,
    "pow": ast.Pow,
    "lshift": ast.LShift,
    "rshift": ast.RShift,
    "and": ast.BitAnd,
    "or": ast.BitOr,
    "xor": ast.BitXor,
}
BINARY: dict[Any, type[ast.operator]] = {getattr(operator, f"__{n}__"): op for n, op in _ARITHMETIC.items()}
INPLACE: dict[Any, type[ast.operator]] = {getattr(operator, f"i{n}"): op for n, op in _ARITHMETIC.items()}
UNARY: dict[Any, type[ast.unaryop]] = {
    operator.neg: ast.USub,
    operator.pos: ast.UAdd,
    operator.invert: ast.Invert,
    operator.not_: ast.Not,
}
COMPARISONS: dict[Any, type[ast.cmpop]] = {
    operator.lt: ast.Lt,
    operator.le: ast.LtE,
    operator.eq: ast.Eq,
    operator.ne: ast.NotEq,
    operator.gt: ast.Gt,
    operator.ge: ast.GtE,
}
TESTS: dict[Any, type[ast.cmpop]] = COMPARISONS | {operator.is_: ast.Is}
MATH = frozenset(
    f for module in (math, cmath) for name, f in vars(module).items() if callable(f) and name[0] != "_"
)
