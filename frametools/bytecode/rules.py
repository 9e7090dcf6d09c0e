"""What each CPython opcode means in the lowered instruction set. The real stack layout is kept."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Sequence

from frametools.bytecode.code import Code
from frametools.bytecode.operations import CallShape, Op

Rule = Callable[[Code, int], Sequence[Op]]

_BUILTINS = dict(vars(builtins))  # This is a copy, because a program may replace a builtin later.
_COMPARISONS = ("<", "<=", "==", "!=", ">", ">=")
_POP, _NULL, _SWAP = Op("pop"), Op("null"), Op("swap", 2)
_IS_NONE = Op("const", None), Op("binary", "is")
_CONVERSIONS = {1: str, 2: repr, 3: ascii}
_FUNCTION_ATTRIBUTES = {
    16: "__annotate__",
    8: "__closure__",
    4: "__annotations__",
    2: "__kwdefaults__",
    1: "__defaults__",
}


def _fixed(*ops: Op) -> Rule:
    return lambda code, arg: ops


def _numbered(name: str) -> Rule:
    return lambda code, arg: [Op(name, arg)]


def _named(name: str) -> Rule:
    return lambda code, arg: [Op(name, code.names[arg])]


def _negatable(symbol: str) -> Rule:
    return lambda code, arg: [Op("binary", symbol), Op("unary", "not")] if arg else [Op("binary", symbol)]


def _pair(first: str, second: str) -> Rule:
    return lambda code, arg: [Op(first, arg >> 4), Op(second, arg & 15)]


def _build(kind: type, width: int = 1) -> Rule:
    return lambda code, arg: [Op("build", (kind, arg * width))]


def _extend(method: str) -> Rule:
    return lambda code, arg: [Op("extend", (method, arg))]


def _other(name: str, taken: int, left: int) -> Op:
    return Op("other", (name, taken, left))


def _as_callee(code: Code, load: Op, wanted: int) -> Sequence[Op]:
    """CPython may split a method into function and self; we always bind it, and pair it with NULL.

    3.11, 3.12:  NULL callee      3.13 on:  callee NULL
    """
    if not wanted:
        return [load]
    return [load, _NULL, _SWAP] if code.dialect.null_below_callee else [load, _NULL]


def _load_attr(code: Code, arg: int) -> Sequence[Op]:
    if code.dialect.method_flag_in_load_attr:
        return _as_callee(code, Op("load_attr", code.names[arg >> 1]), arg & 1)
    return [Op("load_attr", code.names[arg])]


def _compare(code: Code, arg: int) -> Sequence[Op]:
    """The comparison is in the argument's high bits. From 3.13, the bit below them asks for a bool."""
    shift = {(3, 11): 0, (3, 12): 4}.get(code.dialect.version, 5)
    compare = Op("binary", _COMPARISONS[arg >> shift])
    return [compare, Op("convert", bool)] if shift == 5 and arg & 16 else [compare]


def _format_value(code: Code, arg: int) -> Sequence[Op]:
    """The two low bits choose a conversion, and the next says that a format spec lies above the value."""
    convert = [Op("convert", _CONVERSIONS[arg & 3])] if arg & 3 else []
    if arg & 4:
        return [_SWAP, *convert, _SWAP, Op("format", True)]
    return [*convert, Op("format", False)]


def _make_function(code: Code, flags: int) -> Sequence[Op]:
    if code.dialect.version >= (3, 13):  # Each attribute has an instruction of its own.
        return [Op("make_function")]
    given = [name for flag, name in _FUNCTION_ATTRIBUTES.items() if flags & flag]
    return [Op("make_function"), *(Op("set_function_attribute", name) for name in given)]


def _get_iter(code: Code, arg: int) -> Sequence[Op]:
    """3.15 may keep a sequence and an index; we always keep an iterator and NULL, which it accepts too."""
    if code.dialect.iterator_width == 1:
        return [Op("get_iter")]
    return [Op("get_delegate" if arg else "get_iter"), _NULL]


