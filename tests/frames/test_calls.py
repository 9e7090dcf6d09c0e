import collections
import gc
import linecache
import math
import re
import sys
import threading
import weakref

import pytest

from frametools import watch_calls
from tests.frames.helpers import Blob, tracing


def watched(function, *args):
    with watch_calls(function) as calls:
        function(*args)
    return [(call.callee, call.args, call.kwargs) for call in calls]


def anything(*args, **kwargs):
    return len(args)


class Thing:
    def method(self, *args, **kwargs):
        pass

    @classmethod
    def on_class(cls, size):
        pass

    @staticmethod
    def static(size):
        pass


def test_a_c_method_that_needs_its_defining_class():
    pattern = re.compile("a")
    assert watched(lambda: pattern.match("a")) == [(pattern.match, ("a",), {})]


@pytest.mark.parametrize("warm_up", [0, 200])
def test_every_form_of_call(warm_up):
    def job(items, thing, bound):
        math.hypot(3, len(items))
        sorted(items, key=abs, reverse=True)
        items.count(1)
        items.__len__()
        thing.method(1, size=2)
        bound(1)
        Thing.method(thing)
        Thing.on_class(1)
        thing.static(1)
        anything(*items)
        anything(0, *items, size=1, **{"colour": 2})
        thing.method(**{"size": 1})
        isinstance(None, int)
        None.__repr__()
        Blob()

    items, thing = [1, 2], Thing()
    for _ in range(warm_up):
        job(items, thing, thing.method)
    assert watched(job, items, thing, thing.method) == [
        (len, (items,), {}),
        (math.hypot, (3, 2), {}),
        (sorted, (items,), {"key": abs, "reverse": True}),
        (items.count, (1,), {}),
        (items.__len__, (), {}),
        (thing.method, (1,), {"size": 2}),
        (thing.method, (1,), {}),
        (Thing.method, (thing,), {}),
        (Thing.on_class, (1,), {}),
        (Thing.static, (1,), {}),
        (anything, (1, 2), {}),
        (anything, (0, 1, 2), {"size": 1, "colour": 2}),
        (thing.method, (), {"size": 1}),
        (isinstance, (None, int), {}),
        (None.__repr__, (), {}),
        (Blob, (), {}),
    ]


def test_locations_methods_and_calls_that_raise():
    class Parser:
        def parse(self, text):
            return int(text)

    with pytest.raises(ValueError), watch_calls(Parser().parse) as calls:
        Parser().parse("x")
    (call,) = calls
    line = linecache.getline(call.location.filename, call.location.lineno)
    assert line[call.location.col_offset : call.location.end_col_offset] == "int(text)" and call.args == (
        "x",
    )


def test_a_decorator_gets_its_function_as_an_argument():
    def job():
        @anything
        def inner():
            pass

    ((callee, (argument,), _),) = watched(job)
    assert callee is anything and argument.__name__ == "inner"


def test_a_lone_star_is_never_consumed():
    def job(items):
        assert anything(*items) == 2

    pair = collections.namedtuple("Pair", "a b")(0, 1)
    for items, expected in [(iter([0, 1]), None), (range(2), (0, 1)), (pair, (0, 1))]:
        assert watched(job, items) == [(anything, expected, {})]


def test_only_the_functions_own_code_and_only_within_the_block():
    def make():
        def job(size):
            return anything(size), [abs(n) for n in [size]]

        return job

    job, twin = make(), make()
    with watch_calls(job) as calls:
        job(1), twin(2)
    job(3)
    assert [(call.callee, call.args) for call in calls] == [(anything, (1,)), (abs, (1,))]


def test_a_generator_that_began_earlier_and_ends_later():
    def stream():
        for number in (1, 2, 3):
            yield abs(number)

    generator = stream()
    next(generator)
    with watch_calls(stream) as calls:
        next(generator)
    next(generator)
    assert [call.args for call in calls] == [(2,)]


def test_a_call_with_an_extended_argument():
    scope = {"anything": anything}
    exec("def job():\n" + "".join(f" x = {n}.5\n" for n in range(300)) + " anything(x, size=x)", scope)
    assert watched(scope["job"]) == [(anything, (299.5,), {"size": 299.5})]


def test_watches_nest_and_leave_nothing_behind():
    def job(size):
        abs(size)

    tracer = sys.gettrace()
    with watch_calls(job) as outer:
        with watch_calls(job) as inner, watch_calls(anything) as other:
            job(1)
        job(2)
    assert [[call.args for call in calls] for calls in (outer, inner, other)] == [[(1,), (2,)], [(1,)], []]
    assert sys.gettrace() is tracer
    if sys.version_info >= (3, 12):
        assert "frametools" not in map(sys.monitoring.get_tool, range(6))
    watch = weakref.ref(job)
    del job
    gc.collect()
    assert watch() is None


def test_another_tracer_sees_what_it_would_have_seen():
    def job():
        size = abs(1)
        return anything(size)

    def hook(frame, event, arg):
        if frame.f_code in (job.__code__, anything.__code__):
            events.append((event, frame.f_lineno))
            return hook

    events = []
    with tracing(hook):
        job()
        expected, events[:] = events[:], []
        assert len(watched(job)) == 2
    assert events == expected


@pytest.mark.skipif(sys.version_info < (3, 12), reason="a trace function belongs to one thread")
def test_calls_in_other_threads():
    def job():
        abs(1)

    with watch_calls(job) as calls:
        thread = threading.Thread(target=job)
        thread.start()
        thread.join()
    assert [call.callee for call in calls] == [abs]


@pytest.mark.parametrize("target", [len, Thing, 1, None])
def test_only_python_functions_can_be_watched(target):
    with pytest.raises(TypeError, match=f"needs a Python function or method, not {type(target).__name__}"):
        watch_calls(target)
