import contextlib
import dataclasses
import gc
import io
import linecache
import pickle
import queue
import sys
import textwrap
import threading
import types
import weakref

import pytest

from frametools import NULL, snapshot
from frametools.native.slots.frame_objects import current_frames
from tests.frames.helpers import Blob, Manager, blocked, needs_gil, needs_inlining, pause, progress, tracing
from tests.processes import output_of


def managers(taken):
    return [context.manager for context in taken.contexts]


def source(located):
    return linecache.getline(located.location.filename, located.location.lineno).strip()


def caller(depth=1):
    return snapshot(sys._getframe(depth))


def test_code_function_location_locals_and_cells():
    def make(free):
        def job(size):
            lambda: (size, empty)
            return snapshot(), free
            empty = 0

        return job

    make(1)
    job = make(2)
    taken, _ = job(3)
    assert taken.function is job and taken.code is job.__code__ and taken.readable
    assert source(taken) == "return snapshot(), free"
    assert taken.location.end_col_offset - taken.location.col_offset == len("snapshot()")
    assert taken.locals == {"size": 3, "free": 2}
    assert list(taken.cells) == ["size", "empty", "free"] and taken.cells["free"] is job.__closure__[0]
    assert (taken.stack, taken.contexts, taken.loops) == ((), (), ())
    assert repr(taken).startswith("<Snapshot of test_code_function")
    with pytest.raises(dataclasses.FrozenInstanceError):
        taken.locals = {}


def test_it_holds_values_and_not_the_frame():
    def job():
        value = Blob()
        watch = weakref.ref(value)
        taken = snapshot()
        later = Blob()
        return taken, watch, weakref.ref(later)

    taken, value, later = job()
    gc.collect()
    assert value() is taken.locals["value"] and later() is None


def test_the_stack_lies_below_the_running_instructions_operands():
    def last(*args):
        return args[-1]

    first, second = Blob(), Blob()
    stack = last(first, second, snapshot()).stack[-4:]
    assert set(stack[:2]) == {last, NULL} and stack[2:] == (first, second)
    assert repr(NULL) == "NULL" and pickle.loads(pickle.dumps(NULL)) is NULL


def test_a_suspended_generator_shows_its_whole_stack():
    def stream(value):
        return [value, 2, (yield)]

    generator = stream("a")
    assert snapshot(generator).stack == () and source(snapshot(generator)) == "def stream(value):"
    next(generator)
    assert snapshot(generator).stack == ("a", 2) and "yield" in source(snapshot(generator))
    generator.close()
    taken = snapshot(generator)
    assert (taken.code, taken.function, taken.locals, taken.stack) == (stream.__code__, None, {}, ())


def test_contexts_outermost_first():
    lock, file, plain = threading.RLock(), io.StringIO(), Manager()
    with lock:
        with file, plain, contextlib.ExitStack() as stack:
            taken = snapshot()
        after = snapshot()
    assert managers(taken) == [lock, file, plain, stack] and managers(after) == [lock]
    assert source(taken.contexts[0]) == "with lock:" and source(taken.contexts[1]).startswith("with file")
    assert not any(context.is_async for context in taken.contexts)


def test_async_with_and_async_for():
    async def numbers():
        yield 1

    async def job(outer, inner):
        async with outer:
            with inner:
                async for _ in numbers():
                    await pause()

    outer, inner = Manager(), Manager()
    coroutine = job(outer, inner)
    coroutine.send(None)
    taken = snapshot(coroutine)
    assert [(each.manager, each.is_async) for each in taken.contexts] == [(outer, True), (inner, False)]
    assert progress(taken) == [(None, None)] and source(taken.loops[0]).startswith("async for")


def test_a_manager_that_cannot_be_told_is_none():
    class Static(Manager):
        __exit__ = staticmethod(lambda *error: False)

    class OnClass(Manager):
        __exit__ = classmethod(lambda *error: False)

    class Borrowing(Manager):
        __exit__ = types.MethodType(lambda *error: False, Manager())

    with Static(), OnClass(), Borrowing():
        assert managers(snapshot()) == [None] * 3


