"""Excerpts: a function that is run one real instruction at a time does what it does in one go."""

import contextlib
import sys
import types

import pytest

from frametools.bytecode.flow import Content, FrameShape
from frametools.bytecode.reentry import entry_shape, excerpt
from frametools.bytecode.transfers import EMPTY, Transfer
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