def _import_name(code: Code, arg: int) -> Sequence[Op]:
    if code.dialect.version < (3, 15):
        return [Op("import_name", code.names[arg])]
    return [_other("lazy import", 2, 1) if arg & 1 else Op("import_name", code.names[arg >> 2])]


def _exhausted(code: Code) -> int:
    """The change in depth when a loop ends: 3.11 drops the iterator, and later versions push filler."""
    return -1 if code.dialect.version == (3, 11) else 1


def _common_constant(code: Code, arg: int) -> Sequence[Op]:
    constant = code.dialect.opcodes.common_constants[arg]
    if constant in ({"builtin": "any"}, {"builtin": "all"}):
        return [Op("inlined_builtin", _BUILTINS[constant["builtin"]])]
    return [Op("const", _BUILTINS[constant["builtin"]] if type(constant) is dict else constant)]


_INTRINSICS = {
    "INTRINSIC_STOPITERATION_ERROR": Op("wrap_stop_iteration"),
    "INTRINSIC_UNARY_POSITIVE": Op("unary", "+"),
    "INTRINSIC_LIST_TO_TUPLE": Op("convert", tuple),
}


def _intrinsic(code: Code, arg: int) -> Sequence[Op]:
    name = code.dialect.opcodes.intrinsics[arg]
    return [_INTRINSICS.get(name) or _other(name, 1, 1)]


_UNMODELLED = {
    "ASYNC_GEN_WRAP": (1, 1),
    "BUILD_TEMPLATE": (2, 1),
    "CALL_INTRINSIC_2": (2, 1),
    "CHECK_EG_MATCH": (2, 2),
    "END_ASYNC_FOR": (2, 0),
    "GET_AITER": (1, 1),
    "GET_ANEXT": (0, 1),
    "GET_AWAITABLE": (1, 1),
    "IMPORT_STAR": (1, 0),
    "PREP_RERAISE_STAR": (2, 1),
    "PRINT_EXPR": (1, 0),
}
_CONDITIONS = {
    "TRUE": [Op("jump_if", True)],
    "FALSE": [Op("jump_if", False)],
    "NONE": [*_IS_NONE, Op("jump_if", True)],
    "NOT_NONE": [*_IS_NONE, Op("jump_if", False)],
}

