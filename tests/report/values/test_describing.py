import collections
import dataclasses
import datetime
import decimal
import enum
import functools
import io
import os
import pathlib
import sys
import threading
import tracemalloc
import types
import weakref

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from frametools import describe


@dataclasses.dataclass
class Job:
    name: object
    retries: object = 0

    def run(self):
        yield


@dataclasses.dataclass(slots=True)
class Slotted:
    x: object
    unset: int = dataclasses.field(init=False)


Point = collections.namedtuple("Point", "x y")
Colour = enum.Enum("Colour", "RED")
Level = enum.IntEnum("Level", "LOW")
Mode = enum.StrEnum("Mode", "FAST")


@pytest.mark.parametrize(
    "value",
    [
        *(None, True, ..., -3, 2**64, 1.5, 1j, "é\n'", b"\xff", bytearray(b"a"), [], (), {}, set()),
        *(frozenset(), (1,), (1, 2), [1, [2, (3,)]], {"a": {1}}, frozenset({1}), range(5), range(1, 9, 2)),
        *(collections.deque([1]), Job("a", 2), Point(1, 2), KeyError("k"), {1: 2}.items()),
        *(datetime.timedelta(1), pathlib.PurePosixPath("/a")),
    ],
    ids=repr,
)
def test_small_values_read_as_their_repr(value):
    assert describe(value) == repr(value)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (Slotted(1), "Slotted(x=1)"),
        (types.SimpleNamespace(a=1), "SimpleNamespace(a=1)"),
        (types.SimpleNamespace(_a=Job(1), _b=[Colour.RED]), "SimpleNamespace(_a=Job(...), _b=[Colour.RED])"),
        (collections.Counter("aa"), "Counter({'a': 2})"),
        ([Colour.RED, Level.LOW, Mode.FAST], "[Colour.RED, Level.LOW, Mode.FAST]"),
        ([int, os, len], "[<class int>, <module os>, <built-in function len>]"),
        ([Job.run, Job(1).run], "[<function Job.run>, <bound method Job.run>]"),
        (Job(1).run(), "<generator Job.run>"),
        (functools.partial(len, "hidden"), "partial(<built-in function len>, ...)"),
        (decimal.Decimal("1.50"), "Decimal(1.50)"),
        (datetime.datetime(2020, 1, 2, tzinfo=datetime.UTC), "datetime(2020-01-02T00:00:00+00:00)"),
        (np.zeros((20, 3), np.float32), "ndarray(dtype=float32, shape=(20, 3))"),
        ([np.float32(0.1), np.float64(2), np.True_], "[float32(0.1), float64(2.0), bool(True)]"),
        pytest.param(1 << 100_000, "<int of 100,001 bits>", id="huge int"),
        pytest.param(range(1 << 100_000), "range(0, <int of 100,001 bits>)", id="huge range"),
        pytest.param("x" * 5000, f"'{'x' * 80}'... 5,000 characters", id="long string"),
        (list(range(1000)), "[0, 1, 2, 3, 4, 5, 6, 7, ... 1,000 items]"),
        ([[[[1, 2]]]], "[[[[... 2 items]]]]"),
    ],
)
def test_other_values(value, expected):
    assert describe(value) == expected


def test_locks_and_files_show_their_state():
    with (lock := threading.Lock()), open(__file__) as file:
        assert describe(lock) == repr(lock) and describe(lock).startswith("<locked")
        assert describe(file).startswith(f"<open file {__file__[:20]!r}"[:-1])
    assert describe(file).startswith("<closed file")
    assert describe(io.StringIO()).startswith("<StringIO at 0x")


def test_cycles_but_not_sharing():
    shared, loop = [1], Job("a")
    loop.retries = [loop]
    assert describe([shared, shared]) == "[[1], [1]]"
    assert describe(loop) == "Job(name='a', retries=[<cycle>])"


@pytest.mark.parametrize(
    "kind", [list, tuple, set, dict.fromkeys, collections.deque, str, lambda r: bytes(len(r))]
)
def test_a_big_value_is_never_copied(kind):
    value = kind(range(1_000_000)) if kind is not str else "x" * 1_000_000
    describe(value)
    tracemalloc.start()
    try:
        text = describe(value)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert "1,000,000" in text and peak < 100_000


def test_deep_and_wide_at_once():
    value = []
    for _ in range(5000):
        value = [value] * 10
    assert len(describe(value)) <= 240


TRAPS = """__repr__ __str__ __format__ __getattr__ __getattribute__ __len__ __iter__ __getitem__ __bool__
__eq__ __hash__ __index__ __dir__ __contains__ __instancecheck__ __subclasscheck__ items keys values get
decode lower bit_length isoformat utcoffset __fspath__""".split()
PROPERTIES = "__class__ __dict__ __name__ __mro__ __flags__ args dtype shape _fields name tzinfo func".split()


