"""An opaque owner of one native pointer. It needs no frame layout."""

from __future__ import annotations

import ctypes
from types import BuiltinFunctionType, FunctionType, MethodType

import _cffi_backend

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, NoReturn, Self

    # What the owner needs to free the pointer: the destructor, its argument, and whatever keeps the memory
    # alive. It is kept in a list because `list.pop` is atomic, so only one of `close`, `detach` and the
    # collector gets it.
    _Ownership = tuple[Callable[[Any], object] | None, object, object]

_ffi: Any = _cffi_backend.FFI()  # parses type names in C, where `cffi.FFI` would load pycparser
_cast, _gc, _typeof = _ffi.cast, _ffi.gc, _ffi.typeof
_CData, _VOID_P, _UINTPTR = _ffi.CData, _typeof("void *"), _typeof("uintptr_t")
_CFFI_LIBRARY = vars(_cffi_backend)["Lib"]
_CTYPES_FUNCTION = vars(ctypes)["_CFuncPtr"]
_CTYPES_POINTERS = (ctypes.c_void_p, ctypes.c_char_p, ctypes.c_wchar_p, ctypes._Pointer, _CTYPES_FUNCTION)
_ADDRESS_LIMIT = 256 ** ctypes.sizeof(ctypes.c_void_p)


class PtrWrapper:
    """Owns a pointer, and calls its destructor exactly once: on `close()`, or on collection.

    `data` is an int address, or a cffi or ctypes pointer. A cffi or ctypes `destructor` gets the
    pointer in the form that it needs, and a Python callable gets it in the form that `data` had.
    """

    __slots__ = ("__weakref__", "_data", "_ownership")

    def __init__(self, data: object = None, destructor: Callable[[Any], object] | None = None) -> None:
        argument = data
        if isinstance(data, _CData) and _typeof(data).kind == "pointer":
            pointer = _cast(_VOID_P, data)
        else:
            address, argument = _unpack(data)
            pointer = _cast(_VOID_P, address)
        if type(destructor) is not FunctionType and destructor is not None:
            argument = _argument_for(destructor, pointer, argument)
        ownership: list[_Ownership] = [(destructor if pointer else None, argument, data)]
        self._ownership = ownership
        self._data = _gc(pointer, MethodType(_destroy, ownership))

    @property
    def closed(self) -> bool:
        return not self._ownership

    @property
    def data(self) -> Any:
        """A cffi `void *`. While it lives, only `close()` runs the destructor, and collection doesn't."""
        self._require_open()
        return self._data

    @property
    def address(self) -> int:
        return int(_cast(_UINTPTR, self.data))

    @property
    def _as_parameter_(self) -> object:
        """What ctypes passes in place of the wrapper. A typed pointer keeps its type, for `argtypes`."""
        address = self.address
        for _, _, data in self._ownership[:]:
            if isinstance(data, _CTYPES_POINTERS):
                return _as_ctype(type(data), address)
        return ctypes.c_void_p(address)

    def close(self) -> None:
        """Runs the destructor now, unless it has run or the pointer was detached."""
        _destroy(self._ownership)

    def detach(self) -> int:
        """Closes the wrapper without running the destructor, and returns the address."""
        try:
            self._ownership.pop()
        except IndexError:
            raise ValueError("PtrWrapper is closed") from None
        return int(_cast(_UINTPTR, self._data))

    @staticmethod
    def check(obj: object) -> bool:
        """Whether `obj` is exactly a `PtrWrapper`."""
        return type(obj) is PtrWrapper

    @classmethod
    def from_capsule(cls, capsule: object, name: str | bytes | None) -> Self:
        """Borrows a `PyCapsule`'s pointer, and keeps the capsule alive until the wrapper closes."""
        if name is not None and not isinstance(name, str | bytes):
            raise TypeError(f"name must be str, bytes or None, not {type(name).__name__}")
        get_name = _capsule_function("PyCapsule_GetName", ctypes.c_char_p)
        try:
            actual = get_name(capsule)
        except ValueError:
            raise TypeError(f"capsule must be a PyCapsule, not {type(capsule).__name__}") from None
        if actual != (name.encode() if isinstance(name, str) else name):
            shown = None if actual is None else actual.decode(errors="replace")
            raise ValueError(f"the capsule is named {shown!r}, not {name!r}")
        get_pointer = _capsule_function("PyCapsule_GetPointer", ctypes.c_void_p, ctypes.c_char_p)
        return cls(get_pointer(capsule, actual), lambda _: capsule)

    def _require_open(self) -> None:
        if not self._ownership:
            raise ValueError("PtrWrapper is closed")

    def __enter__(self) -> Self:
        self._require_open()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def __reduce_ex__(self, protocol: object) -> NoReturn:
        raise TypeError("cannot copy or pickle a PtrWrapper: a pointer has one owner")

    def __repr__(self) -> str:
        state = "closed" if self.closed else hex(int(_cast(_UINTPTR, self._data)))
        return f"<{type(self).__name__} {state}>"


