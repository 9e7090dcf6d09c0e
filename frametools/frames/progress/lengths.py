"""What `len` would say of an object, if its `__len__` only works that out from attributes."""

from __future__ import annotations

import operator
from collections.abc import Callable

from frametools.bytecode.expressions import Expression, values_on_top
from frametools.bytecode.lowering import Lowered
from frametools.frames.paths import resolve
from frametools.frames.progress.clues import ARITHMETIC, DEEPEST, Clues, length_of
from frametools.frames.values import Unreadable, Value
from frametools.frames.values.tensors import TENSORS, tensor_facts
from frametools.frames.views import Scope

# For the classes whose `__len__` does more than that.
LENGTHS: dict[str, Callable[[Value, Clues], int]] = {}

_ARRAYS = ("numpy.ndarray", *TENSORS)


class _MethodScope(Scope):
    def __init__(self, function: Value, names: dict[str, Value]) -> None:
        self._function, self._names = function, names

    def variable(self, name: str) -> Value | None:
        return self._names.get(name)

    def global_(self, name: str) -> Value | None:
        return self._function.at("__globals__").lookup(name) or self._function.at("__builtins__").lookup(name)


def length(value: Value | None, clues: Clues) -> int:
    if value is None or clues.program is None or clues.depth > DEEPEST:
        raise Unreadable("the length is out of reach")
    owner = next((each for each in value.cls.mro if not each.is_fixed and each.member("__len__")), None)
    if owner is None or owner.key == "torch.Tensor":
        return _stored_length(value)
    if owner.key in LENGTHS:
        return LENGTHS[owner.key](value, clues.about(None))
    if (function := owner.member("__len__")) is None or function.cls.key != "function":
        raise Unreadable("the length is not computed in Python")
    lowered = clues.program.routine_of(function).blocks.lowered
    scope = _MethodScope(function, dict.fromkeys(lowered.slot_names[:1], value))
    return _number(Clues(_result_of(lowered), scope, clues.program, depth=clues.depth + 1))


def _stored_length(value: Value) -> int:
    if value.cls.base in TENSORS and (shape := tensor_facts(value).shape):
        return shape[0]
    if (found := length_of(value)) is None:
        raise Unreadable(f"a {value.cls.key} has no length")
    return found


def _result_of(lowered: Lowered) -> Expression | None:
    """What the function returns, if that is its only statement."""
    top = None
    for instruction, op, after in values_on_top(lowered):
        if op.name == "return":
            return top
        if instruction.target is not None or op.name.startswith(("pop", "store", "delete")):
            break
        top = after
    return None


def _number(clues: Clues) -> int:
    match clues.expression:
        case Expression("call", _, (sized,)) if clues.arguments("len"):
            return length(resolve(sized, clues.scope), clues)
        case Expression("call", Expression("const", function), operands) if function in ARITHMETIC:
            left, right = (_number(clues.about(each)) for each in operands)
            if right or function is not operator.floordiv:
                return int(function(left, right))
        case Expression("item", _, (Expression("attribute", "shape", (path,)), Expression("const", 0))):
            if (array := resolve(path, clues.scope)) and array.cls.base in _ARRAYS:
                return _stored_length(array)
        case path if (found := resolve(path, clues.scope)) and found.cls.key == "int":
            return found.as_a(int)
    raise Unreadable("only running the code would give the length")
