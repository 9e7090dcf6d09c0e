"""Functions in the loop IR that all compiled code shares.

Each is compiled once, when some code first needs it.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence

from frametools.forking import without_forks
from frametools.machine.ir.builder import Builder, Operand
from frametools.machine.ir.model import I32, I64, TRUE, IRFunction, Type, Value, walk
from frametools.machine.ir.verifying import verify
from frametools.machine.llvm.assembly import RARE, SAVING, to_assembly
from frametools.machine.llvm.jit import MachineCode
from frametools.machine.runtime.helpers import note_address
from frametools.native.layouts import FREE_THREADED
from frametools.native.system.foreign import c_function

Body = Callable[..., Operand | None]  # It takes the builder and the parameters, and gives the result.
Need = Callable[[Value], None]  # It gives up unless the condition holds.

_bodies: dict[str, tuple[Body, int]] = {}
_addresses: dict[str, int] = {}
_kept: list[MachineCode] = []


class Subroutine:
    """Calling this writes a call of it. Its parameters and its result are words."""

    def __init__(self, body: Body, name: str = "", parameters: int = 0) -> None:
        self.name = name or body.__name__.lstrip("_")
        _bodies.setdefault(self.name, (body, parameters or body.__code__.co_argcount - 1))

    def __call__(self, b: Builder, *args: Operand) -> Value:
        return b.invoke(self.name, *args)

    @property
    def address(self) -> int:
        without_forks(_compile_routines, [self.name])
        return _addresses[self.name]


def saving_registers(body: Body) -> Subroutine:
    """It saves the registers that it uses, so that a loop needn't.

    That suits one that is short, or rarely called.
    """
    return Subroutine(body, SAVING + body.__name__.lstrip("_"))


def rarely_run(body: Body) -> Subroutine:
    return Subroutine(body, RARE + body.__name__.lstrip("_"))


def locking(body: Body, name: str = "", parameters: int = 0) -> Subroutine:
    """A routine that has its first argument to itself. Without a GIL, that takes a critical section."""
    inner = Subroutine(body, name, parameters)
    if not FREE_THREADED:
        return inner

    def in_section(b: Builder, target: Value, *args: Value) -> Value:
        with critical_section(b, target):
            return inner(b, target, *args)

    return Subroutine(in_section, f"locked_{inner.name}", _bodies[inner.name][1])


@contextlib.contextmanager
def critical_section(b: Builder, target: Value) -> Iterator[None]:
    section = reserve(b, 2)
    b.perform(c_function("PyCriticalSection_Begin"), section, target)
    yield
    b.perform(c_function("PyCriticalSection_End"), section)


def reserve(b: Builder, words: Operand) -> Value:
    return b.produce("reserve", I64, b.add(words, 0))


def api(b: Builder, name: str, *args: Operand, gives: Type = I64) -> Value:
    """Calls a function of the interpreter's. A C `int` is widened."""
    result = b.call(c_function(name), *args, gives=gives)
    return b.op("sext", result, to=I64) if gives is I32 else result


def gives_up(b: Builder) -> Need:
    """For use in a routine, which then returns zero."""
    return lambda condition: b.return_if(b.not_(condition), 0)


def compile_functions(functions: Sequence[IRFunction], level: int) -> MachineCode:
    """With any routines that they invoke."""
    own = [function.name for function in functions]
    without_forks(_compile_routines, _invoked(functions) - {*own})
    return MachineCode(to_assembly(functions, note_address, _addresses), own, level=level)


def _invoked(functions: Iterable[IRFunction]) -> set[str]:
    return {each.detail for function in functions for each in walk(function.body) if each.name == "invoke"}


def _compile_routines(names: Iterable[str]) -> None:
    """One module has all those that are missing, as starting one takes longer than a routine does."""
    functions: dict[str, IRFunction] = {}
    while names := sorted({*names} - _addresses.keys() - functions.keys()):
        functions |= {name: _written(name) for name in names}
        names = _invoked(functions[name] for name in names)
    if functions:
        code = MachineCode(
            to_assembly([*functions.values()], note_address, _addresses), [*functions], level=1
        )
        _kept.append(code)
        _addresses.update(code.addresses)


@functools.cache
def _written(name: str) -> IRFunction:
    b, (body, count) = Builder(), _bodies[name]
    parameters = [b.register(I64) for _ in range(count)]
    if (result := body(b, *parameters)) is not None:
        b.return_if(TRUE, result)
    function = IRFunction(name, parameters, b.block)
    verify(function)
    return function
