"""One way to look at a value without running its code, whether it is in this process or in another.

`live.py` implements it for this process, and `frametools.outside` for the rest. Descriptions, loop progress
and findings are written against it alone. A method that can't give a sure answer raises `Unreadable`.
"""

from __future__ import annotations

import abc
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from frametools.native.layouts.structs import PRIVATE_STRUCTS, Unreadable

__all__ = ["Class", "Unreadable", "Value", "attempt"]

T = TypeVar("T")


def attempt(read: Callable[..., T], *arguments: object) -> T | None:
    """The result of the call, or None if something was unreadable."""
    try:
        return read(*arguments)
    except Unreadable:
        return None


class Class(abc.ABC):
    """A value's class. Tables know classes by key, so that no library has to be imported.

    A key is the top-level package and the name, such as "pandas.DataFrame", because libraries move classes
    between their modules. A builtin's key is its bare name, and so is that of Cython's functions, whose
    class is in a module that is named after Cython's release.
    """

    def __init__(self, name: str, module: str, is_fixed: bool, size: int, bases: Sequence[Class]) -> None:
        self.name, self.module, self.size = name, module, size
        self.is_fixed = is_fixed  # It is written in C, and can't be patched.
        is_builtin = is_fixed and (module == "builtins" or name == "cython_function_or_method")
        self.key = name if is_builtin else f"{module.partition('.')[0]}.{name}"
        self.mro: tuple[Class, ...] = (self, *bases)
        self.keys = frozenset(each.key for each in self.mro)
        # The nearest fixed class decides how an instance is stored, whatever its subclasses claim.
        self.base: str = next((each.key for each in self.mro if each.is_fixed), "object")
        self.fixed_keys = frozenset(each.key for each in self.mro if each.is_fixed)

    @abc.abstractmethod
    def member(self, name: str) -> Value | None:
        """What the class's own namespace holds under that name."""

    def inherited(self, name: str) -> Value | None:
        """What the class or its nearest base holds under that name. Fixed classes are not searched."""
        for each in self.mro:
            if not each.is_fixed and (found := each.member(name)):
                return found
        return None

    def is_extension(self) -> bool:
        """Whether the class is written in C. Cython's are, although they can be patched."""
        new = None if self.is_fixed else self.member("__new__")
        return self.is_fixed or (new is not None and new.is_a("builtin_function_or_method"))

    def choose(self, table: Mapping[str, T]) -> T | None:
        """The table's entry for the class, or for its nearest base that has one."""
        for each in self.mro:
            if each.key in table:
                return table[each.key]
        return None

    @functools.cached_property
    def private_owner(self) -> Class:
        """The class, or the base of it, whose private struct is declared."""
        for each in self.mro:
            if each.key in PRIVATE_STRUCTS and each.is_extension():
                return each
        raise Unreadable(f"no struct is declared for {self.key}")

    def full_name(self) -> str:
        """`module.name`, leaving out `builtins` and `__main__` as a traceback does."""
        return self.name if self.module in ("", "builtins", "__main__") else f"{self.module}.{self.name}"


class Value(abc.ABC):
    """One object. It is always true, so `if value:` only tells it from None, which means absent."""

    __slots__ = ("address", "cls")
    address: int  # What `id` gives in the object's own process.
    cls: Class

    @abc.abstractmethod
    def stored(self, name: str) -> Value | None:
        """The attribute, if a slot or the instance's dict holds it."""

    @abc.abstractmethod
    def computed(self, name: str) -> Value | None:
        """The attribute, if a getter of a fixed class gives it, as for an exception's `args`."""

    @abc.abstractmethod
    def fields(self, limit: int) -> list[tuple[str, Value]]:
        """The filled `__slots__`, and then at most `limit` entries of the instance's dict."""

    @abc.abstractmethod
    def plain(self, limit: int = 1000) -> Any:
        """A copy of None, a number, or the first `limit` items of a string, with no subclass.

        A bytearray gives bytes, and a NumPy number gives a Python one.
        """

    @abc.abstractmethod
    def length(self) -> int:
        """How many items a builtin container or an array has, or how many bits an int has."""

    @abc.abstractmethod
    def items(self, limit: int, start: int = 0) -> list[Value]:
        """Some items of a builtin container other than a dict. An array's come flattened."""

    @abc.abstractmethod
    def entries(self, limit: int) -> list[tuple[Value, Value]]:
        """The first keys and values of a dict."""

    @abc.abstractmethod
    def lookup(self, key: str) -> Value | None:
        """A dict's value for that key."""

    @abc.abstractmethod
    def text(self) -> str:
        """How a lock, a decimal, a date, a time or a dtype spells itself."""

    @abc.abstractmethod
    def internals(self) -> dict[str, Any]:
        """The fields of the private C struct that cdefs/objects/ declares for the class.

        Each is a number, a `Value`, or None for NULL.
        """

    @abc.abstractmethod
    def held(self) -> list[Value]:
        """The objects that a C struct of unknown layout points at."""

    @abc.abstractmethod
    def memory(self, address: int, size: int) -> bytes:
        """Some bytes of the object's process, for a struct that it leads to. Any address is safe."""

    @abc.abstractmethod
    def as_class(self) -> Class:
        """For a value that is itself a class."""

    @abc.abstractmethod
    def free_variable(self, name: str) -> Value | None:
        """What a function's closure holds under that name."""

    @abc.abstractmethod
    def referent(self) -> Value | None:
        """What a weak reference refers to, unless that has died."""

    def surviving_items(self, limit: int) -> list[Value]:
        """As `items`, for a container that is in use. It leaves out those that are freed as it is read."""
        return self.items(limit)

    def is_pinned(self) -> bool:
        """Whether its address is sure to go on meaning this object for as long as we keep it."""
        return True

    def is_a(self, *keys: str) -> bool:
        return not self.cls.keys.isdisjoint(keys)

    def get(self, *path: str) -> Value | None:
        """Follows a chain of attributes, if any. It gives None if one is absent or is Python's None."""
        value: Value | None = self
        for name in path:
            if value is not None:
                value = value.computed(name) or value.stored(name)
        return None if value is None or value.cls.base == "NoneType" else value

    def at(self, *path: str) -> Value:
        """Follows a chain of attributes that have to be there."""
        if (value := self.get(*path)) is None:
            raise Unreadable(f"a {self.cls.key} has no {'.'.join(path)}")
        return value

    def as_a(self, kind: type[T], *path: str) -> T:
        """A copy of this number or string, or of the one that the attributes lead to."""
        copy = self.at(*path).plain()
        if not isinstance(copy, kind):
            raise Unreadable(f"expected a {kind.__name__}")
        return copy

    def inner(self, name: str) -> Value:
        """The object that a field of the private struct points at."""
        if not isinstance(found := self.internals().get(name), Value):
            raise Unreadable(f"a {self.cls.key} has no {name}")
        return found

    def only_held(self, *keys: str) -> Value:
        """The one object of such a class that the C struct points at."""
        found = {each.address: each for each in self.held() if each.is_a(*keys)}
        if len(found) != 1:
            raise Unreadable(f"a {self.cls.key} holds {len(found)} of {keys}")
        return found.popitem()[1]
