"""DWARF's encodings of numbers, and the little stack machine that its expressions run on."""

from __future__ import annotations

import operator
from collections.abc import Callable

from frametools.frames.values import Unreadable

Read = Callable[[int, int], bytes]
Registers = dict[int, int]  # Those whose values are known, by DWARF's numbers.
RBP, RSP, RIP = 6, 7, 16
WORD_MASK = 2**64 - 1

_LONGEST_NUMBER = 10
_POINTER_SIZES = {0: 8, 2: 2, 3: 4, 4: 8, 10: 2, 11: 4, 12: 8}  # From 8 on, they have a sign.
_RELATIVE = 0x10
_DEREF, _CONSTANTS, _DROP, _PLUS_CONSTANT = 0x06, range(0x08, 0x10), 0x13, 0x23
_LITERALS, _FROM_REGISTER = range(0x30, 0x50), range(0x70, 0x90)
# With these, that is all that signal frames, realigned stacks, the linker's stubs and OpenSSL's assembly use.
_OPERATORS: dict[int, Callable[[int, int], int]] = {
    0x1A: operator.and_,
    0x1C: operator.sub,
    0x1E: operator.mul,
    0x22: operator.add,
    0x24: lambda number, bits: number << min(bits, 64),
    0x2A: operator.ge,
}


class ByteCursor:
    """Reads through bytes that were at `address`. It is true until it is at their end."""

    def __init__(self, data: bytes, address: int = 0) -> None:
        self._data, self._address, self._at = data, address, 0

    def __bool__(self) -> bool:
        return self._at < len(self._data)

    def take(self, size: int) -> bytes:
        start, self._at = self._at, self._at + size
        if self._at > len(self._data):
            raise Unreadable("the record ends too soon")
        return self._data[start : self._at]

    def rest(self) -> bytes:
        return self.take(len(self._data) - self._at)

    def string(self) -> bytes:
        return b"".join(iter(lambda: self.take(1), b"\0"))

    def block(self) -> bytes:
        return self.take(self.varying())

    def fixed(self, size: int, signed: bool = False) -> int:
        return int.from_bytes(self.take(size), "little", signed=signed)

    def varying(self, signed: bool = False) -> int:
        """This is LEB128: seven bits to a byte, and the eighth says that more follow."""
        number = 0
        for shift in range(0, 7 * _LONGEST_NUMBER, 7):
            (byte,) = self.take(1)
            number |= (byte & 0x7F) << shift
            if byte < 0x80:
                return number - (0x80 << shift) if signed and byte & 0x40 else number
        raise Unreadable("the number has no end")

    def pointer(self, encoding: int) -> int:
        form, base = encoding & 0x0F, encoding & 0x70
        if form not in _POINTER_SIZES or base not in (0, _RELATIVE):
            raise Unreadable("the pointer has an unknown encoding")
        return (self._address + self._at if base else 0) + self.fixed(_POINTER_SIZES[form], signed=form > 8)


def word(read: Read, address: int) -> int:
    return int.from_bytes(read(address, 8), "little")


def evaluate(expression: bytes, registers: Registers, read: Read, *given: int) -> int:
    code, stack = ByteCursor(expression), list(given)
    try:
        while code:
            if (operation := code.fixed(1)) in _FROM_REGISTER:
                stack.append(registers[operation - _FROM_REGISTER.start] + code.varying(signed=True))
            elif operation in _LITERALS:
                stack.append(operation - _LITERALS.start)
            elif operation in _CONSTANTS:
                size, is_signed = divmod(operation - _CONSTANTS.start, 2)
                stack.append(code.fixed(2**size, bool(is_signed)))
            elif operation == _DEREF:
                stack.append(word(read, stack.pop()))
            elif operation == _PLUS_CONSTANT:
                stack[-1] += code.varying()
            elif operation == _DROP:
                stack.pop()
            else:
                stack.append(_OPERATORS[operation](stack.pop(-2), stack.pop()))
            stack[-1:] = [each & WORD_MASK for each in stack[-1:]]
        return stack[-1]
    except LookupError:
        raise Unreadable("the expression needs a register or an operation that is not known") from None