@pytest.mark.parametrize("ending", ["pass", "return 1", "raise KeyError", "break"])
@pytest.mark.parametrize("kind", ["", "async "])
def test_a_block_is_not_active_inside_its_enter_or_exit(ending, kind):
    class Spy:
        def __enter__(self):
            seen.append(caller(2))

        def __exit__(self, *error):
            seen.append(caller(2))
            return True

        async def __aenter__(self):
            seen.append(caller(2))

        async def __aexit__(self, *error):
            seen.append(caller(2))
            return True

    seen, outer, scope = [], Manager(), {}
    exec(f"async def f(a, b):\n with a:\n  for _ in 'x':\n   {kind}with b: {ending}", scope)
    with pytest.raises(StopIteration):
        scope["f"](outer, Spy()).send(None)
    assert [(managers(taken), progress(taken)) for taken in seen] == [([outer], [(1, 1)])] * 2


def test_handlers_and_finally_blocks():
    def job(outer, inner, seen):
        with outer:
            for _ in "ab":
                try:
                    try:
                        with inner:
                            for _ in "xyz":
                                raise KeyError
                    finally:
                        seen.append(snapshot())
                except KeyError:
                    seen.append(snapshot())
                    with inner:
                        seen.append(snapshot())
                try:
                    raise ExceptionGroup("", [KeyError()])
                except* KeyError:
                    seen.append(snapshot())
                try:
                    return [seen]
                finally:
                    seen.append(snapshot())

    outer, inner, seen = Manager(), Manager(), []
    job(outer, inner, seen)
    assert [managers(taken) for taken in seen] == [[outer], [outer], [outer, inner], [outer], [outer]]
    assert [progress(taken) for taken in seen] == [[(1, 2)]] * 5
    assert any(isinstance(entry, KeyError) for entry in seen[0].stack)


@needs_inlining
def test_an_inlined_comprehension():
    for _ in "a":
        seen = [caller() for row in ["xy", "z"] for letter in row]
    assert [progress(taken)[1:] for taken in seen] == [[(1, 2), (1, 2)], [(1, 2), (2, 2)], [(2, 2), (1, 1)]]
    assert [taken.locals["letter"] for taken in seen] == ["x", "y", "z"]


def test_after_the_interpreter_has_specialised_the_code():
    def job(lock, items, look):
        with lock:
            for number in range(3):
                for _ in items:
                    seen = look() if number == 1 else None
                    if seen:
                        return seen

    lock = threading.Lock()
    for _ in range(3000):
        job(lock, [1, 2], int)
    for look in (snapshot, caller, type("ThroughC", (), {"__new__": lambda cls: snapshot(sys._getframe(1))})):
        for _ in range(100):
            taken = job(lock, [1, 2], look)
            assert (managers(taken), progress(taken)) == ([lock], [(2, 3), (1, 2)])


@needs_gil
@pytest.mark.parametrize("keep_errors", [False, True])
def test_a_frame_blocked_in_a_c_call(keep_errors):
    def job(gate):
        with lock:
            for number in range(10):
                try:
                    int("x")
                except ValueError as error:
                    errors.append(error if keep_errors else None)
                if number == 4:
                    gate.acquire()

    lock, errors = threading.Lock(), []
    with blocked(job) as thread:
        taken = snapshot(current_frames()[thread.ident])
    assert (managers(taken), progress(taken), source(taken)) == ([lock], [(5, 10)], "gate.acquire()")


@needs_gil
def test_a_blocked_frame_whose_stack_merely_looks_like_that_of_an_unwinding_one():
    def job(gate):
        try:
            raise KeyError
        except KeyError:
            for _ in "ab":
                with lock:
                    [gate, gate, gate, gate, gate, gate].clear(), (lock, gate, gate, gate, gate)
                    gate.acquire()
                    return

    lock = threading.Lock()
    with blocked(job) as thread:
        taken = snapshot(current_frames()[thread.ident])
    assert (managers(taken), progress(taken)) == ([lock], [(1, 2)])


def test_a_loop_that_is_waiting_for_its_next_item():
    def items():
        yield caller(2)

    for _ in "ab":
        for taken in items():
            assert progress(taken)[1] == (None, None) and isinstance(taken.stack, tuple)
    for _, taken in enumerate(items()):
        assert progress(taken) == [(0, None)] and any(type(entry) is enumerate for entry in taken.stack)
    for _, taken in zip("ab", items(), strict=False):
        assert progress(taken) == [(1, None)]


def test_the_search_for_a_traceback_runs_no_user_code():
    class Proxy:
        __slots__ = ("frame",)
        __class__ = property(lambda self: asked.append(self))

    asked, proxy = [], Proxy()
    proxy.frame = sys._getframe()
    for _ in "ab":
        (taken,) = map(snapshot, [proxy.frame])
    del proxy.frame
    assert progress(taken) == [(2, 2)] and not asked


