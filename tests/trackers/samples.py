"""Classes and values that the tracker tests share."""

import collections
import dataclasses
import enum
import functools
import itertools
import math
import operator
import types

Point = collections.namedtuple("Point", "x y")


class Plain:
    shared = 7

    def __init__(self, **attributes):
        vars(self).update(attributes)

    def __repr__(self):
        return "Plain"

    def method(self): ...

    @staticmethod
    def static(): ...

    @classmethod
    def factory(cls): ...


class Bare:
    size = staticmethod(len)
    name = property(operator.attrgetter("x"))
    kind = property(type)


class Child(Plain):
    shared = 8


class Slotted:
    __slots__ = ("x", "y")

    def __init__(self, x):
        self.x = x


@dataclasses.dataclass
class Config:
    x: object
    y: object = 2


class Colour(enum.Enum):
    RED = 1


class Level(enum.IntEnum):
    LOW = 1


class Items(list): ...


class Table(dict): ...


class Bag(set): ...


class Number(int): ...


class Text(str): ...


NAMES = {
    **{name: value for name, value in globals().items() if isinstance(value, type)},
    **{module.__name__: module for module in (collections, functools, itertools, math, operator, types)},
    **{name: getattr(collections, name) for name in ("deque", "OrderedDict", "defaultdict")},
}
BUILTIN_VALUES = (
    "None; True; 0; 3; -2.5; float('nan'); 2j; 'a%s'; b'ab'; bytearray(b'a'); (); (1, [2]); [3, 1]; "
    "{0: 1, 'k': []}; {3, 1}; frozenset({3}); range(4); slice(1, None); deque([1, 2], 3); "
    "OrderedDict(k=1); defaultdict(list)"
).split("; ")
USER_VALUES = (
    "Point(3, 1); Items([1]); Table(k=1); Bag({3}); Number(2); Text('a'); Bare(); Level.LOW; int; len"
).split("; ")
