"""Compiles a function with the specialiser forced on, and says what became of it."""

import contextlib
import json

import frametools
from tests.processes import ROOT, output_of
from tests.specialiser.forcing import forced


def programs_of(compiled):
    handover = compiled.cache_clear.__self__.handover
    assert handover.specialising is not None and not handover.refusal, handover.refusal
    return [*handover.specialising.spells.programs.values()]


def place_of(spot):
    instruction = spot.profile.instructions[spot.offset]
    return f"{spot.profile.code.co_name}:{instruction.position[0]} {instruction.ops[0].name}"


def general_forms(compiled):
    programs = programs_of(compiled)
    assert programs
    return sorted(f"{place_of(spot)}: {why}" for each in programs for spot, why in each.general.items())


def fast_functions(compiled):
    """The names of those that are in its machine code."""
    return {spot.profile.code.co_name for each in programs_of(compiled) for spot in each.fast}


@contextlib.contextmanager
def specialised(function, *args, through=lambda function, args: function(*args), **forcing):
    """Gives the function, compiled after a call with those arguments, and the words for what happens next.

    The block has to run machine code. LLVM makes its least effort unless it is given a `level`.
    """
    with forced(**{"level": 0, **forcing}) as seen:
        compiled = frametools.compile(function)
        through(compiled, args)
        assert programs_of(compiled)
        seen.clear()
        yield compiled, seen
        assert "compiled" in seen


def result_in_child(function, *args, **env):
    """What a module's function returns in a process of its own. That and the arguments must suit JSON."""
    source = (
        "import faulthandler, json; faulthandler.enable()\n"
        f"from {function.__module__} import {function.__name__} as function\n"
        f"print(json.dumps(function(*{args!r})))"
    )
    return json.loads(output_of("-c", source, env=env, cwd=ROOT))