@needs_gil
def test_a_range_that_another_thread_moves_at_every_opcode_of_the_reader():
    """From 3.12 the total is worked out from two fields of the iterator, which must be of one moment."""

    def job():
        for _ in range(10**6):
            arrived.put(None)
            if not orders.get():
                return

    def trace(frame, event, argument):
        frame.f_trace_opcodes = True
        if "progress" in frame.f_code.co_filename or "internals" in frame.f_code.co_filename:
            orders.put(True), arrived.get()
        return trace

    arrived, orders = queue.SimpleQueue(), queue.SimpleQueue()
    (thread := threading.Thread(target=job)).start()
    try:
        arrived.get()
        frame = current_frames()[thread.ident]
        with tracing(trace):
            ((position, total),) = progress(snapshot(frame))
    finally:
        orders.put(False)
        thread.join()
    assert total == 10**6 and position > 10


DEAD_ENTRIES = {
    # The interpreter puts off freeing a deep structure until its owner's memory has gone.
    "a finalizer after the iterator is freed": """
        class Last:
            def __del__(self):
                print(frametools.snapshot(sys._getframe(1)).stack == ())
        class Empty:
            def __init__(self):
                self.chain = Last()
                for _ in range(20_000):
                    self.chain = [self.chain]
            def __iter__(self):
                return self
            def __next__(self):
                raise StopIteration
        def loop():
            for _ in Empty():
                pass
            for _ in enumerate(Empty()):
                pass
            yield from Empty()
        list(loop())
    """,
    "a trace function that raises at a yield": """
        def numbers():
            try:
                yield 1
            except KeyError:
                (lambda: None)()
                for _ in "ab":
                    print(*[taken.loops[0].total == 2 for taken in map(frametools.snapshot, [generator])])
        def hook(frame, event, arg):
            if event == "return":
                raise KeyError
            return hook
        generator = numbers()
        frametools.snapshot(generator)
        sys.settrace(hook)
        try:
            list(generator)
        except KeyError:  # before 3.12 the generator doesn't get to catch it
            print(True)
    """,
}


@pytest.mark.parametrize("case", DEAD_ENTRIES)
def test_no_dead_stack_entry_is_followed(case):
    program = "import sys, frametools" + textwrap.dedent(DEAD_ENTRIES[case])
    assert set(output_of("-X", "dev", "-c", program).split()) == {"True"}


def test_a_traceback_has_its_variables_and_no_stack():
    def fail(size):
        with Manager():
            for _ in "ab":
                raise KeyError

    with pytest.raises(KeyError) as caught:
        fail(3)
    taken = snapshot(caught.tb.tb_next)
    assert source(taken) == "raise KeyError" and taken.locals["size"] == 3 and taken.function is fail
    assert (taken.stack, taken.contexts, taken.loops) == ((), (), ())
    assert source(snapshot(caught.tb)) == "fail(3)"


def test_a_frame_that_an_exception_is_leaving_has_no_blocks():
    def fail():
        with Manager():
            for _ in "ab":
                raise KeyError

    def hook(frame, event, arg):
        if event == "return" and frame.f_code is fail.__code__:
            seen.append(snapshot(frame))
        return hook

    seen = []
    with pytest.raises(KeyError), tracing(hook):
        fail()
    assert [(taken.stack, taken.contexts, taken.loops) for taken in seen] == [((), (), ())]


@pytest.mark.skipif(sys.version_info < (3, 12), reason="needs sys.monitoring")
def test_an_exception_on_its_way_to_a_handler_is_not_taken_for_a_manager():
    def fail(manager):
        try:
            with manager:
                raise KeyError
        except KeyError:
            pass

    def handled(code, *_):
        if code is fail.__code__:
            seen.extend(managers(caller(2)))

    seen, manager, monitoring = [], Manager(), sys.monitoring
    monitoring.use_tool_id(2, "test")
    monitoring.register_callback(2, monitoring.events.EXCEPTION_HANDLED, handled)
    monitoring.set_events(2, monitoring.events.EXCEPTION_HANDLED)
    try:
        fail(manager)
    finally:
        monitoring.set_events(2, 0)
        monitoring.free_tool_id(2)
    assert seen and set(seen) <= {manager, None}


def test_a_made_up_traceback_keeps_its_line():
    for offset in (-1, 0, 10**6):
        assert snapshot(types.TracebackType(None, sys._getframe(), offset, 7)).location.lineno == 7


def test_a_bad_target():
    with pytest.raises(TypeError, match="expected a frame.*not int"):
        snapshot(1)
