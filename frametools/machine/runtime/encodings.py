"""An encoding is what is known of a value when it is compiled. The rest of the value is a few words.

Those words are how a value crosses from Python to machine code and back, and from one pass of a loop to the
next. The array rules add an encoding of their own.
"""

from __future__ import annotations

import functools
import itertools
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from frametools.machine.ir.builder import Builder
from frametools.machine.ir.model import BOOL, F32, F64, I8, I16, I32, I64, Type, Value, constant
from frametools.machine.runtime.layout import EXCLUSIVE, POOL_SIZE
from frametools.machine.runtime.memory import CallMemory
from frametools.machine.values import (
    KINDS,
    REPRESENTATIONS,
    Boxed,
    Handle,
    Held,
    Mixed,
    Number,
    Reference,
    Scalar,
    Unsupported,
    members_of,
)
from frametools.native.system.foreign import bit_generator_of, legacy_generator_of, twister_of

_FORMATS = {BOOL: "?7x", I8: "b7x", I16: "h6x", I32: "i4x", I64: "q", F32: "f4x", F64: "d"}
Words = Sequence[Any]


class Encoding:
    """`flatten` and `build` convert to words and back in machine code. `pack` and `unpack` do in Python."""

    @property
    def types(self) -> tuple[Type, ...]:
        """Those of its words."""
        raise NotImplementedError

    @functools.cached_property
    def packer(self) -> struct.Struct:
        return struct.Struct("=" + "".join(_FORMATS[kind] for kind in self.types))

    def flatten(self, b: Builder, value: Any, /) -> list[Value | None]:
        """None stands for a word that the value doesn't use."""
        raise NotImplementedError

    def build(self, b: Builder, words: Sequence[Value]) -> Held:
        raise NotImplementedError

    def fits(self, value: Any) -> bool:
        raise NotImplementedError

    def pack(self, memory: CallMemory, value: Any, index: int) -> Words:
        """`index` is where the call's list of objects has the value."""
        raise NotImplementedError

    def unpack(self, memory: CallMemory, words: Words) -> Any:
        raise NotImplementedError

    def join(self, other: Encoding) -> Encoding:
        """The encoding of a value that may have either."""
        if self != other:
            raise Unsupported("a variable's type or layout changes")
        return self


class Slot(NamedTuple):
    """Where in a call's memory a value is kept."""

    encoding: Encoding
    at: int

    def read(self, memory: CallMemory) -> Any:
        return self.encoding.unpack(memory, self.encoding.packer.unpack_from(memory.words, 8 * self.at))

    def write(self, memory: CallMemory, value: Any, index: int) -> None:
        self.encoding.packer.pack_into(memory.words, 8 * self.at, *self.encoding.pack(memory, value, index))


