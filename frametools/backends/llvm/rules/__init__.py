"""How each operation is lowered. Importing a module of rules adds them to the table."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

import numpy as np

from frametools.backends.canonical import method_name
from frametools.backends.llvm.context import Context
from frametools.backends.llvm.rules import (  # noqa: F401
    creation,
    indexing,
    maths,
    operators,
    products,
    reductions,
    scans,
    solving,
    views,
)
from frametools.backends.llvm.rules.draws import lower_draw
from frametools.backends.llvm.rules.effects import lower_effect
from frametools.backends.llvm.rules.table import RULES, Kind, Rule
from frametools.backends.llvm.values import Boxed, Handle, Unsupported
from frametools.graph import Node

_LARGE_MATRIX = 1 << 16  # elements


def _rule_of(node: Node) -> Rule | None:
    if node.op == "attribute":
        return RULES.get(f".{node.target}")
    found = RULES.get(method_name(node) or node.target)
    if found is None and type(node.target) is np.ufunc:
        return RULES[np.ufunc]._replace(lower=functools.partial(_call_with, RULES[np.ufunc], node.target))
    return found


def _call_with(generic: Rule, target: Any, cx: Context, *args: Any, **kwargs: Any) -> Any:
    return generic.lower(cx, target, *args, **kwargs)


def lower(cx: Context, node: Node, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    name = getattr(node.target, "__name__", node.target)
    if node.is_effect:
        return lower_effect(cx, node, args)
    if args and isinstance(args[0], Handle):
        return _lower_on_handle(cx, node, args, kwargs)
    if (found := _rule_of(node)) is None:
        raise Unsupported(f"{name} has no lowering")
    if any(isinstance(each, Boxed) for each in (*args, *kwargs.values())):
        raise Unsupported("machine code doesn't read an operand of this type or layout")
    try:
        found.signature.bind(cx, *[node.target] * isinstance(found.lower, functools.partial), *args, **kwargs)
    except TypeError:
        raise Unsupported(f"{name} has no lowering with these arguments") from None
    return found.lower(cx, *args, **kwargs)


def _lower_on_handle(cx: Context, node: Node, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    handle, *rest = args
    if handle.kind in ("int", "float") and node.target is operator.getitem:
        return indexing.list_item(cx, handle, *rest)
    return lower_draw(cx, handle, node.target, rest, kwargs)


def _is_array(value: Any) -> bool:
    return isinstance(value, Node) and value.info is not None and value.info.is_array


def _kind_of(node: Node) -> Kind:
    if node.target is operator.getitem:
        has_arrays = any(map(_is_array, node.operands[1:]))
        return Kind.LAZY if has_arrays else Kind.VIEW
    found = _rule_of(node) if not node.regions else None
    if found is not None and found.kind is Kind.CONSUMER and reductions.is_unrolled(node):
        return Kind.LAZY
    return found.kind if found else Kind.OTHER


def works_on_arrays(node: Node) -> bool:
    """Whether its work may grow with the size of an array."""
    if (
        node.regions
        or node.is_effect
        or node.op in ("exit", "raise")
        or _kind_of(node) is Kind.VIEW
        or not any(map(_is_array, (node, *node.operands)))
    ):
        return False
    if node.target is operator.setitem and not any(map(_is_array, node.operands[1:])):
        array, key = node.args[:2]
        parts = key if type(key) is tuple else (key,)
        return len(parts) != len(array.info.shape) or not all(isinstance(part, Node | int) for part in parts)
    return True


def wakes_blas_threads(node: Node) -> bool:
    is_product = node.target in (operator.matmul, np.matmul) or method_name(node) == "dot"
    shapes = [each.info.shape for each in node.operands if each.info and each.info.dtype is not None]
    is_inexact = node.info is not None and getattr(node.info.dtype, "kind", "") in ("f", "c")
    return (
        is_product and is_inexact and any(shape[1:] and math.prod(shape) >= _LARGE_MATRIX for shape in shapes)
    )


def may_defer(node: Node, user: Node) -> bool:
    if not _is_array(node):
        return False
    kind, user_kind = _kind_of(node), _kind_of(user)
    if (
        user.target is operator.mul
        and node.info is not None
        and node.info.dtype.kind == "c"
        and not node.name
    ):
        return True  # NumPy must find it a temporary. See `elementwise.check_elision`.
    if kind is Kind.VIEW:
        return True
    is_only_read = node not in user.writes and not (user.target is operator.getitem and node is user.args[0])
    return kind is Kind.LAZY and user_kind in (Kind.LAZY, Kind.CONSUMER) and is_only_read
