"""Excerpts: a function that is run one real instruction at a time does what it does in one go."""

import contextlib
import sys
import types

import pytest

from frametools.bytecode.excerpting import Countdown
from frametools.bytecode.flow import Content, FrameShape
from frametools.bytecode.reentry import EVERYWHERE, entry_shape, excerpt
from frametools.bytecode.transfers import EMPTY, Transfer
from frametools.dispatch.entries import without_unbound
from tests.processes import python


class Base:
    def size(self):
        return 2


class Sample(Base):
    def run(self, items):
        log, scale = [], super().size()
        scaled = lambda x: x * scale
        with contextlib.suppress(KeyError), contextlib.nullcontext(5) as five:
            for index, item in enumerate(items):
                try:
                    quotient = five // item
                except ZeroDivisionError as error:
                    log.append(type(error))
                    continue
                finally:
                    log.append(index)
                log += [scaled(item) for item in range(quotient) if item or log]
                del quotient
            {}["missing"]
        while (scale := scale - 1) > -1:
            log.append(dict(a=scale, **{"b": f"{scale!r:>3}"}))
        return log, sorted(locals())


def in_excerpts(function, args, repeats, made):
    """Each excerpt is run `repeats` times over by later calls, so that the interpreter specialises it."""
    code = function.__code__
    for _ in range(repeats):
        place, state, steps = (0, entry_shape(code)), (*args, *function.__closure__), 0
        while True:
            if place not in made:
                part = excerpt(code, *place, span=())
                made[place] = (
                    types.FunctionType(part.code, globals(), None, None, function.__closure__),
                    part.exits,
                )
            result, steps = made[place][0](state), steps + 1
            if type(result) is not Transfer:
                break
            offset, shape = made[place][1][result[0]]
            values = iter(result[1])
            slots = [
                Content.NULL if held is Content.NULL or next(values) is EMPTY else Content.VALUE
                for held in shape.slots
            ]
            place = offset, FrameShape(tuple(slots), shape.stack)
            state = tuple(value for value in result[1] if value is not EMPTY)
    return result, steps


def check(traced):
    def reads_locals(frame, event, arg):
        frame.f_trace_opcodes = True
        dict(frame.f_locals)
        return reads_locals

    args = Sample(), [1, 0, 2]
    expected = Sample.run(*args)
    made = {}
    if traced:  # Making the excerpts under the trace function would take many times as long as running them.
        in_excerpts(Sample.run, args, repeats=1, made=made)
    sys.settrace(reads_locals if traced else None)
    result, steps = in_excerpts(Sample.run, args, repeats=3 if traced else 200, made=made)
    sys.settrace(None)
    assert result == expected and steps > 150


@pytest.mark.slow
@pytest.mark.parametrize("traced", [False, True])
def test_stepping_through_a_function(traced):
    finished = python("-X", "dev", "-c", f"from tests.bytecode.test_reentry import check; check({traced})")
    assert finished.returncode == 0, finished.stderr


@pytest.mark.parametrize(
    ("offset", "change"),
    [
        (0, {"stack": (Content.VALUE,)}),
        (0, {"slots": ()}),
        (0, {"slots": (Content.EITHER,)}),
        (1, {}),
        (10_000, {}),
    ],
)
def test_a_wrong_shape_is_refused(offset, change):
    code = (lambda x: x).__code__
    with pytest.raises(ValueError, match="doesn't fit|can't be entered"):
        excerpt(code, offset, entry_shape(code)._replace(**change), ())


def test_a_coroutine_is_refused_and_a_generator_has_no_exits():
    async def waits():
        pass

    with pytest.raises(ValueError, match="not a plain function"):
        excerpt(waits.__code__, 0, entry_shape(waits.__code__), ())
    code = (lambda: (yield)).__code__
    with pytest.raises(ValueError, match="can't hand its state back"):
        excerpt(code, 0, entry_shape(code), ())


def factors(n):
    found, d = [], 2
    while d * d <= n:
        while n % d == 0:
            found.append(d)
            n //= d
        d += 1
    return found, n


def three_deep(n):
    total = 0
    for i in range(n % 50):
        for j in range(i):
            if j % 5 == 4:
                continue
            while j > 20:
                j -= 7
            try:
                total += i // j
            except ZeroDivisionError:
                break
        else:
            total += 1000
    return total


@pytest.mark.parametrize("function", [factors, three_deep])
@pytest.mark.parametrize("count", [1, 3])
def test_counted_loops_give_the_same_and_come_to_their_exits(function, count):
    code, countdown, made, exits = function.__code__, Countdown(count), {}, 0
    for n in 1, 49, 2**200, 97 * 10007**2:
        place, state = (0, entry_shape(code)), (n,)
        while True:
            part = made[place] = made.get(place) or excerpt(code, *place, EVERYWHERE, countdown=countdown)
            if type(result := types.FunctionType(part.code, globals())(state)) is not Transfer:
                break
            offset, shape = part.exits[result[0]]
            shape, state = without_unbound(shape, result[1])
            place, exits = (offset, shape), exits + 1
        assert result == function(n)
    assert exits > 3
