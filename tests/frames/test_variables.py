import asyncio
import copy
import gc
import sys
import threading
import types
import weakref

import pytest

import frametools
from frametools import FrameBusyError, get_framelocals_mapping, get_local, get_locals
from frametools.bytecode.reentry import entry_shape, excerpt
from frametools.native.slots.frame_objects import current_frames
from tests.frames.helpers import (
    FREE_THREADED,
    INLINED,
    Blob,
    blocked,
    needs_inlining,
    pause,
    tracing,
    workload,
)


def by_name(target):
    """`get_locals` put together from `get_local`."""
    missing = object()
    names = {*get_locals(target), "unknown"}
    if isinstance(target, types.FrameType):
        names |= {*target.f_code.co_varnames, *target.f_code.co_cellvars, *target.f_code.co_freevars}
    return {name: value for name in names if (value := get_local(target, name, missing)) is not missing}


@pytest.fixture(params=[get_locals, by_name, lambda target: frametools.snapshot(target).locals])
def read(request):
    return request.param


def test_agrees_with_f_locals_at_every_line_of_real_workloads():
    compared, mismatches = [], []

    def hook(frame, event, arg):
        if event == "line":
            ours, theirs = get_locals(frame), dict(frame.f_locals)
            compared.append(len(ours))
            if {k: id(v) for k, v in ours.items()} != {k: id(v) for k, v in theirs.items()}:
                mismatches.append((frame.f_code.co_qualname, frame.f_lineno, ours.keys() ^ theirs.keys()))
        return hook

    run = workload()
    with tracing(hook):
        run()
    assert len(compared) > 3000 and sum(compared) > 10000
    # A class body's own cells are slots, which f_locals leaves out from 3.13.
    assert not [each for each in mismatches if each[2] != {"__classdict__"}]


def test_slot_order_cells_and_unbound_names(read):
    free, empty_free = 1, 0
    del empty_free

    def job(argument, captured_argument):
        local, deleted, own = 4, 5, 6
        del deleted
        lambda: (captured_argument, own, empty, free, empty_free)  # noqa: F821
        return read(sys._getframe()), list(get_framelocals_mapping(sys._getframe()))
        empty = 7

    seen, order = job(2, 3)
    assert seen == {"argument": 2, "captured_argument": 3, "local": 4, "own": 6, "free": 1, "read": read}
    assert order == ["argument", "captured_argument", "local", "own", "free", "read"]


@pytest.mark.parametrize("value", [types.CellType(1), types.CellType(), None, frametools.NULL, 0, 2**70])
def test_any_value_comes_back_as_it_is(read, value):
    def job(plain, captured):
        lambda: captured
        return read(sys._getframe())

    seen = job(value, value)
    assert seen["plain"] is value and seen["captured"] is value


@pytest.mark.parametrize("size", [0, 1, 2, 31, 32, 33, 64, 65, 300])
@pytest.mark.parametrize("ending", ["return read(frame())", "yield read(frame())"])
def test_any_number_of_slots(read, size, ending):
    scope = {"read": read, "frame": sys._getframe}
    exec("def f():\n" + "".join(f" v{i} = [{i}]\n" for i in range(size)) + f" {ending}", scope)
    result = scope["f"]()
    assert (next(result) if "yield" in ending else result) == {f"v{i}": [i] for i in range(size)}


def test_a_hot_function_whose_bound_names_keep_changing():
    def job(number, shared):
        lambda: shared
        if number % 500 > 300:
            extra = number
        if number % 700 > 500:
            del shared
        return sys._getframe()

    for number in range(2000):
        frame = job(number, [number])
        assert get_locals(frame) == dict(frame.f_locals)
    frame.clear()
    assert get_locals(frame) == {}


@pytest.mark.parametrize("by_frame", [False, True])
def test_a_hot_generator_whose_bound_names_keep_changing(by_frame):
    class Owner:
        def job(self, number, shared):
            first, é = [number], None
            if number % 500 > 300:
                extra = number
            last = lambda: (shared, super())
            if number % 700 > 500:
                del shared, first
            yield

    for number in range(2000):
        for generator in (Owner().job(number, [number]), (each for each in [number])):
            frame = generator.gi_frame
            next(generator)
            if number % 450 == 449 and sys.version_info >= (3, 13):
                frame.f_locals["added"] = number
            found = get_locals(frame if by_frame else generator)
            assert type(found) is dict and list(found.items()) == list(frame.f_locals.items())
            generator.close()
            assert get_locals(generator) == {}


def test_none_means_the_caller():
    def job(size):
        return get_locals(), get_locals(None), get_framelocals_mapping(None), get_local(None, "size")

    assert job(3) == ({"size": 3}, {"size": 3}, {"size": 3}, 3)


