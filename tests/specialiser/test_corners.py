"""Corners of the object model that the generated programs don't reach.

Each is compiled for its `warm` arguments, and then gets its `real` ones.
"""

import pytest

from tests.specialiser.checking import result_in_child, specialised

CASES = {
    "a new key moves the globals": """
scale = [3]
def f(table):
    total = 0
    for i in range(300):
        table[i] = i
        total += scale[0]
    return total
warm, real = lambda: [{}], lambda: [globals()]
""",
    "an instance's dict is the globals": """
class Space: pass
def f(space):
    total = 0
    for i in range(4):
        space.K = i
        total += K
    return total
def sharing(table):
    space = Space()
    space.__dict__ = table
    return [space]
K, warm, real = 1, lambda: sharing({"K": 0}), lambda: sharing(globals())
""",
    "a dict adds a shared key": """
class Thing:
    x = 1
    def __init__(self): self.a = 0
def f(thing, table, keys):
    total = 0
    for key in keys:
        total += thing.x
        table[key] = 100
    return total
warm = lambda: [thing := Thing(), vars(thing), "ppqq"]
real = lambda: [thing := Thing(), vars(thing), "ppxq"]
""",
    "a constant is added to in a variable's place": """
import sys
TEXT = "more"
def f(words):
    line, before = "", sys.getrefcount(TEXT)
    for word in words:
        line = (line if len(line) < 12 else TEXT) + word
    return line, sys.getrefcount(TEXT) - before
TEXT = TEXT.upper()
spare = [TEXT] * 100
warm = real = lambda: [["hello ", "world "] * 10]
""",
    "a bound method is an object": """
class Thing:
    def method(self): "Its doc."
def f(thing):
    for _ in range(3):
        found = thing.method == thing.method, thing.method.__doc__, thing.method.__class__
    return found
warm = real = lambda: [Thing()]
""",
    "a class's variable changes its class": """
class A:
    def value(self): return 1
class B:
    def value(self): return 100
class Holder: state = A()
def f():
    total = 0
    for cls in A, A, B, B, A:
        total += Holder.state.value()
        Holder.state.__class__ = cls
    return total
warm = real = list
""",
    "a NaN in a tuple is itself": """
def f(x):
    count = 0
    for i in range(3):
        pair = x - x, i
        count += pair[0] in pair
    return count
warm, real = lambda: [1.0], lambda: [float("inf")]
""",
    "an iterator raises in a handler": """
def f(table, empty):
    for i in range(3):
        try:
            empty[i]
        except KeyError:
            for key in table:
                if i == 2:
                    table[key + 10] = 1
warm = real = lambda: [{1: 1}, {}]
""",
    "slots die in the order of their layout": """
log = []
class Mortal:
    def __init__(self, name): self.name = name
    def __del__(self): log.append(self.name)
class Base: __slots__ = "a", "b"
class Heir(Base):
    __slots__ = "c"
    def __init__(self, a, b, c): self.b, self.a, self.c = b, a, c
def f():
    log.clear()
    for _ in range(2):
        Heir(Mortal("a"), Mortal("b"), Mortal("c"))
    return log[:]
warm = real = list
""",
    "a property falls back on __getattr__": """
class Lazy:
    def __init__(self, inner): self.inner = inner
    real = property(lambda self: self.inner.real)
    def __getattr__(self, name): return -1
def f(items):
    total = 0
    for item in items:
        total += item.real
    return total
warm, real = lambda: [[Lazy(1j)] * 3], lambda: [[Lazy(1j), Lazy(None), Lazy(2j)]]
""",
    "an exit while the list is short": """
def f(items, rare):
    out = []
    for item in items:
        out.append(item)
        saved = items[:]
        items.clear()
        if item == rare:
            rare = -1
        items.extend(saved)
    return out
warm, real = lambda: [[0, 1, 2, 3], 9], lambda: [[0, 1, 2, 3], 2]
""",
    "a metaclass says that its class is list": """
class Liar(type):
    def __eq__(cls, other): return other is list or other is cls
    __hash__ = type.__hash__
class Thing(metaclass=Liar):
    def __getitem__(self, i): return i + 40
def f(thing):
    total = 0
    for i in range(3):
        total += thing[i]
    return total
warm = real = lambda: [Thing()]
""",
    "super and isinstance are given no class": """
class Thing:
    def method(self): return super(1, self).method()
def f(thing):
    out = []
    for _ in range(2):
        try:
            thing.method()
        except TypeError as error:
            out.append(str(error))
        try:
            isinstance(1, Thing())
        except TypeError as error:
            out.append(str(error))
    return out
warm = real = lambda: [Thing()]
""",
}


def outcome(function, args):
    try:
        return repr(function(*args))
    except RuntimeError as error:
        return repr((error, error.__context__))


def outcomes():
    """By name, plain Python's and ours."""
    found = {}
    for name, source in CASES.items():
        exec(source, plain := {"__name__": "corner"})
        exec(source, ours := {"__name__": "corner"})
        outcome(plain["f"], plain["warm"]())
        # The first call may raise too, so it is made through `outcome`.
        with specialised(ours["f"], *ours["warm"](), through=outcome) as (compiled, _):
            found[name] = [outcome(plain["f"], plain["real"]()), outcome(compiled, ours["real"]())]
    return found


@pytest.mark.slow
def test_each_corner_does_as_plain_python_does():
    found = result_in_child(outcomes, PYTHONMALLOC="debug")
    assert len(found) == len(CASES)
    assert {name: pair for name, pair in found.items() if pair[0] != pair[1]} == {}
