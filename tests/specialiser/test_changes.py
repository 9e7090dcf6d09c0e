"""A class, a global or a helper that changes is noticed, between calls and in the middle of a loop."""

import pytest

from frametools.native.layouts import objects
from frametools.native.layouts.memory import ints, word_at
from tests.processes import HAS_GIL
from tests.specialiser.checking import fast_functions, specialised

SOURCE = """
import sys

SCALE = 2

class Base:
    bonus = 1
    def method(self):
        return self.x

class Thing(Base):
    def __init__(self, x):
        self.x = x

class Other(Base):
    bonus = 50

def helper(x, plus=1):
    return x + plus

def change_at(i, changes):
    sys._getframe  # A function that looks at frames is never inlined.
    exec(changes.get(i, ""), globals())

KEPT = Thing(3)

def loop(changes):
    out = []
    for i in range(4):
        out.append(helper(i) * SCALE + Thing(i).method() + KEPT.method() + KEPT.bonus + abs(-i))
        change_at(i, changes)
    return out
"""
CHANGES = [
    "SCALE = 2.5",
    "del SCALE",
    "abs = lambda x: 9",
    "helper = lambda x: -x",
    "helper.__code__ = (lambda x, plus: x - plus).__code__",
    "helper.__defaults__ = (7,)",
    "Base.method = lambda self: 100",
    "Thing.bonus = 7",
    "Thing.x = property(lambda self: 11, lambda self, x: None)",
    "Thing.__init__ = lambda self, x: setattr(self, 'x', -x)",
    "Thing.__bases__ = (Other,)",
    "KEPT.method = lambda: 40",
    "KEPT.__class__ = Other",
]


def outcome(loop, changes):
    try:
        return repr(loop(changes))
    except NameError as error:
        return repr(error)


def keys_version(namespace):
    return ints[(word_at(id(namespace) + objects.DICT_KEYS) + objects.KEYS_VERSION) // 4]


def set_keys_version(names, is_numbered):
    """CPython numbers a dict's keys when it specialises a load from it, until the next key is added."""
    names["one more"] = None
    for _ in range(200 if is_numbered else 0):
        names["loop"]({})
    assert not HAS_GIL or bool(keys_version(names)) == is_numbered


@pytest.mark.parametrize(
    ("change", "is_numbered"), [*((each, True) for each in CHANGES), *((each, False) for each in CHANGES[:4])]
)
def test_in_the_middle_of_a_loop_and_in_the_next_call(change, is_numbered):
    plain, names = {"__name__": "plain"}, {"__name__": "compiled"}
    exec(SOURCE, plain)
    exec(SOURCE, names)
    with specialised(names["loop"], {}) as (compiled, seen):
        unchanged = outcome(compiled, {})
        assert seen == {"compiled"} and fast_functions(compiled) >= {"helper", "method", "__init__"}
        set_keys_version(names, is_numbered)
        assert outcome(compiled, {1: change}) == outcome(plain["loop"], {1: change}) != unchanged
        assert outcome(compiled, {}) == outcome(plain["loop"], {})


@pytest.mark.parametrize("change", ["SCALE = 2.5", "Base.method = lambda self: 100", CHANGES[4]])
def test_between_calls(change):
    plain, names = {"__name__": "plain"}, {"__name__": "compiled"}
    exec(SOURCE, plain)
    exec(SOURCE, names)
    with specialised(names["loop"], {}) as (compiled, _):
        unchanged = outcome(compiled, {})
        exec(change, plain)
        exec(change, names)
        assert outcome(compiled, {}) == outcome(plain["loop"], {}) != unchanged
