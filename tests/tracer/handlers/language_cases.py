"""Functions that use each part of the language, with their arguments. PYTEST_DONT_REWRITE"""

import collections
import contextlib
import copy
import dataclasses
import enum
import functools
import io
import itertools
import math
import operator
import re
import sys
import types
from collections.abc import Mapping

import pytest

import frametools

CASES = []
TALLY = 0


def case(*calls):
    def register(function):
        CASES.append(pytest.param(function, calls, id=function.__name__))
        return function

    return register


def args(*values):
    return lambda: values


@dataclasses.dataclass
class Config:
    rate: float = 0.5
    layers: list = dataclasses.field(default_factory=list)

    @property
    def double(self):
        return self.rate * 2

    @double.setter
    def double(self, value):
        self.rate = value / 2


@dataclasses.dataclass(frozen=True, slots=True)
class Key:
    name: str


class Colour(enum.Enum):
    RED = 1
    BLUE = 2


class Level(enum.IntEnum):
    LOW = 1


Point = collections.namedtuple("Point", "x y")


class Vector:
    __slots__ = ("x", "y")
    __match_args__ = ("x", "y")

    def __init__(self, x, y=0):
        self.x, self.y = x, y

    def __add__(self, other):
        return Vector(self.x + other.x, self.y + other.y) if isinstance(other, Vector) else NotImplemented

    def __rmul__(self, factor):
        return Vector(self.x * factor, self.y * factor)

    def __lt__(self, other):
        return self.x < other.x

    def __len__(self):
        return 2

    def __getitem__(self, index):
        return (self.x, self.y)[index]

    def __repr__(self):
        return f"Vector({self.x!r}, {self.y:>3})"


class Recorder:
    def __init__(self, log, swallow=False):
        self.log, self.swallow = log, swallow

    def __enter__(self):
        self.log.append("enter")
        return self

    def __exit__(self, kind, error, traceback):
        self.log.append(kind and kind.__name__)
        return self.swallow


def every_kind(a, /, b, c=3, *rest, d, e=5, **more):
    return a, b, c, rest, d, e, more


@case(args(1), args(2.5))
def arguments(x):
    return every_kind(x, 2, d=4), every_kind(*[x, 2, 3, 4], **{"d": 1, "z": x}, e=0), every_kind(1, d=x, b=0)


@case(args(0), args(1), args(2), args(3))
def bad_arguments(which):
    calls = [
        lambda: every_kind(),
        lambda: every_kind(1, 2),
        lambda: every_kind(1, 2, b=3),
        lambda: Vector(1, 2, 3),
    ]
    try:
        calls[which]()
    except TypeError as error:
        return str(error)


@case(args(3))
def closures(n):
    def counter():
        total = n

        def add(step=1):
            nonlocal total
            total += step
            return total

        return add

    add = counter()
    return add(), add(5), add


@case(lambda: (Config(0.25, [1]),), lambda: (Config(2.0, []),))
def dataclass_and_property(config):
    config.double += 1
    config.layers.append(Config())
    return config, dataclasses.replace(config, rate=9.0) == config, Key("a") in {Key("a"): 1}


@case(lambda: (Vector(1, 2),))
def user_dunders(v):
    total = 2 * (v + Vector(3))
    return total, list(total), repr(sorted([total, v])), min(total, v) is v, 3 in v, bool(v), [*reversed(v)]


@case(args(Colour.RED), args(Colour.BLUE))
def enums(colour):
    return colour is Colour.RED, colour.value, colour.name, {Colour.RED: 1}.get(colour), Level.LOW + 1


@case(args(Point(1, 2.0)))
def named_tuples(point):
    x, y = point
    return point._replace(x=y), Point(y=x, x=0).y, point + (1,), point._asdict()


@case(args([3, 1, 2]))
def comprehensions(items):
    x = "outer"
    table = {x: [y for y in range(x) if y != 1] for x in items}
    return (
        x,
        table,
        {x % 2 for x in items},
        sum(x * x for x in items),
        [f() for f in [lambda: x for x in items]],
    )


