"""What every generated program can use. It is executed afresh for each run, so programs may change it."""

import contextlib
import math  # noqa: F401
import sys  # noqa: F401
import warnings  # noqa: F401
from collections import defaultdict, deque, namedtuple  # noqa: F401
from functools import partial, reduce  # noqa: F401
from sys import getswitchinterval as pause  # true, harmless, and unknown to the tracer: a break

import numpy as np

LOG = []
WARNINGS, ERRORS, HANDLING = "always", "warn", False  # the setting in which `main` is called
Pair = namedtuple("Pair", "first second")


class Oops(Exception):
    def __init__(self, code=0):
        super().__init__(code)
        self.code = code


class Box:
    scale = 2

    def __init__(self, v=1):
        self.v, self.items = v, [v]

    @property
    def twice(self):
        return self.v * self.scale

    @twice.setter
    def twice(self, value):
        self.v = value // 2

    def bump(self, by=1):
        self.v += by
        return self.v

    @classmethod
    def of(cls, v):
        return cls(v)

    def __add__(self, other):
        return Box(self.v + other.v) if isinstance(other, Box) else NotImplemented

    def __radd__(self, other):
        return other + self.v

    def __eq__(self, other):
        return isinstance(other, Box) and self.v == other.v

    def __lt__(self, other):
        return self.v < other.v

    def __bool__(self):
        return self.v % 3 != 0

    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        return self.items[index]

    def __call__(self, n):
        return n + self.v

    def __repr__(self):
        return f"Box({self.v})"


class Crate(Box):
    def bump(self, by=2):
        LOG.append("bump")
        return super().bump(by) + 1

    def __iadd__(self, other):
        self.v -= other.v
        return self

    def __getattr__(self, name):
        if name != "extra":
            raise AttributeError(name)
        return 7


class Logged:
    """A context manager that notes what it sees."""

    def __init__(self, v, swallows=False, breaks=False):
        self.v, self.swallows, self.breaks = v, swallows, breaks

    def __enter__(self):
        LOG.append(("enter", self.v))
        return self.v

    def __exit__(self, kind, error, traceback):
        if self.breaks:
            pause()
        LOG.append(("exit", kind, traceback is None))
        return self.swallows


@contextlib.contextmanager
def scaled(box):
    box.v += 1
    try:
        yield box.v
    finally:
        box.v -= 1


def checked(n):
    if n % 4 == 3:
        raise Oops(n)
    return n


def broken(value):
    """A helper with a break in its middle."""
    held = [value]
    pause()
    return held.pop()


def blend(a, b, weight=0.5):
    return a * weight + b / weight


def clamp(value, limit):
    if value > limit:
        return limit
    return value if value > 0 else -value


def step(array, by):
    array[0] += by
    return array[1:].sum(), array


def doubled(function):
    return lambda *args, **kwargs: 2 * function(*args, **kwargs)


def ramp(size, dtype="f8", start=1):
    return (np.arange(start, start + size) * 7 % 11 * 0.75 + start).astype(dtype)


def frozen(array):
    array = array.copy()
    array.flags.writeable = False
    return array


G, GX, GS, GL, GD, GO, GA, GF = 3, 0.5, "g", [4, 5], {"k": 1}, Box(5), ramp(12, start=2), Box(1)