RULES: dict[str, Rule] = {
    **{name: _fixed(_other(name, *effect)) for name, effect in _UNMODELLED.items()},
    "BUILD_INTERPOLATION": lambda code, arg: [_other("BUILD_INTERPOLATION", 2 + (arg & 1), 1)],
    # COPY_FREE_VARS has nothing to do, because a lowered frame starts with its free variables in place.
    **dict.fromkeys(["NOP", "RESUME", "NOT_TAKEN", "COPY_FREE_VARS"], _fixed()),
    # the stack
    "LOAD_CONST": lambda code, arg: [Op("const", code.constants[arg])],
    "LOAD_SMALL_INT": _numbered("const"),
    "LOAD_COMMON_CONSTANT": _common_constant,
    "LOAD_ASSERTION_ERROR": _fixed(Op("const", AssertionError)),
    "PUSH_NULL": _fixed(_NULL),
    "POP_TOP": _fixed(_POP),
    "COPY": _numbered("copy"),
    "SWAP": _numbered("swap"),
    # variables
    **dict.fromkeys(
        ["LOAD_FAST", "LOAD_FAST_CHECK", "LOAD_FAST_BORROW", "LOAD_CLOSURE"], _numbered("load_fast")
    ),
    "STORE_FAST": _numbered("store_fast"),
    "DELETE_FAST": _numbered("delete_fast"),
    "LOAD_FAST_AND_CLEAR": _numbered("save_fast"),
    "LOAD_FAST_LOAD_FAST": _pair("load_fast", "load_fast"),
    "LOAD_FAST_BORROW_LOAD_FAST_BORROW": _pair("load_fast", "load_fast"),
    "STORE_FAST_LOAD_FAST": _pair("store_fast", "load_fast"),
    "STORE_FAST_STORE_FAST": _pair("store_fast", "store_fast"),
    "MAKE_CELL": _numbered("make_cell"),
    "LOAD_DEREF": _numbered("load_cell"),
    "STORE_DEREF": _numbered("store_cell"),
    "DELETE_DEREF": _numbered("delete_cell"),
    "LOAD_GLOBAL": lambda code, arg: _as_callee(code, Op("load_global", code.names[arg >> 1]), arg & 1),
    "STORE_GLOBAL": _named("store_global"),
    "DELETE_GLOBAL": _named("delete_global"),
    "LOAD_NAME": _named("load_name"),
    "STORE_NAME": _named("store_name"),
    "DELETE_NAME": _named("delete_name"),
    "LOAD_LOCALS": _fixed(Op("load_namespace")),
    "LOAD_CLASSDEREF": lambda code, arg: [Op("load_namespace"), Op("load_namespace_or_cell", arg)],
    "LOAD_FROM_DICT_OR_DEREF": _numbered("load_namespace_or_cell"),
    "LOAD_FROM_DICT_OR_GLOBALS": _named("load_namespace_or_global"),
    "LOAD_BUILD_CLASS": _fixed(Op("load_builtin", "__build_class__")),
    "SETUP_ANNOTATIONS": _fixed(Op("setup_annotations")),
    # objects
    "LOAD_ATTR": _load_attr,
    "LOAD_METHOD": lambda code, arg: _as_callee(code, Op("load_attr", code.names[arg]), True),
    "LOAD_SPECIAL": lambda code, arg: [Op("load_special", code.dialect.opcodes.special_methods[arg]), _NULL],
    "LOAD_SUPER_ATTR": lambda code, arg: _as_callee(
        code, Op("load_super_attr", (code.names[arg >> 2], bool(arg & 2))), arg & 1
    ),
    "STORE_ATTR": _named("store_attr"),
    "DELETE_ATTR": _named("delete_attr"),
    "UNARY_NEGATIVE": _fixed(Op("unary", "-")),
    "UNARY_POSITIVE": _fixed(Op("unary", "+")),
    "UNARY_INVERT": _fixed(Op("unary", "~")),
    "UNARY_NOT": _fixed(Op("unary", "not")),
    "TO_BOOL": _fixed(Op("convert", bool)),
    "BINARY_OP": lambda code, arg: [Op("binary", code.dialect.opcodes.binary_operators[arg])],
    "COMPARE_OP": _compare,
    "IS_OP": _negatable("is"),
    "CONTAINS_OP": _negatable("in"),
    "BINARY_SUBSCR": _fixed(Op("binary", "[]")),
    "BINARY_SLICE": _fixed(Op("build", (slice, 2)), Op("binary", "[]")),
    "STORE_SUBSCR": _fixed(Op("store_item")),
    "STORE_SLICE": _fixed(Op("build", (slice, 2)), Op("store_item")),
    "DELETE_SUBSCR": _fixed(Op("delete_item")),
    "GET_LEN": _fixed(Op("copy", 1), Op("convert", len)),
    "LIST_TO_TUPLE": _fixed(Op("convert", tuple)),
    "CALL_INTRINSIC_1": _intrinsic,
    "CONVERT_VALUE": lambda code, arg: [Op("convert", _CONVERSIONS[arg])],
    "FORMAT_VALUE": _format_value,
    "FORMAT_SIMPLE": _fixed(Op("format", False)),
    "FORMAT_WITH_SPEC": _fixed(Op("format", True)),
    "BUILD_TUPLE": _build(tuple),
    "BUILD_LIST": _build(list),
    "BUILD_SET": _build(set),
    "BUILD_MAP": _build(dict, 2),
    "BUILD_SLICE": _build(slice),
    "BUILD_STRING": _build(str),
    "BUILD_CONST_KEY_MAP": _numbered("build_keyed_dict"),
    "LIST_APPEND": _extend("append"),
    "LIST_EXTEND": _extend("extend"),
    "SET_ADD": _extend("add"),
    "SET_UPDATE": _extend("update"),
    "MAP_ADD": _extend("__setitem__"),
    "DICT_UPDATE": _numbered("merge_dict"),
    "DICT_MERGE": _numbered("merge_keywords"),
    "UNPACK_SEQUENCE": lambda code, arg: [Op("unpack", (arg, None))],
    "UNPACK_EX": lambda code, arg: [Op("unpack", (arg & 255, arg >> 8))],
    # calls
    "CALL": lambda code, arg: [Op("call", CallShape(arg, ()))],
    "CALL_KW": lambda code, arg: [Op("call", CallShape(arg, None))],
    "CALL_FUNCTION_EX": lambda code, arg: [
        Op("call_unpacked", 4 if code.dialect.version >= (3, 14) else 3 + (arg & 1))
    ],
    "MAKE_FUNCTION": _make_function,
    "SET_FUNCTION_ATTRIBUTE": lambda code, arg: [Op("set_function_attribute", _FUNCTION_ATTRIBUTES[arg])],
    "IMPORT_NAME": _import_name,
    "IMPORT_FROM": _named("import_from"),
    "RETURN_VALUE": _fixed(Op("return")),
    "RETURN_CONST": lambda code, arg: [Op("const", code.constants[arg]), Op("return")],
    # control
    **dict.fromkeys(["JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT"], _fixed(Op("jump"))),
    **{
        f"POP_JUMP{direction}_IF_{condition}": _fixed(*ops)
        for condition, ops in _CONDITIONS.items()
        for direction in ("", "_FORWARD", "_BACKWARD")
    },
    "JUMP_IF_TRUE_OR_POP": _fixed(Op("jump_or_pop", True)),
    "JUMP_IF_FALSE_OR_POP": _fixed(Op("jump_or_pop", False)),
    "GET_ITER": _get_iter,
    "FOR_ITER": lambda code, arg: [Op("for_iter", (code.dialect.iterator_width, _exhausted(code)))],
    "END_FOR": lambda code, arg: [_POP] * (2 if code.dialect.version == (3, 12) else 1),
    "POP_ITER": lambda code, arg: [_POP] * code.dialect.iterator_width,
    # generators
    "RETURN_GENERATOR": _fixed(Op("return_generator")),
    "YIELD_VALUE": _fixed(Op("yield")),
    "GET_YIELD_FROM_ITER": _fixed(Op("get_delegate")),
    "SEND": lambda code, arg: [Op("send", (code.dialect.iterator_width, min(_exhausted(code), 0)))],
    "END_SEND": lambda code, arg: [_SWAP, _POP] * code.dialect.iterator_width,
    "CLEANUP_THROW": _fixed(Op("cleanup_throw")),
    # exceptions
    "RAISE_VARARGS": _numbered("raise"),
    "RERAISE": _fixed(Op("reraise")),
    "PUSH_EXC_INFO": _fixed(Op("enter_handler")),
    "POP_EXCEPT": _fixed(Op("leave_handler")),
    "CHECK_EXC_MATCH": _fixed(Op("match_exception")),
    "BEFORE_WITH": _fixed(Op("enter_with", False)),
    "BEFORE_ASYNC_WITH": _fixed(Op("enter_with", True)),
    "WITH_EXCEPT_START": lambda code, arg: [Op("exit_with", code.dialect.exit_width)],
    # match statements
    "MATCH_SEQUENCE": _fixed(Op("match_kind", "sequence")),
    "MATCH_MAPPING": _fixed(Op("match_kind", "mapping")),
    "MATCH_KEYS": _fixed(Op("match_keys")),
    "MATCH_CLASS": _numbered("match_class"),
}