@dataclass(frozen=True)
class NumberEncoding(Encoding):
    """With several kinds, the first word is the tag.

    Kinds that have the same machine types, such as `float` and `np.float64`, share their words.
    """

    kinds: tuple[type, ...]

    @classmethod
    def of(cls, number: Number) -> NumberEncoding:
        members = number.members if isinstance(number, Mixed) else (number,)
        return cls(tuple(member.kind for member in members))

    @functools.cached_property
    def _is_tagged(self) -> bool:
        return len(self.kinds) > 1

    @functools.cached_property
    def _groups(self) -> dict[tuple[Type, ...], int]:
        """The first word of each set of machine types."""
        groups, at = {}, 1 if self._is_tagged else 0
        for types in dict.fromkeys(REPRESENTATIONS[kind].types for kind in self.kinds):
            groups[types] = at
            at += len(types)
        return groups

    @functools.cached_property
    def _starts(self) -> dict[type, int]:
        return {kind: self._groups[REPRESENTATIONS[kind].types] for kind in self.kinds}

    @functools.cached_property
    def types(self) -> tuple[Type, ...]:
        parts = tuple(itertools.chain.from_iterable(self._groups))
        return (I64, *parts) if self._is_tagged else parts

    def flatten(self, b: Builder, number: Number) -> list[Value | None]:
        words: list[Value | None] = [None] * len(self.types)
        if self._is_tagged:
            words[0] = number.tag if isinstance(number, Mixed) else constant(number.tag)
        for member in members_of(number):
            start = self._starts[member.kind]
            words[start : start + len(member.parts)] = member.parts
        return words

    def build(self, b: Builder, words: Sequence[Value]) -> Number:
        members = tuple(
            Scalar(kind, tuple(words[start : start + len(REPRESENTATIONS[kind].types)]))
            for kind, start in self._starts.items()
        )
        return Mixed(words[0], members) if self._is_tagged else members[0]

    def fits(self, value: Any) -> bool:
        return type(value) in self._starts and (type(value) is not int or -(2**63) <= value < 2**63)

    def pack(self, memory: CallMemory, value: Any, index: int) -> Words:
        tag, family, types = REPRESENTATIONS[type(value)]
        words: list[Any] = [0] * len(self.types)
        start = self._starts[type(value)]
        if self._is_tagged:
            words[0] = tag
        if family == "c":
            words[start : start + 2] = value.real, value.imag
        elif family == "u":  # Words are signed.
            words[start] = constant(int(value), types[0]).value
        elif value is not None:
            words[start] = value
        return words

    def unpack(self, memory: CallMemory, words: Words) -> Any:
        kind = KINDS[words[0]] if self._is_tagged else self.kinds[0]
        start = self._starts.get(kind)  # A variable that hasn't been assigned is all zeros, its tag too.
        _, family, types = REPRESENTATIONS[kind]
        if start is None or not types:
            return None
        if family == "c":
            return kind(complex(*words[start : start + 2]))
        return kind(words[start] % (1 << types[0].bits) if family == "u" else words[start])

    def join(self, other: Encoding) -> Encoding:
        if isinstance(other, NumberEncoding):
            return NumberEncoding(tuple(sorted({*self.kinds, *other.kinds}, key=KINDS.index)))
        return super().join(other)


@dataclass(frozen=True)
class BoxedEncoding(Encoding):
    types: ClassVar[tuple[Type, ...]] = (I64, I64)

    def flatten(self, b: Builder, boxed: Reference) -> list[Value | None]:
        return [boxed.owner, boxed.bit]

    def build(self, b: Builder, words: Sequence[Value]) -> Boxed:
        return Boxed(*words)

    def fits(self, value: Any) -> bool:
        return True

    def pack(self, memory: CallMemory, value: Any, index: int) -> Words:
        return index, 1 << index if index < POOL_SIZE else 0

    def unpack(self, memory: CallMemory, words: Words) -> Any:
        return memory.objects[words[0]]


@dataclass(frozen=True)
class HandleEncoding(BoxedEncoding):
    """Unless a generator is private to the graph, machine code holds its lock whenever it isn't paused."""

    kind: str
    is_private: bool
    types = (I64,) * 3

    def flatten(self, b: Builder, handle: Any) -> list[Value | None]:
        return [handle.owner, handle.bit, handle.address]

    def build(self, b: Builder, words: Sequence[Value]) -> Handle:
        return Handle(words[0], words[1], self.kind, words[2])

    def fits(self, value: Any) -> bool:
        if self.kind not in GENERATOR_STATES:
            return type(value) is list  # Each item is checked as it is read.
        return type(value).__name__ == self.kind and GENERATOR_STATES[self.kind](value) is not None

    def pack(self, memory: CallMemory, value: Any, index: int) -> Words:
        if self.kind not in GENERATOR_STATES:
            return *super().pack(memory, value, index), id(value)
        if self.kind == "Random":  # The GIL is its lock, or else its critical section.
            memory.words[EXCLUSIVE] = id(value)
        elif not self.is_private:
            lock = value._bit_generator.lock
            memory.locks[id(lock)] = lock
        return *super().pack(memory, value, index), GENERATOR_STATES[self.kind](value)


# By the name of a generator's class, what finds the address of its state.
GENERATOR_STATES: dict[str, Callable[[Any], int | None]] = {
    "Generator": bit_generator_of,
    "RandomState": legacy_generator_of,
    "Random": twister_of,
}

BOXED = BoxedEncoding()
