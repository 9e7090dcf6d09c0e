"""The lowering, against CPython's own account of every code object in the standard library."""

import dis
import gc
import weakref

import pytest

from frametools.bytecode.assembly import Assembler
from frametools.bytecode.flow import stack_depths
from frametools.bytecode.lowering import lower
from frametools.bytecode.operations import stack_effect
from frametools.tracer import capture
from frametools.tracer.interpreter import HANDLERS
from tests.bytecode.library import library, nested

# `dis` leaves out the value that a generator is started with, and from 3.14 the one that is returned.
MISCOUNTED = {"RETURN_GENERATOR", "RETURN_VALUE"}
TAKES_ARGUMENT = frozenset(getattr(dis, "hasarg", range(dis.HAVE_ARGUMENT, 256)))


def real_effect(instruction, jumping):
    parts = [(dis.opmap[name], arg) for name, arg in instruction.raw]
    return sum(dis.stack_effect(op, arg if op in TAKES_ARGUMENT else None, jump=jumping) for op, arg in parts)


def reassembled(code):
    out = Assembler(code)
    for instruction in lower(code).instructions.values():
        out.label(instruction.offset)
        out.position, out.catch = instruction.position, instruction.handler
        for name, arg in instruction.raw:
            out.emit(name, arg, instruction.target)
    return out.finish()


def meaning(code):
    """Without the offsets, which depend on how many prefixes the compiler left."""
    instructions = list(lower(code).instructions.values())
    number = {instruction.offset: n for n, instruction in enumerate(instructions)}
    return [
        (
            [name for name, _ in each.raw],
            each.raw if each.target is None else number[each.target],
            each.handler and (number[each.handler.target], *each.handler[1:]),
            each.position,
        )
        for each in instructions
    ]


@pytest.mark.slow
def test_the_standard_library_lowers_and_reassembles():
    assert capture  # importing it has filled HANDLERS
    count = 0
    for _, module in library():
        for code in nested(module):
            count += 1
            assert max(stack_depths(code).values()) <= code.co_stacksize
            for instruction in lower(code).instructions.values():
                assert all(op.name in HANDLERS for op in instruction.ops)
                for jumping in [False] if instruction.target is None else [False, True]:
                    change = sum(
                        left - taken for taken, left in (stack_effect(op, jumping) for op in instruction.ops)
                    )
                    assert change == real_effect(instruction, jumping) or instruction.raw[-1][0] in MISCOUNTED
            if count % 5 == 0:
                assert meaning(reassembled(code)) == meaning(code)
    assert count > 500


def test_the_cache_does_not_keep_code_alive():
    code = compile("x = 1", "<test>", "exec")
    assert lower(code) is lower(code)
    watch = weakref.ref(code)
    del code
    gc.collect()
    assert watch() is None
