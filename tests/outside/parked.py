"""Parks threads, tasks and greenlets on a wide range of values and frames, and then reports on itself."""

import _opcode
import array
import asyncio
import collections
import concurrent.futures
import contextlib
import csv
import dataclasses
import datetime
import decimal
import enum
import functools
import itertools
import pathlib
import queue
import socket
import sys
import threading
import time
import types
import uuid
import zoneinfo

import greenlet
import numpy as np

from tests.targets import announce

FOREVER = threading.Event()
RATE = 0.25
Point = collections.namedtuple("Point", "x y")
Colour = enum.Enum("Colour", "RED")
Level = enum.IntEnum("Level", "LOW")
Bits = enum.IntFlag("Bits", "A B")


class Plain:
    currency = "EUR"

    def __init__(self, **fields):
        for name, value in fields.items():
            setattr(self, name, value)

    def convert(self, amount):
        return park(self.currency, self.b.real, RATE * amount)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        pass


@dataclasses.dataclass(slots=True)
class Slotted:
    b: object
    a: object
    hidden: str = dataclasses.field(default="no", repr=False)


class Mixed(Slotted):
    pass


def subclass(base, *args):
    value = type(f"My{base.__name__}", (base,), {})(*args)
    value.extra = 1
    return value


def changed(value, change):
    change(value)
    return value


def held(lock, times=1):
    for _ in range(times):
        lock.acquire()
    return lock


def churned(kind):
    """A container with holes, and not at the start of its storage."""
    container = kind(dict.fromkeys(range(300)))
    for n in range(290):
        container.pop(n) if isinstance(container, dict) else container.remove(n)
    return container


def without(instance, name):
    delattr(instance, name)
    return instance


def filled(kind):
    made = kind()
    for n in range(12):
        made.put(n)
    made.get()
    return made


loop = []
loop.append(loop)
MOMENT = 2030, 7, 2, 3, 4, 5, 6
VALUES = [
    *(
        None,
        True,
        False,
        ...,
        NotImplemented,
        0,
        -1,
        255,
        2**30,
        -(2**62),
        2**200,
        1 << 5000,
        range(1 << 300),
    ),
    *(
        0.0,
        -0.0,
        1.5,
        float("nan"),
        float("inf"),
        2j,
        "",
        "ascii",
        "é",
        "€",
        "😀",
        "\ud800",
        "x" * 5000,
        "\x1b",
    ),
    *(b"", b"\xff\0", b"y" * 5000, bytearray(b"abc"), changed(bytearray(b"abcdef"), lambda b: b.pop(0))),
    *(
        [],
        [1, [2, (3,)]],
        list(range(1000)),
        loop,
        (),
        (1,),
        Point(1, [2]),
        time.gmtime(0),
        slice(1, None, 2),
    ),
    *({}, {"a": 1, 2: "b"}, churned(dict), churned(set), frozenset({1}), set(), churned(collections.deque)),
    *(collections.OrderedDict(a=1), collections.Counter("aab"), collections.defaultdict(list, a=[1])),
    *({1: 2}.keys(), {1: 2}.values(), {"token": "abc"}.items(), types.MappingProxyType({"a": 1})),
    *(Plain(), Plain(a=1, b=2), Plain(b=2, a=1), without(Plain(a=1, b=2), "a"), changed(Plain(a=3), vars)),
    *(vars(Plain(b=5, a=6)), Plain(**{f"f{n}": n for n in range(50)}), Plain(_private=Plain(), public=1)),
    *(
        Slotted(1, 2),
        changed(Mixed(1, 2), lambda m: setattr(m, "c", 3)),
        types.SimpleNamespace(a=1),
        object(),
    ),
    *(subclass(base, "12") for base in (int, float, str, list, tuple, set, ValueError, decimal.Decimal)),
    *(
        Colour.RED,
        Level.LOW,
        Bits.A | Bits.B,
        Bits(0),
        KeyError("k"),
        OSError(2, "gone"),
        int,
        Plain,
        sys,
        len,
    ),
    *(subclass, subclass.__code__, Plain().convert, [].append, functools.partial(len, 1), (n for n in "a")),
    *map(decimal.Decimal, ["0", "-1.50", "1E+30", "NaN", "-Infinity", "sNaN7", "1" * 50]),
    *(
        datetime.date(2020, 2, 29),
        datetime.time(1, 2, 3),
        datetime.timedelta(-1, 2, 3),
        datetime.datetime(*MOMENT),
    ),
    datetime.datetime(*MOMENT, datetime.timezone(datetime.timedelta(hours=-3.5))),
    datetime.time(1, tzinfo=datetime.UTC),
    *(
        datetime.datetime(*MOMENT, zoneinfo.ZoneInfo(key))
        for key in ["Europe/Paris"]
        if pathlib.Path("/usr/share/zoneinfo", key).exists()
    ),
    *(
        uuid.UUID(int=255),
        pathlib.Path("/a") / "b",
        pathlib.PureWindowsPath("c:/x"),
        open(__file__),
        socket.socket(),
    ),
    *(array.array(code, [1, 2]) for code in "bBhHiIlLqQfd"),
    *(threading.Lock(), held(threading.Lock()), threading.RLock(), held(threading.RLock(), 2), FOREVER),
    *(filled(queue.Queue), filled(queue.SimpleQueue), concurrent.futures.Future(), threading.main_thread()),
    *(np.arange(3).astype(code) for code in [*"?bBhiqQefdFDO", ">i4", "U3", "S2", "M8[ns]", "m8[D]"]),
    *(
        np.arange(12).reshape(3, 4)[::-1, ::2],
        np.zeros((100, 2)),
        np.array(1.5),
        np.zeros((0, 3)),
        np.ma.array([1]),
    ),
    *(
        np.float32(0.1),
        np.float64(2),
        np.int8(-3),
        np.uint64(2**63),
        np.True_,
        np.complex64(1j),
        np.str_("a"),
    ),
    *(
        np.datetime64("2020-01-02T03:04:05.123456789").astype(f"M8[{unit}]")
        for unit in ("D", "m", "s", "ms", "ns")
    ),
    *({"password": "hunter2!"}, "db://ann:swordfish@host/a", ["tool", "--token", "abcdef123"], ("hunter2!",)),
]


