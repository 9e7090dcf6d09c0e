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
    "a membership test gives other things than bools": """
class Bag:
    def __init__(self, d): self.d = d
    def __contains__(self, key):
        return self.d[key]
def f(t):
    out = []
    for k in range(4):
        out.append(k in t)
    return out
warm = real = lambda: [Bag([True, [], False, "a"])]
""",
    "`super()` is all that uses self": """
class A:
    def m(self): return 1
class B(A):
    def m(self):
        t = 0
        for i in range(3):
            t += super().m()
        return t
def f(b):
    t = 0
    for i in range(3): t += b.m()
    return t
warm = real = lambda: [B()]
""",
    "a proxy claims a class": """
import weakref
class Node: pass
def f(items):
    n = 0
    for x in items:
        if isinstance(x, Node):
            n += 1
        else:
            n += 100
    return n
node = Node()
warm = real = lambda: [[node, 5, weakref.proxy(node)]]
""",
    "a tuple claims a class": """
class Wrap(tuple):
    def __getattribute__(s, n): return int if n == "__class__" else tuple.__getattribute__(s, n)
def f(xs):
    out = []
    for x in xs: out.append(isinstance(x, int))
    return out
warm = real = lambda: [[Wrap()] * 2]
""",
    "two classes meet in a try": """
class A:
    def fee(self): return 1
class B:
    def fee(self): return 2
def f(items, d):
    t = 0
    for i, x in enumerate(items):
        try:
            t += x.fee() + d[i]
        except KeyError:
            t += 100
    return t
warm = real = lambda: [[A(), B(), A(), B()], {0: 1, 1: 1}]
""",
    "bools meet where a large integer has been": """
def f(pairs):
    out = []
    for a, b in pairs:
        out.append(a ^ b)
    return out
warm = real = lambda: [[(1 << 70, 1), (True, False)]]
""",
    "a separator has its own join": """
class Sep(str):
    def join(self, parts):
        return "overridden"
def f(sep, words):
    for _ in range(3):
        sep.join(words)
        r = str.join(sep, (w for w in words))
    return r
warm = real = lambda: [Sep(","), ["a", "b"]]
""",
    "a finalizer runs in an except": """
import sys
log = []
class Mortal:
    def __del__(self): log.append(sys.exc_info()[0])
def f(d):
    log.clear()
    for i in range(3):
        m = Mortal()
        try:
            d[i]
        except KeyError:
            m = None
    return log[:]
warm = real = lambda: [{}]
""",
    "a signal handler runs in an except": """
import signal, sys
log = []
def f(d, n):
    log.clear()
    for _ in range(1):
        try: d[0]
        except KeyError:
            signal.setitimer(signal.ITIMER_REAL, 0.02)
            while not log: d[1] = 1
    return log[:]
signal.signal(signal.SIGALRM, lambda *a: None)
def real():
    signal.signal(signal.SIGALRM, lambda *a: log.append(sys.exc_info()[0])); return [{}, 0]
warm = real
""",
    "a class gains a finalizer": """
log = []
class A:
    def __init__(self, i): self.i = i
def bye(self): log.append(self.i)
def f(hooks):
    for i in range(4):
        a = A(i)
        setattr(*hooks[i])
        a = None
    return log[:]
class B: pass
warm = lambda: [[(B, "x", bye)] * 4]
real = lambda: [[(B, "x", bye)] * 2 + [(A, "__del__", bye)] * 2]
""",
    "a saved exception keeps its frames": """
log = []
class Mortal:
    def __del__(self): log.append("del")
def g(d, i):
    m = Mortal()
    return d[i]
def f(d):
    log.clear(); errors = []
    for i in range(2):
        try:
            g(d, i)
        except KeyError as e:
            errors.append(e)
        log.append(i)
    r = log[:]
    errors.clear()
    return r
warm = real = lambda: [{}]
""",
    "zip reaches an iterator twice": """
def helper(it):
    out = []
    for a, (i, b) in zip(it, enumerate(it)):
        out.append((a, b))
    return out
def f(xs):
    for _ in range(2):
        r = helper(reversed(xs))
    return r
warm = real = lambda: [[1, 2, 3, 4]]
""",
    "a lambda lacks an argument": """
def f(xs):
    out = []
    for x in xs:
        try:
            out.append((lambda a, b: a)(x, 1) if x else (lambda a, b: a)(x))
        except TypeError: out.append(0)
        g = lambda a: a
        g(1)
        try: g()
        except TypeError: out.append(1)
    return out
warm = real = lambda: [[1, 0]]
""",
    "another class's `__new__`": """
def f(c):
    out = []
    for i in range(3):
        try: out.append(c(T, (1, 2)))
        except TypeError as e: out.append("TypeError")
    return out
class T(tuple): pass
warm = lambda: [tuple.__new__]
real = lambda: [int.__new__]
""",
    "a method declines a list": """
class V:
    def __mul__(self, o): return NotImplemented if type(o) is list else 1
    def __pow__(self, o): return NotImplemented if type(o) is list else 1
    def __eq__(self, o): return NotImplemented
class W:
    def __ne__(self, o): return "w"
def f(v, xs):
    out = []
    for x in xs:
        try: out.append(v * x)
        except TypeError as e: out.append(str(e))
        try: out.append(v ** x)
        except TypeError as e: out.append(str(e))
    return out
warm = real = lambda: [V(), [1, [2]]]
""",
    "a method declines, and the reflected one is no function": """
class V:
    def __add__(self, o): return 1 if type(o) is int else NotImplemented
class Answer:
    def __call__(self, o): return "answered"
class Callable:
    __radd__ = Answer()
class Barred:
    __radd__ = None
def f(v, xs):
    out = []
    for x in xs:
        try: out.append(v + x)
        except TypeError as e: out.append(str(e))
    return out
warm = real = lambda: [V(), [1, Callable(), Barred()]]
""",
    "a method that has had an effect declines None": """
class V:
    def __init__(self, answers): self.answers, self.asked = answers, 0
    def __eq__(self, o):
        self.asked += 1
        return False if self.answers else NotImplemented
    __ne__ = __lt__ = __add__ = __eq__
def f(vs, x):
    out = []
    for v in vs:
        out.append((v == x, v != x))
        try: out.append(v < x)
        except TypeError as e: out.append(str(e))
        try: out.append(v + x)
        except TypeError as e: out.append(str(e))
    return out, [v.asked for v in vs]
warm = lambda: [[V(True)] * 3, None]
real = lambda: [[V(True), V(False)], None]
""",
    "a method of None is bound across an exit": """
def f(things, x):
    out = []
    for thing in things:
        same = x.__eq__
        out.append(same(thing if thing is None else thing + 1))
    return out
warm = lambda: [[None, None], None]
real = lambda: [[None, 1], None]
""",
    "parts die in order, up to one that has a finalizer": """
import collections, weakref
log, Pair = [], collections.namedtuple("Pair", "left right")
class Mortal:
    def __init__(self, name): self.name = name
    def __del__(self): log.append(self.name)
class Base:
    __slots__ = ("z", "a", "__weakref__")
class Middle(Base):
    __slots__ = ("m",)
class Top(Middle): pass
def tree(i):
    top = Top()
    top.late, top.z, top.a = [i + 1000, Mortal(0)], Mortal(1), [[]]
    top.m, top.early = (Mortal(2), 1.5), Mortal(3)
    if i == 1: vars(top)
    if i == 2: log.append(weakref.ref(top, lambda _: log.append("weak")))
    return [Pair({"x": Mortal(4), "y": [Mortal(5)]}, top), (Mortal(6), Top(), "a" * i), {i: Mortal(7)}]
def f(box):
    log.clear()
    for i in range(4):
        box[0] = tree(i)
        box[0] = chain = None
        for _ in range(300): chain = [chain, i]
        log.append("next")
    return [each for each in log if not callable(each)]
warm = real = lambda: [[None]]
""",
    "a finalizer changes a global": """
STEP = 1
class Mortal:
    def __del__(self): globals().update(STEP=STEP + 1)
class Holder:
    def __init__(self, part): self.part = part
def f(boxes):
    total = 0
    for box in boxes:
        box.pop()
        total += STEP
    return total
warm = lambda: [[[Holder([1])] for _ in range(3)]]
real = lambda: [[[Holder([Mortal() if i == 5 else 1])] for i in range(9)]]
""",
    "a loop goes over one constant character": """
def f(n):
    return [ord(c) + i for i in range(n) for c in "a"]
warm = real = lambda: [3]
""",
    "a builtin's bound method varies, and is kept": """
import collections
def f(n):
    queue, out = collections.deque(range(3 * n)), []
    for k in range(n):
        take = queue.pop if k & 1 else queue.popleft
        for _ in range(3): out.append(take())
    return out
warm = real = lambda: [4]
""",
    "a metaclass makes a class unhashable": """
class Meta(type):
    def __eq__(cls, other): return cls is other
class Thing(metaclass=Meta):
    def __contains__(self, x): return x > 1
def f(n):
    thing, total = Thing(), 0
    for i in range(n): total += i in thing
    return total
warm = real = lambda: [4]
""",
    "a function that is called with stars leaves": """
def add(a, b): return a + b
def wrapper(*args, **kwargs): return add(*args, **kwargs)
def bare(*args): return add(*args)
def f(items):
    return [(wrapper(i, each), bare(each, 1)) for i, each in enumerate(items)]
warm, real = lambda: [[1, 2, 3]], lambda: [[1, 2.5, 2**70, 3]]
""",
    "a class begins to match as a sequence": """
import collections.abc
class Row:
    def __len__(self): return 1
    def __getitem__(self, index): return [7][index]
def f(switch):
    row, out = Row(), []
    for i in range(6):
        if i == switch: collections.abc.Sequence.register(Row)
        match row:
            case [x]: out.append(x)
            case _: out.append(None)
    return out
warm, real = lambda: [-1], lambda: [3]
""",
    "the trace function is saved and put back": """
import sys
def quietly(x):
    saved = sys.gettrace()
    sys.settrace(None)
    sys.settrace(saved)
    return x
def f(n):
    return [quietly(i) + (lambda: 1)() for i in range(n)]
warm = real = lambda: [3]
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