def hostile(base, calls):
    """A subclass that records any use of itself, as its metaclass does."""

    def trap(name):
        def method(self, *args):
            calls.append(name)
            if name == "__getattribute__":
                return (type if type(self) is meta else base).__getattribute__(self, *args)
            if name == "__getattr__":
                raise AttributeError(*args)
            return 0

        return method

    members = {name: trap(name) for name in TRAPS} | {name: property(trap(name)) for name in PROPERTIES}
    meta = type("Meta", (type,), {k: v for k, v in members.items() if k != "__class__"})

    return meta("Hostile", (base,), members)


@pytest.mark.parametrize(
    ("base", "args"),
    [
        *((base, ()) for base in (object, collections.OrderedDict, datetime.tzinfo, types.SimpleNamespace)),
        *((base, ([1, 2],)) for base in (list, tuple, set, frozenset, bytes, bytearray, collections.deque)),
        *((base, (2,)) for base in (str, int, float, complex, ValueError, decimal.Decimal)),
        *((base, (2,)) for base in (np.ndarray, np.float64)),
        (dict, ({1: 2},)),
        (types.ModuleType, ("m",)),
        (datetime.datetime, (2020, 1, 1)),
        (functools.partial, (len,)),
        (io.StringIO, ()),
    ],
    ids=lambda each: getattr(each, "__name__", ""),
)
def test_no_user_code_runs(base, args):
    calls = []
    cls = hostile(base, calls)
    value = cls(*args)
    holders = [
        value,
        cls,
        [value],
        (value, value),
        {value: value},
        Job(value),
        Slotted(value),
        KeyError(value),
    ]
    holders += [slice(value), weakref.proxy(Job), types.MethodType(Job.run, value)]
    if base is dict:
        holders.append(types.MappingProxyType(value))
    if base is datetime.tzinfo:
        holders.append(datetime.datetime(2020, 1, 1, tzinfo=value))
    calls.clear()
    texts = [describe(each) for each in holders]
    assert calls == []
    assert texts[1].endswith("Hostile>")


def test_a_hostile_path_subclass():
    class Trap(pathlib.PurePosixPath):
        def __str__(self):
            pytest.fail("called")

    assert describe(Trap("a")).startswith("Trap(")


def test_names_cannot_drive_a_terminal():
    value = type("\x1b[2J", (), {})()
    setattr(value, "\x9b\n", "\x1b]0;\a\u202e")
    assert describe(value) == r"\x1b[2J(\x9b\n='\x1b]0;\x07\u202e')"


@pytest.mark.parametrize(
    "name",
    "password DB_PASSWORD passwd token authToken _token2 access_tokens client_secret api_key apiKey "
    "X-Api-Key Authorization credentials private_key Cookie db_pass auth".split(),
)
def test_secrets_are_masked_wherever_they_are_named(name):
    assert describe("hunter2", name=name) == "<masked>"
    assert describe("hunter2", name=name, mask=False) == "'hunter2'"
    holders = [
        {name: "hunter2"},
        {name.encode(): ["hunter2"]},
        [(name, "hunter2")],
        {name: "hunter2"}.items(),
    ]
    for holder in [*holders, Job(types.SimpleNamespace(**{name: "hunter2"}))]:
        assert "<masked>" in describe(holder) and "hunter2" not in describe(holder)
        assert "hunter2" in describe(holder, mask=False)


@pytest.mark.parametrize("name", "tokens tokenizer author key passed compass secretary".split())
def test_ordinary_names_are_not_masked(name):
    assert describe("x", name=name) == "'x'"


def test_a_missing_secret_is_worth_seeing():
    assert describe({"token": None, "has_password": False}) == "{'token': None, 'has_password': False}"


@pytest.mark.parametrize("password", ["hunter2", "p@ss", "x" * 300])
def test_passwords_in_urls(password):
    assert describe(f"db://ann:{password}@host/a") == "'db://ann:<masked>@host/a'"
    assert describe("http://host:80/a@b") == "'http://host:80/a@b'"


leaves = st.none() | st.integers() | st.floats() | st.text(st.characters(), max_size=200) | st.binary()
values = st.recursive(
    leaves,
    lambda inner: (
        st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(leaves, inner) | st.builds(Job, inner)
    ),
)


@given(values)
def test_always_one_short_printable_line(value):
    text = describe(value)
    assert 0 < len(text) <= 240 and text.isprintable()


def test_every_global_of_the_loaded_modules():
    found = [value for module in (os, sys, np, io, threading, types, enum) for value in vars(module).values()]
    assert all(0 < len(text) <= 240 and text.isprintable() for text in map(describe, found))
