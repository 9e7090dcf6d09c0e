"""What generated machine code needs of the process: C functions, NumPy's structs, and a way to be called."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from typing import Any

from frametools.native.layouts import WORD, load_ffi
from frametools.native.layouts.memory import word_at, words

_ffi = load_ffi()
ARRAY_DATA, ARRAY_AXES, ARRAY_SHAPE, ARRAY_STRIDES, ARRAY_DTYPE, ARRAY_FLAGS = (
    _ffi.offsetof("numpy_array", name) for name in ("data", "nd", "dimensions", "strides", "descr", "flags")
)
_INTEGER = ctypes.c_int64
ONE_ARGUMENT, ARGUMENT_ARRAY = 0x8, 0x80  # `METH_O` and `METH_FASTCALL`
_NAME = ctypes.create_string_buffer(b"machine_code")
_NAME_ADDRESS = ctypes.addressof(_NAME)
_definitions: dict[tuple[int, int], Any] = {}  # Each `PyMethodDef` has to outlive its functions.


@functools.cache
def c_function(name: str) -> int:
    """The address of a function of the interpreter, or of the C library that it is linked to.

    Raises AttributeError if there is none.
    """
    address = ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value
    assert address is not None
    return address


def has_c_function(name: str) -> bool:
    return hasattr(ctypes.pythonapi, name)


def untracked_object() -> object:
    """A new object that can be weakly referred to, and that the collector never counts as part of a cycle."""
    return _ffi.new("char *")


def holding_gil(address: int, count: int) -> Callable[..., int]:
    """A function of `count` integers. If it leaves a Python exception set, the call raises that."""
    return ctypes.PYFUNCTYPE(_INTEGER, *[_INTEGER] * count)(address)


def builtin_function(address: int, flags: int, owner: object = None) -> Callable[..., Any]:
    """It calls machine code as CPython calls any function written in C, with `owner` as `self`."""
    if (address, flags) not in _definitions:
        _definitions.setdefault((address, flags), (_INTEGER * 4)(_NAME_ADDRESS, address, flags, 0))
    signature = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    made: Callable[..., Any] = signature(c_function("PyCFunction_NewEx"))(
        _definitions[address, flags], owner, None
    )
    return made


def type_slot(cls: type, number: int) -> int:
    """The address of one of a class's C functions, by its number in `typeslots.h`."""
    address: int = ctypes.PYFUNCTYPE(_INTEGER, ctypes.py_object, ctypes.c_int)(c_function("PyType_GetSlot"))(
        cls, number
    )
    return address


def array_data(array: Any) -> int:
    """The address of an `ndarray`'s first element. It is several times faster than `array.ctypes.data`."""
    address: int = words[(id(array) + ARRAY_DATA) // WORD]
    return address


def ufunc_loops(ufunc: Any, codes: dict[int, str]) -> dict[str, tuple[int, int]]:
    """The function and its last argument for each of `ufunc.types`. `codes` has NumPy's letter for each type.

    No pointer is followed unless the struct's numbers are what the ufunc says of itself.
    """
    fields = _ffi.cast("numpy_ufunc *", id(ufunc))
    if type(ufunc).__basicsize__ < _ffi.sizeof("numpy_ufunc"):
        return {}
    if any(getattr(fields, name) != getattr(ufunc, name) for name in ("nin", "nout", "nargs", "ntypes")):
        return {}
    if not fields.functions or not fields.types:
        return {}
    loops: dict[str, tuple[int, int]] = {}
    for index, signature in enumerate(ufunc.types):
        numbers = fields.types[index * ufunc.nargs : (index + 1) * ufunc.nargs]
        if "".join(codes.get(number, "") for number in numbers) == signature.replace("->", ""):
            loops.setdefault(signature, (fields.functions[index], fields.data[index] if fields.data else 0))
    return {signature: loop for signature, loop in loops.items() if loop[0]}


@functools.cache
def exported_function(library: str, name: str) -> int | None:
    """The address of a function of an extension module that has been imported, if it exports one."""
    function = getattr(ctypes.CDLL(library), name, None)
    return None if function is None else ctypes.cast(function, ctypes.c_void_p).value


def _capsule_pointer(capsule: object, name: bytes) -> int:
    get = ctypes.PYFUNCTYPE(_INTEGER, ctypes.py_object, ctypes.c_char_p)(c_function("PyCapsule_GetPointer"))
    address: int = get(capsule, name)
    return address


def bit_generator_of(generator: Any) -> int:
    """The address of the `bitgen_t` behind a NumPy `Generator`."""
    return _capsule_pointer(generator.bit_generator.capsule, b"BitGenerator")


def legacy_generator_of(random_state: Any) -> int | None:
    """The address of the `bitgen_t` inside a `RandomState`. It is found by the pointer to it that follows."""
    original = _capsule_pointer(random_state._bit_generator.capsule, b"BitGenerator")
    size, end = _ffi.sizeof("numpy_bit_generator"), id(random_state) + type(random_state).__basicsize__
    for at in range(id(random_state), end - size - 2 * WORD, WORD):
        if word_at(at + size) == at and word_at(at) == word_at(original):
            return at
    return None


def twister_of(generator: Any) -> int | None:
    """The address of a `random.Random`'s position, which its 624 words follow."""
    cls: Any = type(generator)
    return id(generator) + _ffi.offsetof("random_object", "index") if _knows_twister(cls) else None


@functools.cache
def _knows_twister(cls: type) -> bool:
    if cls.__basicsize__ < _ffi.sizeof("random_object"):
        return False
    sample = cls(1)
    sample.random()
    fields = _ffi.cast("random_object *", id(sample))
    return (*fields.state, fields.index) == tuple(sample.getstate()[1])
