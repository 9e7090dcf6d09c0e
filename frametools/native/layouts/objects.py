"""Where this interpreter's objects keep what machine code reads and writes. Offsets are in bytes.

`object_checks.py` tests each against real objects before any is trusted.
"""

from __future__ import annotations

import sys

from frametools.native.layouts import FREE_THREADED, NAME, WORD
from frametools.native.layouts.memory import objects as live_objects
from frametools.native.layouts.memory import octets, word_at, words
from frametools.native.layouts.structs import Structs

_VERSION = sys.version_info[:2]
_structs = Structs(NAME)
_at = _structs.offset

# Any object
TYPE, LENGTH = _at("PyObject", "ob_type"), _at("PyVarObject", "ob_size")
HAS_IMMORTALS = _VERSION >= (3, 12)  # The low half of such an object's count is negative.
if FREE_THREADED:
    OWNER, LOCAL_COUNT = _at("PyObject", "ob_tid"), _at("PyObject", "ob_ref_local")

# Numbers
REAL, IMAGINARY = _at("PyFloatObject", "ob_fval"), _at("PyComplexObject", "cval__imag")
DIGITS, DIGIT_BITS = _at("PyLongObject", "long_value__ob_digit"), 30
# The word at LENGTH is an integer's number of digits, with its sign. From 3.12 it has three bits of flags
# below that number, and the lowest two are one less the sign.
HAS_TAGGED_INTEGERS = _VERSION >= (3, 12)
COMPENSATES_SUMS, COMPENSATES_INTEGERS = _VERSION >= (3, 12), _VERSION >= (3, 14)  # in `sum` of floats

# Sequences
TUPLE_ITEMS = _at("PyTupleObject", "ob_item")
LIST_ITEMS, LIST_ROOM = _at("PyListObject", "ob_item"), _at("PyListObject", "allocated")
BYTES_DATA, BYTEARRAY_DATA = _at("PyBytesObject", "ob_sval"), _at("PyByteArrayObject", "ob_start")
ARRAY_ITEMS, ARRAY_DESCRIPTOR = _at("array", "items"), _at("array", "descriptor")
DEQUE_MOST = _at("deque", "most")
STR_HASH, STR_STATE = _at("PyASCIIObject", "hash"), _at("PyASCIIObject", "state")
ASCII_DATA = _structs.sizes["PyASCIIObject"]
IS_COMPACT_ASCII = 0b11 << (11 if FREE_THREADED else 5)  # two bits of the state

# Tables
DICT_KEYS, DICT_VALUES = _at("PyDictObject", "ma_keys"), _at("PyDictObject", "ma_values")
DICT_TAG = DICT_KEYS - WORD  # Up to 3.13 its high bits change with the dict.
DICT_HAS_VERSION = MAY_UNTRACK_DICTS = _VERSION < (3, 14)
DICT_WATCHERS = 0xFF if _VERSION >= (3, 12) else 0  # bits of the tag
KEYS_SIZE, KEYS_INDEX_SIZE, KEYS_KIND, KEYS_ENTRIES, KEYS_INDICES = (
    _at("PyDictKeysObject", f"dk_{name}")
    for name in ("log2_size", "log2_index_bytes", "kind", "nentries", "indices")
)
KEYS_VERSION = _at("PyDictKeysObject", "dk_version")
SET_USED, SET_MASK, SET_TABLE = (_at("PySetObject", name) for name in ("used", "mask", "table"))

# Classes and their instances
TYPE_FLAGS, TYPE_MRO = _at("PyTypeObject", "tp_flags"), _at("PyTypeObject", "tp_mro")
TYPE_HASH, TYPE_COMPARE, TYPE_VERSION = (
    _at("PyHeapTypeObject", f"ht_type__tp_{name}") for name in ("hash", "richcompare", "version_tag")
)
IS_A_CLASS = _structs.constants["Py_TPFLAGS_TYPE_SUBCLASS"]
IS_IMMUTABLE = _structs.constants["Py_TPFLAGS_IMMUTABLETYPE"]
# An instance keeps only the *values* of its attributes, until someone asks for its dict. Its class has the
# keys. In 3.11 a word before the instance points to the values, and in 3.12 the dict's word does if it is
# odd. From 3.13 they follow the instance, after a header that says whether they are still in use.
MANAGED_DICT = _structs.constants.get("MANAGED_DICT_OFFSET", -24)
VALUES_POINTER = -32 if _VERSION < (3, 12) else None
HAS_INLINE_VALUES = _VERSION >= (3, 13)
VALUES_ITEMS = _at("PyDictValues", "values") if HAS_INLINE_VALUES else 0
VALUES_USED = _at("PyDictValues", "size") if HAS_INLINE_VALUES else -2
if HAS_INLINE_VALUES:
    VALUES_ROOM, VALUES_VALID = _at("PyDictValues", "capacity"), _at("PyDictValues", "valid")

