"""Safety under concurrency. Each test runs on the interpreter that runs pytest, in a process of its own."""

import os
import signal
import sys
import textwrap

import pytest

from tests.processes import ROOT, python

SECONDS = os.environ.get("FRAMETOOLS_STRESS_SECONDS", "0.6")


def run(*arguments):
    return python("-X", "faulthandler", *arguments, env={"PYTHONMALLOC": "debug"}, timeout=120)


def stress(*arguments):
    return run(str(ROOT / "tests/frames/stress.py"), *arguments)


def passes(source):
    result = run("-c", "import gc, sys, frametools\n" + textwrap.dedent(source))
    assert (result.returncode, result.stderr) == (0, ""), result.stderr


@pytest.mark.slow
@pytest.mark.parametrize("reader", ["variables", "snapshots"])
@pytest.mark.parametrize("disturbance", ["none", "signals", "finalizers", "opcodes", "branches"])
def test_no_crash_no_wrong_object_and_no_leak(reader, disturbance):
    if disturbance == "branches" and sys.version_info < (3, 12):
        pytest.skip("needs sys.monitoring")
    if disturbance == "signals" and not hasattr(signal, "setitimer"):
        pytest.skip("needs an interval timer")
    result = stress(reader, disturbance, SECONDS)
    assert (result.returncode, result.stderr) == (0, ""), result.stderr


@pytest.mark.slow
def test_the_naive_reader_fails_the_same_test():
    result = stress("naive", "none", "60")
    assert result.returncode < 0 or "wrong object" in result.stderr, result.stderr


@pytest.mark.parametrize("earlier_reads", [0, 130])
def test_a_trace_function_that_moves_the_frame_at_every_opcode_of_the_reader(earlier_reads):
    passes(f"""
        from tests.frames.stress import Value, check, check_snapshot, stream

        def churn():
            while True:
                v_a, v_b = Value("v_a"), Value("v_b")
                yield
                del v_a
                yield

        next(warm := churn())
        for _ in range({earlier_reads}):
            frametools.get_locals(warm)
        for last in range(120) if {earlier_reads} else range(0, 900, 7):
            generator = churn()
            frame, events = generator.gi_frame, 0

            def trace(traced, event, arg):
                global events
                traced.f_trace_opcodes = True
                events += 1
                next(generator, None) if events <= last else generator.close()
                return trace

            sys._getframe().f_trace_opcodes = True
            sys.settrace(trace)
            seen = frametools.get_locals(frame), frametools.snapshot(generator)
            sys.settrace(None)
            check(seen[0])
            check_snapshot(seen[1])
            assert events > 100
    """)


def test_a_hot_function_that_returns_at_every_opcode_of_the_reader():
    passes("""
        import queue, threading
        from tests.frames.stress import Value, check
        from tests.processes import HAS_GIL

        def job(started, gate):
            v_a, v_b = Value("v_a"), Value("v_b")
            started.put(sys._getframe())
            gate.acquire()
            v_a = Value("v_a")
            del v_b

        def trace(traced, event, arg):
            global events
            traced.f_trace_opcodes = True
            events += 1
            if events == last:
                gate.release()
                thread.join()
            return trace

        answers = 0
        for last in range(1, 150):
            started, gate, events = queue.SimpleQueue(), threading.Lock(), 0
            gate.acquire()
            thread = threading.Thread(target=job, args=(started, gate))
            thread.start()
            frame = started.get()
            try:
                for _ in range(130):
                    frametools.get_locals(frame)
                sys._getframe().f_trace_opcodes = True
                sys.settrace(trace)
                seen = frametools.get_locals(frame)
                sys.settrace(None)
                check(seen)
                assert "v_a" in seen
                answers += 1
            except frametools.FrameBusyError:
                pass
            if events < last:
                gate.release()
            thread.join()
        assert answers > 100 or not HAS_GIL, answers  # Without the GIL, another thread's frames are busy.
    """)


@pytest.mark.parametrize("read", ["walk(thread)", "walk(top)", "walk_threads()", "get_locals(generator)"])
def test_a_collection_at_every_allocation_of_the_reader_ends_the_frame(read):
    passes(f"""
        import queue, threading
        from frametools import get_locals, walk
        from frametools.frames.walking import walk_threads
        from tests.frames.stress import Value, check

        def descend(depth):
            v_own = Value("v_own")
            if depth:
                return descend(depth - 1)
            started.put(sys._getframe() if "top" in {read!r} else None)
            gate.acquire()

        def stream():
            v_a, v_b = Value("v_a"), Value("v_b")
            yield

        def finish(*event):
            gc.callbacks.clear()
            generator.close()
            gate.release()
            thread.join()

        next(generator := stream())
        for _ in range(130):
            get_locals(generator), walk()
        for allocations in range(1, 40):
            started, gate = queue.SimpleQueue(), threading.Lock()
            gate.acquire()
            thread = threading.Thread(target=descend, args=[6])
            thread.start()
            top = started.get()
            next(generator := stream())
            gc.collect(0)
            spare = [[] for _ in range(100)]  # a list that is reused doesn't count as an allocation
            gc.set_threshold(gc.get_count()[0] + allocations)
            gc.callbacks.append(finish)
            seen = {read}
            gc.set_threshold(10_000)
            if gc.callbacks:
                finish()
            if type(seen) is list:
                for taken in seen:
                    check(taken.locals)
            elif "get_locals" in {read!r}:
                check(seen)
            assert gc.isenabled()
        gc.disable()
        walk(), walk_threads(), get_locals(generator)
        assert not gc.isenabled()
    """)


