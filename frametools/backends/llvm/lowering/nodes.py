"""Finds the rule for a node, and tells what kind of work the node is."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from frametools import payoff
from frametools.arrays.canonical import REDUCTIONS, method_name
from frametools.backends.fused.blockwise import SLOW_KINDS, operation_of
from frametools.graph import Certainty, Node
from frametools.graph.nodes import Region
from frametools.machine.rules.arrays.base.table import ARRAY_RULES, ArrayRule, Laziness
from frametools.machine.rules.arrays.base.writer import ArrayWriter
from frametools.machine.rules.arrays.creating.draws import lower_draw
from frametools.machine.rules.arrays.elementwise.stores import call_ufunc
from frametools.machine.rules.arrays.reducing.reductions import PAIRWISE
from frametools.machine.rules.numbers.boxing import list_item
from frametools.machine.rules.numbers.table import NUMBER_RULES, check_arguments
from frametools.machine.values import Boxed, Handle, Unsupported

_LARGE_MATRIX = 1 << 16  # elements


def _array_rule(node: Node) -> ArrayRule | None:
    if node.op == "attribute":
        return ARRAY_RULES.get(f".{node.target}")
    return ARRAY_RULES.get(method_name(node) or node.target)


def _is_any_ufunc(node: Node) -> bool:
    """Whether it calls a ufunc that has no rule of its own."""
    return type(node.target) is np.ufunc and _array_rule(node) is None


def lower_operation(w: ArrayWriter, node: Node, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if args and isinstance(args[0], Handle):
        handle, *rest = args
        if handle.kind in ("int", "float") and node.target is operator.getitem:
            return list_item(w, handle, *rest)
        return lower_draw(w, handle, node.target, rest, kwargs)
    name = getattr(node.target, "__name__", node.target)
    if found := _array_rule(node):
        lower = found.lower
    elif _is_any_ufunc(node):
        lower, args = call_ufunc, (node.target, *args)
    elif node.target in NUMBER_RULES:
        lower = NUMBER_RULES[node.target]
    else:
        raise Unsupported(f"{name} has no lowering")
    if any(isinstance(each, Boxed) for each in (*args, *kwargs.values())):
        raise Unsupported("machine code doesn't read an operand of this type or layout")
    check_arguments(lower, name, w, *args, **kwargs)
    return lower(w, *args, **kwargs)


def _is_array(value: Any) -> bool:
    return isinstance(value, Node) and value.info is not None and value.info.is_array


def _is_unrolled(node: Node) -> bool:
    """Whether it reduces one axis that is known to be so short that the result is lazy."""
    info = node.args[0].info if node.args and isinstance(node.args[0], Node) else None
    axis = node.kwargs.get("axis", node.args[1] if len(node.args) > 1 else None)
    if method_name(node) not in REDUCTIONS or info is None or type(axis) is not int:
        return False
    return info.certainty is Certainty.SHAPE and 0 < info.shape[axis] < PAIRWISE


def _laziness_of(node: Node) -> Laziness:
    if node.target is operator.getitem:
        has_arrays = any(map(_is_array, node.operands[1:]))
        return Laziness.LAZY if has_arrays else Laziness.VIEW
    if _is_any_ufunc(node):
        return Laziness.LAZY
    found = None if node.regions else _array_rule(node)
    if found is None:
        return Laziness.OTHER
    return Laziness.LAZY if found.laziness is Laziness.CONSUMER and _is_unrolled(node) else found.laziness


def works_on_arrays(node: Node) -> bool:
    """Whether its work may grow with the size of an array."""
    if node.regions or node.is_effect or node.is_for_the_watch or node.op in ("exit", "raise"):
        return False
    if _laziness_of(node) is Laziness.VIEW or not any(map(_is_array, (node, *node.operands))):
        return False
    if node.target is operator.setitem and not any(map(_is_array, node.operands[1:])):
        array, key = node.args[:2]
        parts = key if type(key) is tuple else (key,)
        return len(parts) != len(array.info.shape) or not all(isinstance(part, Node | int) for part in parts)
    return True


def is_slow(node: Node) -> bool:
    """Whether it is a function such as `sin` of a real array, which takes many additions' time an element."""
    if not _is_array(node) or node.info is None or node.info.dtype.kind != "f":
        return False
    operation = operation_of(node)
    return _is_any_ufunc(node) if operation is None else operation.kind in SLOW_KINDS


def least_plain_time(region: Region) -> int:
    """What Python takes for one pass at least, without its inner loops and the work on each element."""
    time = 0
    for node in region.nodes:
        infos = [each.info for each in (node, *node.operands) if each.info is not None]
        if node.regions:
            time += 0 if node.op == "loop" else min(map(least_plain_time, node.regions))
        elif works_on_arrays(node):
            time += payoff.COVERS_AN_ARRAY
        elif not node.is_for_the_watch:
            time += (
                payoff.COVERS_A_SCALAR
                if any(info.dtype is not None for info in infos)
                else payoff.COVERS_A_NUMBER
            )
    return time


def wakes_blas_threads(node: Node) -> bool:
    is_product = node.target in (operator.matmul, np.matmul) or method_name(node) == "dot"
    shapes = [each.info.shape for each in node.operands if each.info and each.info.dtype is not None]
    is_inexact = node.info is not None and getattr(node.info.dtype, "kind", "") in ("f", "c")
    has_large_matrix = any(len(shape) > 1 and math.prod(shape) >= _LARGE_MATRIX for shape in shapes)
    return is_product and is_inexact and has_large_matrix


def may_defer(node: Node, user: Node) -> bool:
    if not _is_array(node):
        return False
    laziness, of_user = _laziness_of(node), _laziness_of(user)
    is_complex = node.info is not None and node.info.dtype.kind == "c"
    if user.target is operator.mul and is_complex and not node.name:
        return True  # NumPy must find it a temporary. See `ufuncs.check_elision`.
    if laziness is Laziness.VIEW:
        return True
    is_only_read = node not in user.writes and not (user.target is operator.getitem and node is user.args[0])
    return laziness is Laziness.LAZY and of_user in (Laziness.LAZY, Laziness.CONSUMER) and is_only_read