def park(*_):
    FOREVER.wait()


def holding(values):
    """A frame with each of the values in a variable."""
    names = ", ".join(f"v{n}" for n in range(len(values)))
    exec(f"def holds({names}): park()", scope := {"park": park})
    scope["holds"](*values)


def closures(argument):
    cell, empty, unbound = 1, 2, 3

    def inner():
        nonlocal empty
        del empty
        return [park(cell, argument) for cell_like in [types.CellType(5)]]

    del unbound
    inner()


def class_body():
    outer = 1

    class Body:
        attribute = outer
        [park() for hidden in "ab"]


def blocks(lock):
    @contextlib.contextmanager
    def managed():
        yield

    with lock, Plain(a=1), managed(), contextlib.ExitStack(), open(__file__, "rb"):
        try:
            raise KeyError("handled")
        except KeyError as error:
            Plain(b=2).convert(3)


def loops(three=3):
    def generated():
        for n in range(10, 20):
            yield str(n)

    for _ in range(2, 100, three):
        for _ in enumerate(zip("abc", reversed([1, 2, 3]), {1: 2, 3: 4}.items()), 5):
            for _ in generated():
                for _ in map(str, itertools.islice(itertools.chain([1, 2], (3, 4)), 3)):
                    for _ in csv.reader(open(__file__)):
                        for _ in np.arange(6).reshape(3, 2):
                            for _ in range(2**70):
                                for _ in map(park, collections.deque("ab")):
                                    pass


def hot(count):
    """By its last pass, its bytecode has been specialised."""
    total = 0
    for n in range(count):
        with Plain():
            total += len(str(n))
            if n == count - 2:
                park()


def for_the_jit(count, parks_at):
    total = 0
    for n in range(count):
        total += n
        if n == parks_at:
            park()


def is_in_machine_code(function):
    for offset in range(0, len(function.__code__.co_code), 2):
        with contextlib.suppress(ValueError, RuntimeError):  # There is no executor here, or no JIT at all.
            if _opcode.get_executor(function.__code__, offset).get_jit_code():
                return True
    return False


def traced():
    def trace(frame, event, argument):
        frame.f_trace_opcodes = frame.f_code.co_name == "hot"
        return trace

    sys.settrace(trace)
    hot(3)


def recurse(depth):
    return recurse(depth - 1) if depth else park()


class Built:
    def __init__(self):
        park()


async def tasks():
    async def numbers():
        for n in range(3):
            yield n
            await event.wait()

    async def consume():
        async with lock:
            async for n in numbers():
                pass

    async def join():
        await asyncio.gather(first, second)

    lock, event = asyncio.Lock(), asyncio.Event()
    first, second = asyncio.create_task(consume(), name="first"), asyncio.create_task(consume())
    await asyncio.gather(join(), asyncio.sleep(600), asyncio.to_thread(park))


def greenlets():
    def serve(order):
        with Plain(order=order):
            for _ in map(greenlet.getcurrent().parent.switch, "ab"):
                pass

    parked = [greenlet.greenlet(serve) for _ in range(3)]
    for order, one in enumerate(parked):
        one.switch(order)
    park()


JOBS = [
    *((holding, VALUES[start : start + 25]) for start in range(0, len(VALUES), 25)),
    *((closures, [1]), (class_body,), (blocks, threading.RLock()), (loops,), (hot, 20_000), (recurse, 200)),
    *((Built,), (asyncio.run, tasks()), (greenlets,)),
]
if "--traced" in sys.argv:
    JOBS.append((traced,))
if "--jit" in sys.argv:
    JOBS.append((for_the_jit, 20_000, 19_998))

for number, (job, *arguments) in enumerate(JOBS):
    threading.Thread(target=job, args=arguments, name=f"{job.__name__}-{number}", daemon=True).start()
announce(settle=True)
if "--jit" in sys.argv:
    # The JIT throws code away as other threads work and import. Nothing runs after this, so it stays.
    for_the_jit(100_000, parks_at=-1)
    print(is_in_machine_code(for_the_jit), flush=True)
time.sleep(600)