def test_generators_coroutines_and_async_generators(read):
    shared = 0

    def generator(a):
        b = shared
        yield

    async def coroutine(a):
        b = shared
        await pause()

    async def async_generator(a):
        b = shared
        await pause()
        yield

    for make in (generator, coroutine, async_generator):
        target = make(1)
        driver = target.asend(None) if make is async_generator else target
        frame = getattr(target, {generator: "gi_frame", coroutine: "cr_frame"}.get(make, "ag_frame"))
        assert read(target) == read(frame) == {"a": 1, "shared": 0}
        driver.send(None)
        assert read(target) == read(frame) == {"a": 1, "b": 0, "shared": 0}
        with pytest.raises(KeyError):
            driver.throw(KeyError())
        assert read(target) == {}


def test_a_running_generator_reads_itself(read):
    def stream(size):
        yield read(generator)["size"]

    generator = stream(3)
    assert next(generator) == 3


@pytest.mark.parametrize("steps", [0, 1])
def test_a_closed_generator_is_empty(read, steps):
    def stream(size):
        yield

    generator = stream([3])
    for _ in range(steps):
        next(generator)
    generator.close()
    assert read(generator) == get_framelocals_mapping(generator) == {}


def test_a_traceback_and_a_cleared_frame(read):
    free = 1

    def fail(size):
        raise KeyError(free)

    with pytest.raises(KeyError) as caught:
        fail(3)
    traceback = caught.tb.tb_next
    assert read(traceback) == {"size": 3, "free": 1}
    traceback.tb_frame.clear()
    assert read(traceback) == get_framelocals_mapping(traceback) == {}


@pytest.mark.parametrize("function", [get_locals, get_framelocals_mapping, lambda t: get_local(t, "a")])
@pytest.mark.parametrize("target", [1, "frame", by_name, by_name.__code__, KeyError(), iter([])])
def test_anything_else_is_a_type_error(function, target):
    with pytest.raises(TypeError, match=f"expected a frame.* not {type(target).__name__}"):
        function(target)


def test_an_impostor_is_not_taken_for_a_frame():
    class Impostor:
        __class__ = types.FrameType
        f_code = by_name.__code__

    with pytest.raises(TypeError, match="Impostor"):
        get_locals(Impostor())


def test_get_local_of_an_unbound_or_unknown_name():
    for name in ("later", "unknown", "pytest"):
        with pytest.raises(KeyError, match=name):
            get_local(None, name)
        assert get_local(None, name, None) is None
    with pytest.raises(TypeError, match="must be a str, not int"):
        get_local(None, 0)
    later = 1


def test_module_and_class_namespaces(read):
    scope = {"look": lambda: (read(sys._getframe(1)), get_framelocals_mapping(sys._getframe(1))), 1: 2}
    exec("size = 3; seen, slots = look()", scope)
    assert scope["seen"].keys() == {"__builtins__", "look", "size"} and scope["slots"] == {}
    free, look = 1, scope["look"]

    class Body:
        size = free
        seen, slots = look()

    assert Body.seen["size"] == 1 and "free" not in Body.seen
    assert Body.slots == {}


def test_a_namespace_runs_none_of_its_code(read):
    called = []

    def spy(name):
        return lambda self, *args: called.append(name) or getattr(super(type(self), self), name)(*args)

    methods = {
        name: spy(name) for name in ("__getitem__", "__iter__", "__len__", "keys", "items", "get", "copy")
    }

    class Mapping:
        __getitem__ = __setitem__ = __iter__ = keys = spy("mapping")

    for namespace, expected in [(type("Spy", (dict,), methods)(size=3), {"size": 3}), (Mapping(), {})]:
        with pytest.raises(ZeroDivisionError) as caught:
            exec("1 / 0", {}, namespace)
        called.clear()
        assert read(caught.tb.tb_next) == expected and not called


def test_a_comprehension_at_module_or_class_level(read):
    scope = {"look": lambda: (read(sys._getframe(1)).get("port"), get_framelocals_mapping(sys._getframe(1)))}
    exec("port = 1; seen = [look() for port in (7, 8)] + [look()]", scope)
    exec("class Body: port = 1; seen = [look() for port in (7, 8)] + [look()]", scope)
    for seen in (scope["seen"], scope["Body"].seen):
        assert [port for port, _ in seen] == [7, 8, 1]
        assert ("port" in seen[0][1]) is not INLINED  # a hidden slot


@pytest.mark.skipif(INLINED, reason="comprehensions are inlined")
def test_a_comprehension_frame_does_not_show_its_parent(read):
    outer = 1
    assert "outer" not in [read(sys._getframe()) for _ in [0]][0]


