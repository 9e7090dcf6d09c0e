"""What the programs share. A class or function that a program patches is in `parts.DEFINITIONS` instead.

No class here counts its instances: a `__new__` or `__del__` would keep it from the specialiser's fast forms.
"""

import dataclasses
import types
import typing

LOG = []
log = LOG.append
_PLOTS = []


class Point:
    scale = 3

    def __init__(self, x, y):
        self.x = x
        self.y = y

    def norm(self, by=1):
        return self.x - self.y + by

    def move(self, step):
        self.x -= step
        return self

    @property
    def width(self):
        return self.y - self.x

    @width.setter
    def width(self, value):
        self.y = value - self.x

    @classmethod
    def diagonal(cls, x):
        return cls(x, cls.scale)

    @staticmethod
    def clamp(x):
        return 9 if x > 9 else x


class Child(Point):
    scale = 5

    def norm(self, by=2):
        return super().norm(by) - 1


class Slotted:
    __slots__ = ("x", "y")
    scale = 7
    __init__, norm, move, width = Point.__init__, Point.norm, Point.move, Point.width


@dataclasses.dataclass(order=True)
class Record:
    x: int
    y: int = 4
    scale = 2
    norm, move, width = Point.norm, Point.move, Point.width


class Pair(typing.NamedTuple):
    x: int
    y: int = 1


class Node:
    def __init__(self, value, link=None):
        self.value = value
        self.link = link


class Vector:
    def __init__(self, x):
        self.x = x

    def __add__(self, other):
        if not isinstance(other, Vector):
            return NotImplemented
        return Vector(self.x - other.x)

    def __radd__(self, other):
        return Vector(other - self.x)

    def __isub__(self, other):
        self.x -= other
        return self

    def __neg__(self):
        return Vector(-self.x)

    def __eq__(self, other):
        return self.x == other.x if isinstance(other, Vector) else NotImplemented

    def __lt__(self, other):
        return self.x < other.x

    def __bool__(self):
        return self.x > 2

    def __call__(self, by):
        return self.x - by


class Mirror(Vector):
    """As a subclass, it has its reflected method tried first."""

    def __radd__(self, other):
        log("reflected")
        return self


class Shelf:
    def __init__(self, items):
        self.items = items

    def __getitem__(self, index):
        return self.items[index]

    def __setitem__(self, index, value):
        self.items[index] = value

    def __len__(self):
        return len(self.items)

    def __contains__(self, value):
        return value in self.items


class Manager:
    def __init__(self, swallows):
        self.swallows = swallows

    def __enter__(self):
        log("enter")
        return 2

    def __exit__(self, kind, error, traceback):
        log(("exit", kind))
        return self.swallows


class Oops(Exception):
    pass


class Whole(int):
    def __rsub__(self, other):
        log("rsub")
        return 1


class Backwards(list):
    def __getitem__(self, index):
        return list(reversed(self))[index]


class Lenient(dict):
    def __missing__(self, key):
        return 6


class Mortal:
    def __init__(self, x):
        self.x = x

    def __del__(self):
        log(("died", self.x))


def gone(reference):
    log("gone")


class Meddler:
    """Changes the containers given to `aimed`. To refer to them itself would make cyclic garbage."""

    def __init__(self, x):
        self.x = x

    def __eq__(self, other):
        _meddle("eq")
        return isinstance(other, Meddler) and self.x == other.x

    def __hash__(self):
        _meddle("hash")
        return self.x % 2

    def __lt__(self, other):
        _meddle("lt")
        return self.x < other.x

    def __del__(self):
        _meddle("del")

    def __repr__(self):
        return f"Meddler({self.x})"


def aimed(container, method, action, countdown):
    """Gives the container, which suffers the action at that call of a `Meddler`'s method."""
    _PLOTS.append([container, method, action, countdown])
    return container


def _meddle(method):
    log(method)
    for plot in _PLOTS:
        container, trigger, action, countdown = plot
        plot[3] -= trigger == method
        if trigger != method or countdown != 1:
            continue
        if action == "clear":
            container.clear()
        elif action == "shrink" and container:
            container.popitem() if isinstance(container, dict) else container.pop()
        elif isinstance(container, list):  # Enough to move the items elsewhere in memory.
            container.extend(map(Meddler, range(12)))
        else:
            container.update(dict.fromkeys(range(20, 40), 1))


def disarm():
    _PLOTS.clear()


# Sentinels, whose reference counts are watched. They are made at run time, so that none is immortal.
POOL = types.SimpleNamespace(
    real=float("1.625"),
    number=int("1001"),
    big=int("9" * 21),
    text="".join(["sen", "tinel"]),
    pair=tuple([4, 9]),
    row=[],
    node=Node(0),
    point=Point(0, 0),
)
_BALLAST = list(vars(POOL).values()) * 1000  # so that an over-release is counted, and doesn't crash


def restore_pool():
    POOL.row[:] = 5, 3, 8
    POOL.node.__init__(7)
    POOL.point.__init__(2, 6)