def test_reading_a_generator_while_closing_it_frees_its_variables():
    passes("""
        class Spy:
            def __del__(self):
                seen.extend([frametools.get_locals(frame), frametools.snapshot(generator).locals])

        def stream():
            before, spy, after = ["before"], Spy(), ["after"]
            yield

        seen, generator = [], stream()
        frame = generator.gi_frame
        next(generator)
        generator.close()
        frame.clear()
        assert len(seen) == 2
        for variables in seen:
            assert all(value == [name] for name, value in variables.items())
    """)


@pytest.mark.parametrize("failure", ["int('x')", "raise", "with Manager(): int('x')"])
def test_a_frame_that_an_exception_is_unwinding_shows_no_dead_entry(failure):
    passes(f"""
        class Manager:
            __enter__ = __exit__ = lambda *args: None

        class Spy:
            __iter__ = __next__ = lambda self: self
            def __del__(self):
                decoy = iter([0] * 7)  # takes the place of the freed inner iterator
                seen.append([(loop.position, loop.total) for loop in frametools.snapshot(frame).loops])

        def doomed():
            global frame
            frame = sys._getframe()
            for _ in Spy():
                for _ in [1, 2, len(seen)]:
                    {failure}

        seen = []
        try:
            raise KeyError
        except KeyError:
            try:
                doomed()
            except (KeyError, ValueError):
                pass
        assert len(seen) == 1 and set(seen[0]) <= {{(None, None)}}, seen
    """)


DROPPED_TRACEBACKS = {
    "by __exit__": "with Dropper():\n for _ in [1, 2, len(seen)]: int('x')",
    "by the inner of two": "with Manager(), Dropper(): int('x')",
    "by the outer of two": "with Dropper(), Manager(): int('x')",
    "in an except clause": "try: int('y')\nexcept ValueError as error:\n with Dropper(): int('x')",
    "in a finally clause": "try: int('y')\nfinally:\n with Dropper(): int('x')",
    "far into a function": "len(seen)\n" * 100 + "with Dropper(): int('x')",
    "above a deep structure": "for _ in Deep():\n with Dropper(): int('x')",
}


@pytest.mark.parametrize("case", DROPPED_TRACEBACKS)
def test_an_unwinding_frame_shows_no_dead_entry_once_its_traceback_is_dropped(case):
    body = "def doomed():\n for _ in Spy():\n" + textwrap.indent(DROPPED_TRACEBACKS[case], "  ")
    passes(f"""
        def look():
            decoys = [(iter([0] * 7), Manager().__enter__) for _ in range(9)]  # reuse what was freed
            frame = sys._getframe()
            while frame.f_code is not doomed.__code__:
                frame = frame.f_back
            seen.append(tuple(map(type, frametools.snapshot(frame).stack)))

        class Manager:
            __enter__ = __exit__ = lambda *args: None

        class Spy:
            __iter__, __next__ = lambda self: self, lambda self: 0
            __del__ = lambda self: look()

        class Dropper(Manager, Spy):
            def __exit__(self, kind, error, traceback):
                error.__traceback__ = None

        class Deep:  # CPython frees the far end of a long chain after the chain's owner has gone
            __iter__, __next__ = lambda self: self, lambda self: 0
            def __init__(self):
                self.chain = Spy()
                for _ in range(200):
                    self.chain = [self.chain]

        exec({body!r})
        seen = []
        try:
            doomed()
        except ValueError:
            pass
        if sys.version_info < (3, 14):
            assert len(seen) >= 2 and set(seen) == {{()}}, seen
        else:  # the stack top is recorded, so the entries that remain are shown
            assert len(seen) >= 2 and type(iter([])) not in sum(seen, ())
    """)


def test_a_loop_that_is_freeing_its_exhausted_iterator():
    passes("""
        class Spy:
            __iter__ = lambda self: self
            def __next__(self):
                raise StopIteration
            def __del__(self):
                seen.append(frametools.snapshot(sys._getframe(1)).stack)

        def loop():
            for _ in enumerate(Spy()):
                pass

        seen = []
        loop()
        assert seen == [()], seen
    """)


def test_an_interrupt_during_a_read_leaves_tracing_working():
    passes("""
        class Stop(Exception):
            pass

        def sample():
            yield

        for limit in range(1, 250):
            events = 0

            def trace(frame, event, arg):
                global events
                frame.f_trace_opcodes = True
                events += 1
                if events == limit:
                    raise Stop
                return trace

            generator = sample()
            frametools.get_locals(generator)
            sys._getframe().f_trace_opcodes = True
            sys.settrace(trace)
            try:
                frametools.get_locals(generator)
            except Stop:
                pass
            calls = []
            sys.settrace(lambda *event: calls.append(event))
            next(generator)
            sys.settrace(None)
            assert calls
    """)
