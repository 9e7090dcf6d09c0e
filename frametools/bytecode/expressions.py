"""The expression that a value on the stack came from, as far as the bytecode shows it.

An iterator can forget where it began (a range iterator does from 3.12), but `range(n)` in the code remembers.
"""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from frametools.bytecode.lowering import Instruction, Lowered
from frametools.bytecode.operations import Op, stack_effect


class Expression(NamedTuple):
    """A "const" with its value; a "fast", "cell", "name" or "global" variable with its name; or a "call".

    A call's value is its callee's expression. An "attribute" has its name as value and its owner as the one
    argument. An "item" has its container and key as arguments, and a "generator" expression its iterable.
    None stands for an expression that is not understood.
    """

    kind: str
    value: Any
    args: tuple[Expression | None, ...] = ()
    keywords: tuple[str, ...] = ()  # the names of the last arguments


_NULL = Expression("null", None)
_VARIABLES = ("fast", "cell", "name", "global")
_ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul, "//": operator.floordiv}
_DEEPEST = 8


def iterable_expression(lowered: Lowered, header: int, body: Iterable[Instruction]) -> Expression | None:
    """What the loop at offset `header` iterates over. A variable that the loop rebinds counts as unknown."""
    targets = {instruction.target for instruction in lowered.instructions.values()}
    run: list[Instruction] = []  # the straight-line code that leads into the loop
    for instruction in lowered.instructions.values():
        if instruction.offset >= header:
            break
        if instruction.offset in targets:
            run.clear()
        run.append(instruction)
        if instruction.target is not None or not instruction.falls_through:
            run.clear()
    rebound = {stored_name(lowered, op) for instruction in body for op in instruction.ops}
    stack: list[Expression | None] = []
    for op in (op for instruction in run for op in instruction.ops):
        if (name := stored_name(lowered, op)) is not None:
            stack = [_forget(expression, name) for expression in stack]
        _step(lowered, op, stack)
    expression = next((each for each in reversed(stack) if each is not _NULL), None)
    for name in rebound:
        expression = _forget(expression, name)
    return expression


def values_on_top(lowered: Lowered) -> Iterator[tuple[Instruction, Op, Expression | None]]:
    """Each operation, with the expression of what is on top of the stack after it."""
    targets = {instruction.target for instruction in lowered.instructions.values()}
    stack: list[Expression | None] = []
    for instruction in lowered.instructions.values():
        if instruction.offset in targets:
            stack.clear()
        for op in instruction.ops:
            _step(lowered, op, stack)
            yield instruction, op, stack[-1] if stack else None
        if not instruction.falls_through:
            stack.clear()


def is_path(expression: Expression | None) -> bool:
    """Whether it is a variable, followed by attributes and by subscripts that are constants or variables."""
    if expression is None or expression.kind not in ("attribute", "item"):
        return expression is not None and expression.kind in _VARIABLES
    return is_path(expression.args[0]) and all(map(_is_plain_key, expression.args[1:]))


def _is_plain_key(key: Expression | None) -> bool:
    if key and key.kind == "const":
        return type(key.value) in (int, str)
    return key is not None and key.kind in _VARIABLES


def spell(expression: Expression | None) -> str:
    """A path as source text."""
    if expression is None:
        return "..."
    if expression.kind == "attribute":
        return f"{spell(expression.args[0])}.{expression.value}"
    if expression.kind == "item":
        return f"{spell(expression.args[0])}[{spell(expression.args[1])}]"
    return repr(expression.value) if expression.kind == "const" else str(expression.value)


def mentions(path: Expression | None, name: str) -> bool:
    if path is None:
        return False
    return path.value == name if path.kind in _VARIABLES else any(mentions(each, name) for each in path.args)


def _step(lowered: Lowered, op: Op, stack: list[Expression | None]) -> None:
    taken, left = stack_effect(op)
    reach = op.arg if op.name in ("swap", "copy") else taken
    stack[:0] = [None] * (reach - len(stack))  # what lay on the stack before the run is unknown
    verb, _, kind = op.name.partition("_")
    if op.name == "swap":
        stack[-1], stack[-op.arg] = stack[-op.arg], stack[-1]
    elif op.name == "copy":
        stack.append(stack[-op.arg])
    elif op == ("binary", "[]"):
        is_shallow = max(map(_depth, stack[-2:])) < _DEEPEST
        stack[-2:] = [Expression("item", None, tuple(stack[-2:])) if is_shallow else None]
    elif op.name in ("const", "null"):
        stack.append(_NULL if op.name == "null" else Expression("const", op.arg))
    elif verb == "load" and kind in _VARIABLES:
        stack.append(Expression(kind, _name(lowered, op)))
    elif op.name == "load_attr":
        stack[-1] = Expression("attribute", op.arg, (stack[-1],)) if _depth(stack[-1]) < _DEEPEST else None
    elif op.name == "binary" and op.arg in _ARITHMETIC:
        stack[-2:] = [_arithmetic(op.arg, *stack[-2:])]
    elif op == ("unary", "-"):
        stack[-1] = _arithmetic("-", Expression("const", 0), stack[-1])
    elif op.name != "get_iter":
        operands = stack[len(stack) - taken :]
        stack[len(stack) - taken :] = [_call(op, operands)] if op.name == "call" else [None] * left


def _arithmetic(symbol: str, *operands: Expression | None) -> Expression | None:
    """An operator counts as a call. Generated code may sum thousands of terms, so depth is limited."""
    expression = Expression("call", Expression("const", _ARITHMETIC[symbol]), operands)
    return expression if _depth(expression) <= _DEEPEST else None


def _depth(expression: Expression | None) -> int:
    if expression is None:
        return 0
    parts = (*expression.args, expression.value) if expression.kind == "call" else expression.args
    return 1 + max(map(_depth, parts), default=0)


def _call(op: Op, operands: list[Expression | None]) -> Expression | None:
    names = op.arg.names
    if names is None:
        given = operands.pop()
        names = given.value if given else None
    first, second, *args = operands
    if first is None and second is not _NULL and not args:  # A generator expression gets its iterator so.
        return Expression("generator", None, (second,))
    if names is None or (first is not _NULL and second is not _NULL):
        return None
    expression = Expression("call", second if first is _NULL else first, tuple(args), names)
    return expression if _depth(expression) <= 2 * _DEEPEST else None


def _name(lowered: Lowered, op: Op) -> str:
    return lowered.slot_names[op.arg] if isinstance(op.arg, int) else str(op.arg)


def variable_name(lowered: Lowered, op: Op) -> str | None:
    """The variable that the operation loads, stores or deletes, if any."""
    verb, _, kind = op.name.partition("_")
    return _name(lowered, op) if verb in ("load", "store", "delete", "save") and kind in _VARIABLES else None


def stored_name(lowered: Lowered, op: Op) -> str | None:
    return None if op.name.startswith("load") else variable_name(lowered, op)


def _forget(expression: Expression | None, name: str | None) -> Expression | None:
    if expression is None or (expression.kind in _VARIABLES and expression.value == name):
        return None
    value = _forget(expression.value, name) if expression.kind == "call" else expression.value
    return expression._replace(value=value, args=tuple(_forget(each, name) for each in expression.args))