def _destroy(ownership: list[_Ownership], _pointer: object = None) -> None:
    # Uses no global of this module, as it may run while the interpreter shuts down.
    try:
        destructor, argument, _memory = ownership.pop()
    except IndexError:
        return
    if destructor is not None:
        destructor(argument)


def _unpack(data: Any) -> tuple[int, object]:
    """The address in `data`, and what to hand a Python destructor."""
    if isinstance(data, int) and not isinstance(data, bool):
        if not 0 <= data < _ADDRESS_LIMIT:
            raise ValueError(f"address {data:#x} does not fit in a pointer")
        return data, data
    if data is None:
        return 0, None
    if isinstance(data, _CTYPES_POINTERS):
        address = ctypes.c_void_p.from_buffer_copy(data).value or 0
        return address, _as_ctype(type(data), address)  # a copy, as the caller may reuse its pointer object
    if isinstance(data, _CData) and _typeof(data).kind in ("array", "function"):
        return int(_cast(_UINTPTR, data)), data
    if isinstance(data, ctypes.Array):
        return ctypes.addressof(data), data
    kind = f"cffi {_typeof(data).cname}" if isinstance(data, _CData) else type(data).__name__
    raise TypeError(f"data must be an int address, or a cffi or ctypes pointer, not {kind}")


def _argument_for(destructor: Any, pointer: object, as_given: object) -> object:
    if isinstance(destructor, _CData):
        if _typeof(destructor).kind != "function" or not destructor:
            raise TypeError(f"destructor must be a function, not {destructor!r}")
        return pointer
    if isinstance(destructor, _CTYPES_FUNCTION):
        if not destructor:
            raise TypeError("destructor must be a function, not a NULL function pointer")
        # Never a bare int, which ctypes cuts to 32 bits when the function declares no argtypes.
        declared = (destructor.argtypes or [None])[0]
        fits = isinstance(declared, type) and issubclass(declared, (*_CTYPES_POINTERS, ctypes.c_size_t))
        return _as_ctype(declared if fits else ctypes.c_void_p, int(_cast(_UINTPTR, pointer)))
    if type(destructor) is BuiltinFunctionType and isinstance(destructor.__self__, _CFFI_LIBRARY):
        return pointer  # a function of a compiled cffi module
    if not callable(destructor):
        raise TypeError(f"destructor must be callable or None, not {type(destructor).__name__}")
    return as_given


def _as_ctype(kind: Any, address: int) -> object:
    return kind.from_buffer_copy(ctypes.c_void_p(address))


def _capsule_function(name: str, result: Any, *more: Any) -> Callable[..., Any]:
    """A private prototype, so that the `argtypes` which others set on `pythonapi` stay theirs."""
    function = ctypes.PYFUNCTYPE(result, ctypes.py_object, *more)((name, ctypes.pythonapi))
    return lambda capsule, *args: function(ctypes.py_object(capsule), *args)