@needs_inlining
@pytest.mark.parametrize("value", ["plain", types.CellType("inside"), types.CellType()])
def test_a_comprehension_that_shadows_a_cell(read, value):
    def look():
        return read(sys._getframe(1))["item"]

    def own():
        item = "outer"
        lambda: item
        return [look(), *[look() for item in [value]], look()]

    def argument(item):
        lambda: item
        return [look(), *[look() for _ in [0] for item in [value]], look()]

    def captured():
        item = "outer"
        return [look(), *[(look(), lambda: item)[0] for item in [value]], look()]

    def nested():
        item = "outer"
        return [look(), *[([lambda: item for item in [0]], look())[1] for item in [value]], look()]

    def free():
        return [item, *[look() for item in [value]], look()]

    item = "outer"
    for before, during, after in (own(), argument("outer"), captured(), nested(), free()):
        assert before == after == "outer" and during is value


@pytest.mark.skipif(sys.version_info < (3, 13), reason="f_locals keeps no extra names")
def test_names_that_a_debugger_stored(read):
    def job(size):
        sys._getframe().f_locals["note"] = "mine"
        yield read(sys._getframe())["note"], get_framelocals_mapping(sys._getframe())

    def plain(size, read):
        sys._getframe().f_locals["note"] = "mine"
        return read(sys._getframe())

    generator = job(1)
    note, slots = next(generator)
    assert note == read(generator)["note"] == "mine" and "note" not in slots
    assert plain(1, read) == {"size": 1, "read": read, "note": "mine"}


def test_reading_keeps_no_value_frame_or_code_alive(read):
    scope = {"read": read, "sys": sys, "Blob": Blob, "weakref": weakref}
    exec(
        "def job(kept):\n"
        "    for dropped in [Blob()]: watch = weakref.ref(dropped); read(sys._getframe())\n"
        "    del dropped\n"
        "    return watch() is None",
        scope,
    )
    kept = Blob()
    watches = weakref.ref(kept), weakref.ref(scope["job"].__code__)
    assert scope.pop("job")(kept)
    del kept
    gc.collect()
    assert [watch() for watch in watches] == [None, None]


def test_a_debuggers_edit_survives_a_read(read):
    def job():
        retries = 3
        return retries

    def hook(frame, event, arg):
        if frame.f_code is job.__code__ and frame.f_lineno == job.__code__.co_firstlineno + 2:
            frame.f_locals["retries"] = 40
            read(frame)
        return hook

    with tracing(hook):
        assert job() == 40


def test_a_tracer_that_reads_does_not_roll_a_cell_back(read):
    status = "old"

    def job():
        return status

    def hook(frame, event, arg):
        nonlocal status
        if event == "line" and frame.f_code is job.__code__:
            read(frame)
            status = "new"
        return hook

    with tracing(hook):
        assert job() == "new"


def test_the_dict_from_locals_is_left_alone(read):
    def job(size):
        mine = locals()
        later = 1
        read(sys._getframe())
        return list(mine)

    assert sorted(job(1)) == ["read", "size"]


def test_a_frame_that_outlives_its_generator(read):
    def stream(tag):
        yield sys._getframe()

    for number in range(50):
        frame = next(stream(f"tag-{number}"))
        churn = [str(each) * 3 for each in range(50)]
        assert read(frame) in ({}, {"tag": f"tag-{number}"})


def test_the_result_is_a_plain_detached_dict(read):
    def job(step):
        seen = read(sys._getframe())
        step = 2
        seen["read"] = None
        return copy.copy(seen), type(seen), read

    assert job(1) == ({"step": 1, "read": None}, dict, read)


def test_a_frame_that_another_thread_is_running(read):
    def stream(gate):
        size = 3
        gate.acquire()
        yield

    def job(gate):
        generators.append(stream(gate))
        next(generators[0])

    generators = []
    with blocked(job) as thread:
        for target in (current_frames()[thread.ident], generators[0]):
            if FREE_THREADED:
                with pytest.raises(FrameBusyError, match="another thread is running .*stream"):
                    read(target)
            else:
                assert read(target)["size"] == 3
    assert issubclass(FrameBusyError, RuntimeError)


def test_suspended_and_finished_frames_are_readable_among_threads(read):
    async def wait(size):
        await asyncio.sleep(0)

    def finish(size):
        frames.append(sys._getframe())

    frames, coroutine = [], wait(3)
    for job in (lambda: coroutine.send(None), lambda: finish(3)):
        thread = threading.Thread(target=job)
        thread.start()
        thread.join()
    with blocked(lambda gate: gate.acquire()):
        assert [read(target)["size"] for target in (coroutine, coroutine.cr_frame, frames[0])] == [3, 3, 3]
    coroutine.close()


def test_an_argument_whose_cell_is_not_made_yet():
    """A compiled function's real bytecode announces its call before it makes its cells."""

    def capture(size):
        return lambda: size

    def hook(frame, event, arg):
        seen.append(get_locals(frame))

    code, seen = capture.__code__, []
    run = types.FunctionType(excerpt(code, 0, entry_shape(code), range(1000)).code, {})
    with tracing(hook):
        run((3,))
    assert seen[0] == {"size": 3}