@case(args(3))
def generators(n):
    log = []

    def inner():
        try:
            received = yield 1
            log.append(received)
            yield 2
        except KeyError:
            yield "caught"
        finally:
            log.append("inner done")
        return n

    def outer():
        log.append((yield from inner()))
        yield from [7, 8]

    first, second, third = outer(), outer(), outer()
    results = [next(first), first.send("sent"), *first, next(second), second.throw(KeyError()), next(second)]
    next(third)
    third.close()
    return results, log, next(third, "finished")


@case()
def generator_raising_stop_iteration():
    def broken():
        yield next(iter(()))

    try:
        list(broken())
    except RuntimeError as error:
        return str(error), type(error.__cause__)


@case(args(0), args(1), args("x"))
def try_statements(x):
    log = []
    for _ in range(2):
        try:
            try:
                log.append(1 / x)
            except ZeroDivisionError as error:
                raise KeyError("wrapped") from error
            else:
                continue
            finally:
                log.append(sys.exc_info()[0])
        except (KeyError, TypeError) as error:
            log.append((repr(error), type(error.__cause__), type(error.__context__)))
            break
    return log


@case(args(0), args(1))
def uncaught_exception(x):
    with Recorder([]):
        return [1][x] + 1 / x


@case(lambda: ([], True), lambda: ([], False))
def with_statements(log, swallow):
    @contextlib.contextmanager
    def scoped():
        log.append("in")
        try:
            yield "value"
        finally:
            log.append("out")

    with scoped() as value, contextlib.suppress(IndexError), Recorder(log, swallow):
        log.append(value)
        log[99]
    return log


@case(
    args([1, 2, 3]),
    args({"k": 1, "z": 2}),
    lambda: (Vector(0, 5),),
    args("text"),
    args(Point(1, 1)),
    args(None),
)
def match_statements(subject):
    match subject:
        case Point(x=a, y=b) if a == b:
            return "diagonal"
        case [first, *rest]:
            return first, rest
        case {"k": 1 | 2 as k, **others}:
            return k, others
        case Vector(0, y):
            return y
        case str(text):
            return text
        case _:
            return "other"


@case(args(3.14159, "é"), args(2, "x"))
def f_strings(number, text):
    return (
        f"{number:.2f} {text!a:>{8}} {number=}",
        operator.mod("%s|%5.1f", (text, number)),
        f"{[1, text][1]}",
    )


@case(args([1, 2, 3]), args([1]), args([1, 2, 3, 4]), args(5))
def unpacking(items):
    first, *middle, last = items
    a, b, c = items
    return (*middle, *items), {**{first: a}, last: b}, [c, *"ab"]


@case(args(2))
def class_bodies(n):
    class Base:
        scale = n

        def value(self):
            return self.scale

        @classmethod
        def make(cls):
            return cls()

        @staticmethod
        def same(x):
            return x

    class Derived(Base, dict):
        """Doc."""

        def value(self):
            return super().value() + len(self)

        def __missing__(self, key):
            return key * 2

    made = Derived.make()
    made["k"] = 1
    return made.value(), made["zz"], Derived.same(1), Derived.__mro__[1].__name__, Derived.__doc__, made


@case()
def metaclasses_and_hooks():
    log = []

    class Meta(type):
        def __new__(cls, name, bases, namespace, **keywords):
            return super().__new__(cls, name.upper(), bases, namespace, **keywords)

        def __call__(cls, *args):
            return log.append(args) or super().__call__()

    class Field:
        def __set_name__(self, owner, name):
            log.append(name)

        def __get__(self, instance, owner):
            return owner.__name__

    class Root(metaclass=Meta):
        def __init_subclass__(cls, flavour=None):
            log.append(flavour)

    class Leaf(Root, flavour="mint"):
        field = Field()

    return Leaf(1, 2).field, log


