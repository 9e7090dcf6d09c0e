"""Safety under concurrency. Each test runs on the interpreter that runs pytest, in a process of its own."""

import os
import signal
import sys
import textwrap

import pytest

from tests.processes import ROOT, python

SECONDS = os.environ.get("FRAMETOOLS_STRESS_SECONDS", "0.6")


def run(*arguments):
    return python("-X", "faulthandler", *arguments, env={"PYTHONMALLOC": "debug"}, timeout=600)


def stress(*arguments):
    return run(str(ROOT / "tests/frames/stress.py"), *arguments)


def passes(source):
    result = run("-c", "import gc, sys, frametools\n" + textwrap.dedent(source))
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize("reader", ["variables", "snapshots"])
@pytest.mark.parametrize("disturbance", ["none", "signals", "finalizers", "opcodes", "branches"])
def test_no_crash_no_wrong_object_and_no_leak(reader, disturbance):
    if disturbance == "branches" and sys.version_info < (3, 12):
        pytest.skip("needs sys.monitoring")
    if disturbance == "signals" and not hasattr(signal, "setitimer"):
        pytest.skip("needs an interval timer")
    result = stress(reader, disturbance, SECONDS)
    assert (result.returncode, result.stderr) == (0, "")


def test_the_naive_reader_fails_the_same_test():
    result = stress("naive", "none", "60")
    assert result.returncode < 0 or "wrong object" in result.stderr, result.stderr


def test_a_trace_function_that_moves_the_frame_at_every_opcode_of_the_reader():
    passes("""
        from tests.frames.stress import Value, check, check_snapshot, stream

        def churn():
            while True:
                v_a, v_b = Value("v_a"), Value("v_b")
                yield
                del v_a
                yield

        for last in range(0, 900, 7):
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
            except frametools.FrameBusyError:
                pass
            if events < last:
                gate.release()
            thread.join()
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
