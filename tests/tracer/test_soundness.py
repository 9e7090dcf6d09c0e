"""Whatever a trace read is guarded, and whatever it wrote is replayed."""

import builtins
import random
import types

import numpy as np
import pytest

import frametools
from tests.differential import compare

SOURCE = """
import math
RATE = 2
def helper(a, k=1, *, j=1): return a * RATE + k * j
class Base:
    bias = 1
    def apply(self, a): return a + self.bias
class Other:
    def apply(self, a): return a - 50
class Layer(Base): pass
def make(scale):
    def scaled(a): return a * scale
    return scaled
layer, scaled, table, items = Layer(), make(3), {"a": 1, "b": 2}, [1, 2]
def f(a):
    extra = getattr(layer, "extra", 0) + table.get("c", 0) + abs(-1) + int(math.pi)
    return scaled(layer.apply(helper(a))) + extra + sum(items), list(table)
"""
CHANGES = [
    "RATE = 5",
    "RATE = 2.0",
    "def helper(a): return a * 10",
    "helper.__code__ = (lambda a, k=1, *, j=1: -a).__code__",
    "helper.__defaults__ = (7,)",
    "helper.__kwdefaults__['j'] = 9",
    "Base.bias = 4",
    "Layer.bias = 5",
    "layer.bias = 6",
    "layer.extra = 3",
    "layer.apply = lambda a: a",
    "layer.__class__ = Other",
    "Layer.__bases__ = (Other,)",
    "Base.apply = Other.apply",
    "Layer.bias = property(lambda self: 8)",
    "Layer.__getattr__ = lambda self, name: 11",
    "Layer.__getattribute__ = lambda self, name: abs if name == 'apply' else 1",
    "scaled = make(4)",
    "scaled.__closure__[0].cell_contents = 9",
    "table['c'] = 1",
    "table['a'] = table.pop('a')",
    "items.append(3)",
    "items[0] = 1.5",
    "abs = lambda x: 100",
    "__builtins__['abs'] = lambda x: 200",
    "del RATE",
    "f.__code__ = (lambda a: a).__code__",
]


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_to_anything_that_was_read_is_seen(change):
    module = types.ModuleType("scratch")
    module.__builtins__ = dict(vars(builtins))
    exec(SOURCE, vars(module))
    compiled, a = frametools.compile(module.f), np.array([1, 2])

    def outcome(function):
        try:
            return repr(function(a))
        except NameError as error:
            return str(error)

    before = outcome(compiled)
    assert before == outcome(module.f) == outcome(compiled)
    assert compiled.cache_info() == (1, 1, 1, 0)
    exec(change, vars(module))
    assert outcome(compiled) == outcome(module.f) != before
    assert compiled.cache_info().breaks == 0


class Thing:
    pass


@pytest.mark.parametrize(
    "make", [Thing, object, list, lambda: np.ones(1), lambda: tuple(range(2)), lambda: int("100000")]
)
def test_identity_is_guarded(make):
    one, other = make(), make()
    compare(lambda a, b: a is b, lambda: (one, other), lambda: (one, one), lambda: (other, one), graphs=2)


@pytest.mark.parametrize("aliased_first", [False, True])
@pytest.mark.parametrize(
    ("make", "write", "read"),
    [
        (list, lambda x: x.append(1), len),
        (dict, lambda x: x.update(k=1), lambda x: "k" in x),
        (set, lambda x: x.add(1), len),
        (Thing, lambda x: setattr(x, "k", 1), lambda x: hasattr(x, "k")),
        (lambda: np.zeros(2), lambda x: x.fill(1), lambda x: x.sum()),
    ],
)
def test_arguments_may_become_aliased(make, write, read, aliased_first):
    def f(first, second):
        write(first)
        return read(second)

    calls = [lambda: (make(), make()), lambda: (make(),) * 2]
    compare(f, *calls[:: -1 if aliased_first else 1])


def test_an_instance_dict_may_be_another_argument():
    def f(thing, table):
        table["k"] = 1
        return hasattr(thing, "k")

    compare(f, lambda: (Thing(), {}), lambda: (thing := Thing(), vars(thing)))


def test_equal_values_of_another_kind_are_told_apart():
    values = [0.0, -0.0, 0, False, float("nan"), -float("nan")]
    compare(lambda a, s: (np.copysign(a, s), repr(s)), *(lambda s=s: (np.ones(2), s) for s in values))


def test_a_cell_is_shared_between_closures():
    def make():
        level = 0

        def raise_level():
            nonlocal level
            level += 5

        def step(a):
            current = lambda: level
            raise_level()
            return a + current()

        return step

    plain, compiled = make(), frametools.compile(make())
    assert [compiled(np.ones(1)).tolist() for _ in range(4)] == [plain(np.ones(1)).tolist() for _ in range(4)]
    assert compiled.cache_info() == (2, 2, 2, 0)


def test_a_method_of_a_new_object_writes_to_a_captured_list():
    journal = []

    class Scribe:
        def note(self):
            journal.append("ran")

    compare(lambda a: (Scribe().note(), a + 1, list(journal)), lambda: (np.ones(2),), reset=journal.clear)


def test_a_handler_runs_when_a_shape_makes_an_operation_raise():
    def third(a):
        try:
            return a[2] * a
        except IndexError:
            return -a

    compare(third, *(lambda n=n: (np.ones(n),) for n in (3, 2, 4, 1)), breaks=1)


def test_a_returned_generator_is_a_real_one():
    def batches(a):
        yield a
        return "end"

    stream = frametools.compile(lambda a: batches(a + 1))(np.ones(1))
    assert next(stream).tolist() == [2.0]
    with pytest.raises(StopIteration, match="end"):
        next(stream)


def test_random_numbers_are_drawn_on_every_call():
    def deal(a):
        deck = list(range(8))
        random.shuffle(deck)
        return a + deck[0] + np.random.rand(), deck

    compare(deal, lambda: (np.ones(2),), breaks=1, reset=lambda: (random.seed(11), np.random.seed(11)))


@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.float32, bool])
def test_results_have_numpys_own_types(dtype):
    compare(
        lambda a: (np.cumsum(a), np.median(a), a.sum(), a[0]),
        lambda: (np.array([90, 80, 70], dtype),),
        graphs=1,
    )


def test_resizing_in_place_takes_effect():
    def pad(a):
        own = a.copy()
        own.resize((2, 2), refcheck=False)
        return own, own.shape

    compare(pad, lambda: (np.ones(2),), breaks=1)


def test_the_callers_exception_is_seen():
    def f():
        try:
            raise KeyError
        except KeyError as error:
            return type(error.__context__)

    compiled = frametools.compile(f)
    assert compiled() is type(None) and compiled.cache_info().graphs
    try:
        raise OSError
    except OSError:
        assert compiled() is OSError


def test_a_class_made_in_the_trace_exists_for_its_base():
    class Plugin:
        pass

    def f():
        class Loaded(Plugin):
            pass

        return 1

    frametools.trace(f)
    assert Plugin.__subclasses__() == []
    frametools.compile(f)()
    assert [cls.__name__ for cls in Plugin.__subclasses__()] == ["Loaded"]
