"""The one instruction set that every supported version is lowered to."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple


class Op(NamedTuple):
    name: str
    arg: Any = None


class CallShape(NamedTuple):
    """A call takes two entries (the callee, and NULL or a first argument), then `argc` arguments."""

    argc: int
    names: tuple[str, ...] | None  # of the last arguments; None when they are in a tuple on top


Effect = tuple[int, int]

# Entries taken and entries left, when the operation falls through. One that only looks at
# an entry below its operands, such as `extend`, neither takes nor leaves it.
_EFFECTS: dict[str, Effect | Callable[[Any], Effect]] = {
    # the stack
    "const": (0, 1),
    # The code tests whether a name is still that builtin, to run a copy of its loop in place of a call.
    "inlined_builtin": (0, 1),
    "null": (0, 1),
    "pop": (1, 0),
    "copy": (0, 1),  # arg: depth
    "swap": (0, 0),  # arg: depth
    # variables; arg: slot index or name
    "load_fast": (0, 1),
    "store_fast": (1, 0),
    "delete_fast": (0, 0),
    "save_fast": (0, 1),  # moves a variable, or NULL, to the stack while a comprehension runs
    "make_cell": (0, 0),
    "load_cell": (0, 1),
    "store_cell": (1, 0),
    "delete_cell": (0, 0),
    "load_global": (0, 1),
    "store_global": (1, 0),
    "delete_global": (0, 0),
    "load_builtin": (0, 1),
    "load_name": (0, 1),
    "store_name": (1, 0),
    "delete_name": (0, 0),
    "load_namespace": (0, 1),
    "load_namespace_or_cell": (1, 1),
    "load_namespace_or_global": (1, 1),
    "setup_annotations": (0, 0),
    # objects
    "load_attr": (1, 1),
    "store_attr": (2, 0),
    "delete_attr": (1, 0),
    "load_special": (1, 1),
    "load_super_attr": (3, 1),  # arg: name, whether super was given its two arguments
    "unary": (1, 1),  # arg: symbol
    "binary": (2, 1),  # arg: symbol, such as "+", "+=", "<", "is", "in" or "[]"
    "store_item": (3, 0),
    "delete_item": (2, 0),
    "convert": (1, 1),  # arg: a builtin to apply
    "format": lambda has_spec: (2 if has_spec else 1, 1),
    "build": lambda arg: (arg[1], 1),  # arg: type, entries
    "build_keyed_dict": lambda count: (count + 1, 1),
    "extend": lambda arg: (2 if arg[0] == "__setitem__" else 1, 0),  # arg: method, depth of the container
    "merge_dict": (1, 0),  # arg: depth of the dict
    "merge_keywords": (1, 0),  # the same, and refuses a repeated key
    "unpack": lambda arg: (1, arg[0] if arg[1] is None else arg[0] + 1 + arg[1]),  # before, after the star
    # calls
    "call": lambda shape: (shape.argc + (3 if shape.names is None else 2), 1),
    "call_unpacked": lambda entries: (entries, 1),
    "make_function": (1, 1),
    "set_function_attribute": (2, 1),
    "import_name": (2, 1),
    "import_from": (0, 1),
    "return": (1, 0),
    # control
    "jump": (0, 0),
    "jump_if": (1, 0),  # arg: the truth that jumps
    "jump_or_pop": (1, 0),  # the same, and the value stays when it jumps
    "get_iter": (1, 1),
    "for_iter": (0, 1),  # arg: entries that the iterator fills, change in depth when it jumps
    # generators
    "return_generator": (0, 1),
    "yield": (1, 1),
    "get_delegate": (1, 1),
    "send": (1, 1),  # arg: as for_iter
    "cleanup_throw": (2, 1),
    # exceptions
    "raise": lambda count: (count, 0),
    "reraise": (1, 0),
    "enter_handler": (1, 2),
    "leave_handler": (1, 0),
    "match_exception": (1, 1),
    "wrap_stop_iteration": (1, 1),
    "enter_with": (1, 2),  # arg: whether it is async
    "exit_with": (0, 1),  # arg: entries that the exit method fills
    # match statements
    "match_kind": (0, 1),  # arg: "sequence" or "mapping"
    "match_keys": (0, 1),
    "match_class": (3, 1),
    # What the tracer has no model for. arg: opcode name, entries taken, entries left
    "other": lambda arg: (arg[1], arg[2]),
}

ENDS_FLOW = frozenset({"jump", "return", "raise", "reraise"})


def stack_effect(op: Op, jumping: bool = False) -> Effect:
    """How many entries `op` takes from the stack, and how many it leaves in their place."""
    if jumping and op.name == "jump_or_pop":
        return 0, 0
    if jumping and op.name == "for_iter":
        return max(-op.arg[1], 0), max(op.arg[1], 0)
    if jumping and op.name == "send":
        return 1 - op.arg[1], 1
    effect = _EFFECTS[op.name]
    return effect if isinstance(effect, tuple) else effect(op.arg)