# Functions
CELL_CONTENTS = _at("PyCellObject", "ob_ref")
FUNCTION_CODE, FUNCTION_GLOBALS, FUNCTION_DEFAULTS, FUNCTION_KEYWORD_DEFAULTS, FUNCTION_CLOSURE = (
    _at("PyFunctionObject", f"func_{name}")
    for name in ("code", "globals", "defaults", "kwdefaults", "closure")
)
METHOD_FUNCTION, METHOD_SELF = _at("PyMethodObject", "im_func"), _at("PyMethodObject", "im_self")
BUILTIN_DEFINITION, BUILTIN_SELF = _at("PyCFunctionObject", "m_ml"), _at("PyCFunctionObject", "m_self")
DESCRIPTOR_DEFINITION = _at("PyMethodDescrObject", "d_method")
DEFINITION_FUNCTION = _at("PyMethodDef", "ml_meth")
CACHE_CALL, CACHE_IS_TYPED, CACHE_RESULTS, CACHE_HITS, CACHE_FUNCTION, CACHE_MISSES = (
    _at("cached_function", name) for name in ("call", "is_typed", "results", "hits", "function", "misses")
)
ITERATOR_PAIR = _at("dict_iterator", "pair")  # An iterator over a dict's items keeps the last that it gave.

DROPS_LAST_VARIABLE_FIRST = _VERSION >= (3, 14)  # when a function returns
UNWINDS_A_DROPPED_GENERATOR = _VERSION < (3, 13)  # Later versions only clear its frame, if it has no handler.

# Threads
if not hasattr(sys, "monitoring"):
    TRACES_OPCODES = _at("PyFrameObject", "f_trace_opcodes")
RECURSION_LEFT = _at("PyThreadState", "py_recursion_remaining")
HANDLED_EXCEPTION = _at("PyThreadState", "exc_info")  # It points to the word that holds that.
# The running frame is in the thread's state, or up to 3.12 in a struct that the state points to.
FRAME_PATH = (
    (_at("PyThreadState", "cframe"), _at("_PyCFrame", "current_frame"))
    if _structs.has("PyThreadState", "cframe")
    else (_at("PyThreadState", "current_frame"),)
)


def shared_keys(cls: type) -> int:
    """The address of the keys that the class's instances share, or zero if they have no values."""
    flag = _structs.constants["Py_TPFLAGS_INLINE_VALUES" if HAS_INLINE_VALUES else "Py_TPFLAGS_MANAGED_DICT"]
    if not cls.__flags__ & flag or not cls.__flags__ & _structs.constants["Py_TPFLAGS_HEAPTYPE"]:
        return 0
    return word_at(id(cls) + _at("PyHeapTypeObject", "ht_cached_keys"))


def inline_values(cls: type) -> int:
    """Where they begin in an instance."""
    return cls.__basicsize__ if _VERSION >= (3, 14) else object.__basicsize__


def has_managed_dict(cls: type) -> bool:
    return bool(cls.__flags__ & _structs.constants["Py_TPFLAGS_MANAGED_DICT"])


def slot_offset(member: object) -> int | None:
    """For the descriptor of one of `__slots__`, and None for a member of any other kind."""
    definition = word_at(id(member) + DESCRIPTOR_DEFINITION)
    kind = word_at(definition + _at("PyMemberDef", "type")) & 0xFFFFFFFF
    flags = word_at(definition + _at("PyMemberDef", "offset") + WORD) & 0xFFFFFFFF
    holds_an_object = kind == 16  # `Py_T_OBJECT_EX`
    return word_at(definition + _at("PyMemberDef", "offset")) if holds_an_object and not flags else None


def definition_of(function: object) -> int:
    """The address of the `PyMethodDef` of a builtin function or method, bound or not."""
    is_bound = isinstance(function, type(len))
    return word_at(id(function) + (BUILTIN_DEFINITION if is_bound else DESCRIPTOR_DEFINITION))


def key_index(keys: int, name: str) -> int:
    """Where a name is among shared keys, or -1. Those never move, and none is ever taken out."""
    first = keys + KEYS_INDICES + (1 << octets[keys + KEYS_INDEX_SIZE])
    held = [live_objects[first // WORD + 2 * index] for index in range(word_at(keys + KEYS_ENTRIES))]
    return held.index(name) if name in held else -1


def set_iterator_index(iterator: object, index: int) -> None:
    """For a new iterator over a sequence. `__setstate__` would cut the index down to the present length."""
    words[(id(iterator) + object.__basicsize__) // WORD] = index