@case()
def imports():
    import os.path
    from collections import deque as queue

    return os.path.sep, list(queue([1, 2, 3], 2))


@case(args(2))
def global_writes(step):
    global TALLY, MADE
    TALLY += step
    MADE = [TALLY]
    made = MADE
    del MADE
    return TALLY, made


@case(args([3, 1, 2]))
def library_calls(items):
    return (
        functools.reduce(operator.mul, items),
        functools.partial(max, 2)(items[1]),
        list(itertools.chain(zip(items, "ab"), enumerate(items, 1))),
        list(map(lambda x: -x, filter(None, items))),
        sorted(items, key=lambda x: -x),
        math.hypot(*items),
        isinstance({}, Mapping),
        collections.defaultdict(list)["k"],
        frametools.tree_map(lambda x: x + 1, {"a": items, "b": Point(1, 2)}),
    )


@case(lambda: ([], {}), lambda: ([0], {"self": 1}))
def aliases_and_cycles(items, table):
    shared = [items]
    items.append(shared)
    table["self"] = table
    return shared, shared, iter(items).__length_hint__()


@case(args(True), args(False))
def unbound_variables(bind):
    if bind:
        x = 1
    try:
        return x, undefined
    except NameError as error:
        return type(error), str(error), error.name


def _evaluates(x):
    namespace = {"k": 2}
    exec("def twice(v): return v * k", namespace)
    try:
        eval("1 +")
    except SyntaxError as error:
        return namespace["twice"](eval(" x + 1")), sorted(locals()), error.msg, globals()["TALLY"]


@case(args(1))
def constant_source(x):
    return _evaluates(x)


@case(args(0), args(1), args(2))
def bad_class_patterns(which):
    class Odd:
        __match_args__ = [("x", "x"), ("x",), (1, 2)][which]
        x = 0

    try:
        match Odd():
            case Odd(_, _):
                return "matched"
    except TypeError as error:
        return str(error)


WORD = re.compile(r"(?P<head>\w)\w*")


@case(args("one two"), args("?"))
def regular_expressions(text):
    match = WORD.match(text)
    upper = re.sub("o+", lambda found: found[0].upper(), text, flags=re.IGNORECASE)
    return match and (match["head"], match.span()), upper, [found.end() for found in WORD.finditer(text)]


@case(lambda: ([], []), lambda: ([],) * 2)
def addresses_and_annotations(first, second):
    def annotated(items: list[int], table: dict[str, tuple[int, ...]] = None):
        return id(items)

    method = types.MethodType(annotated, first)
    return method() == id(second), id([]) != id(first), len in {abs, len}, "a b"[:1] + " b"


@case(args(2))
def abstract_classes(n):
    class Shape(Mapping):
        def __len__(self):
            return n

    class Square(Shape):
        __getitem__ = lambda self, key: key * n
        __iter__ = lambda self: iter("ab")

    class Counted(enumerate):
        def __next__(self):
            return super().__next__()[::-1]

    try:
        Shape()
    except TypeError as error:
        return str(error), dict(Square()), isinstance(Square(), Shape), Square(), list(Counted("ab", n))


@case(args([3, 1, 2]))
def printing_to_a_buffer(items):
    with contextlib.redirect_stdout(io.StringIO()) as buffer:
        print(*sorted(items, key=functools.cmp_to_key(operator.sub)), sep="<")
    return buffer.getvalue()


@case(*(args({k * step for k in range(9, 2, -1)}) for step in (5, 8, 13, 32, 41)))
def the_order_of_a_set(numbers):
    return list(numbers)


def _nested(shared):
    config = Config(0.5, [shared, {"k": shared}, {1, 2}])
    config.layers.append(config)
    return (config,)


@case(lambda: _nested([1]), lambda: _nested([2.5, "a"]))
def copying(config):
    deep, shallow = copy.deepcopy(config), copy.copy(config)
    deep.layers[0].append(sys.getrecursionlimit())
    return deep, shallow
