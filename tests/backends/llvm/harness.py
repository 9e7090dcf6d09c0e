"""Runs a function in NumPy and as machine code, and sees how much was left to NumPy after all."""

import contextlib
import ctypes
import dataclasses
import mmap
import warnings
from unittest import mock

import numpy as np

import frametools
from frametools.backends.llvm.runtime.call_outs import CallOut
from frametools.backends.llvm.runtime.resuming import ResumePoint
from frametools.dispatch.leaving import Gate
from tests import differential

CODES = "?bBhHiIlLfdFD"


def edges(code):
    """The values on which arithmetic goes wrong."""
    dtype = np.dtype(code)
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        wanted = {low, low + 1, -7, -1, 0, 1, 2, 3, 7, 31, 64, 100, 2**24 + 1, 2**53 + 1, high - 1, high}
        return np.array(sorted(each for each in wanted if low <= each <= high), dtype)
    limits = np.finfo(dtype)
    sizes = [
        0.0,
        limits.smallest_subnormal,
        limits.tiny,
        0.1,
        0.5,
        1,
        2.5,
        3,
        300.7,
        2.0**63,
        limits.max,
        np.inf,
    ]
    reals = np.array([*sizes, *(-size for size in sizes), np.nan], limits.dtype)
    if dtype.kind == "f":
        return reals
    numbers = np.empty(len(reals), dtype)
    numbers.real, numbers.imag = reals, np.roll(reals, 5)
    return np.concatenate([numbers, np.array([0, 1, 1j, complex(-0.0, 0.0), complex(1, -0.0)], dtype)])


def ordinary(code, shape, seed=0):
    """Positive values on which nothing goes wrong."""
    real, imaginary = np.random.default_rng(seed).uniform(1, 5, (2, *np.atleast_1d(shape)))
    return (real + 1j * imaginary if code in "FD" else real > 3 if code == "?" else real).astype(code)


def fenced(array, at_the_end):
    """A copy in C order, one end of which touches a page that can't be read or written."""
    pages = -(-array.nbytes // mmap.PAGESIZE) + 2
    memory = mmap.mmap(-1, pages * mmap.PAGESIZE)
    start = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    for page in 0, pages - 1:
        assert not _protect(start + page * mmap.PAGESIZE, mmap.PAGESIZE, 0)
    offset = len(memory) - mmap.PAGESIZE - array.nbytes if at_the_end else mmap.PAGESIZE
    copy = np.ndarray(array.shape, array.dtype, memory, offset)
    copy[...] = array
    return copy


_protect = ctypes.CDLL(None).mprotect
_protect.argtypes = ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int


def _bits(array, plain=differential._bits):
    """Which NaN an operation gives is up to the C compiler, so all count as one."""
    if array.dtype.char in "fdFD":
        parts = np.stack([array.real, array.imag])
        return np.where(np.isnan(parts), np.nan, parts).tobytes()
    return plain(array)


def observe(function, args, action="default"):
    """Under the default filter each warning has to be given, but not in NumPy's order."""
    with mock.patch.object(differential, "_bits", _bits):
        seen = differential.observe(function, args, action)
    return seen | {"warnings": set(seen["warnings"])} if action == "default" else seen


@dataclasses.dataclass
class Detours:
    call_outs: list  # the nodes that NumPy ran while machine code waited
    exits: int = 0  # how often machine code left the rest of a graph to Python


@contextlib.contextmanager
def detours():
    seen, call_out, resume = Detours([]), CallOut.__call__, ResumePoint.resume

    def counted_call_out(request, memory):
        seen.call_outs.append(request.statement.root)
        return call_out(request, memory)

    def counted_resume(point, *args):
        seen.exits += 1
        return resume(point, *args)

    with (
        mock.patch.object(CallOut, "__call__", counted_call_out),
        mock.patch.object(ResumePoint, "resume", counted_resume),
        mock.patch.object(Gate, "_may_pay", return_value=False),  # or the counts would depend on the time
    ):
        yield seen


class Compiled:
    def __init__(self, function):
        self.function, self.compiled = function, frametools.compile(function, backend="llvm")

    @property
    def runners(self):
        cache = self.compiled.cache_clear.__self__
        segments = [*cache.segments, *cache.pieces().segments]
        return [each.runner for each in segments if each.runner]

    @property
    def reasons(self):
        """Why statements are always called out."""
        return [
            each.reason for runner in self.runners if runner.coverage for each in runner.coverage.called_out
        ]

    @property
    def has_machine_code(self):
        return any(runner.coverage and runner.coverage.compiled for runner in self.runners)

    def agrees(self, make_arguments):
        plain = observe(self.function, make_arguments())
        with detours() as seen:
            ours = observe(self.compiled, make_arguments())
        assert ours == plain, first_difference(plain, ours)
        assert self.runners or self.compiled.cache_info().breaks, (
            "nothing was captured, and no break says why"
        )
        return seen


def first_difference(plain, ours, path=()):
    if (
        type(plain) is type(ours)
        and isinstance(plain, dict | tuple | list | bytes)
        and len(plain) == len(ours)
    ):
        key = next(
            key for key in (plain if type(plain) is dict else range(len(plain))) if plain[key] != ours[key]
        )
        return first_difference(plain[key], ours[key], (*path, key))
    if type(plain) is set:
        plain, ours = plain - ours, ours - plain
    return f"at {path}: plain {plain!r:.500}, compiled {ours!r:.500}"


def copies(*args):
    return lambda: [each.copy("K") if isinstance(each, np.ndarray) else each for each in args]


def check(function, *calls, is_native=True):
    """Each call is a tuple of arguments, or a function that makes one.

    `is_native` allows no help from NumPy.
    """
    compiled = Compiled(function)
    for call in calls:
        seen = compiled.agrees(call if callable(call) else copies(*call))
        if is_native:
            assert (compiled.reasons, seen) == ([], Detours([])), (compiled.reasons, seen)
    if is_native:
        assert compiled.runners and compiled.compiled.cache_info().breaks == 0, "it was not captured whole"
        assert all(runner.coverage.compiled or not runner.graph.nodes for runner in compiled.runners)
    return compiled


def from_source(parameters, *lines):
    namespace = {"np": np, "math": __import__("math")}
    exec(compile("\n    ".join([f"def function({parameters}):", *lines]), "<case>", "exec"), namespace)
    return namespace["function"]


def works(function, *args):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            function(*copies(*args)())
        except (TypeError, ValueError, OverflowError, IndexError, ZeroDivisionError):
            return False
    return True
