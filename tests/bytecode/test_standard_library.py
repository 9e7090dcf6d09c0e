"""Every analysis of bytecode, against CPython's own account of the standard library.

They share one pass, as parsing, compiling and lowering take longer than the checks do.
"""

import ast
import collections
import dis
import gc
import linecache
import os
import sysconfig
import types
import warnings
from pathlib import Path

import pytest

from frametools.bytecode.assembly import Assembler
from frametools.bytecode.blocks import blocks_of
from frametools.bytecode.call_sites import call_sites
from frametools.bytecode.code import decode_positions
from frametools.bytecode.flow import stack_shapes
from frametools.bytecode.lowering import lower
from frametools.bytecode.operations import stack_effect
from frametools.bytecode.spelling import is_spelled_by
from frametools.bytecode.uses import Uses
from frametools.tracer import capture
from frametools.tracer.interpreter import HANDLERS

# Every file takes a minute or so. FRAMETOOLS_STDLIB_STEP=1 analyses them all.
STEP = int(os.environ.get("FRAMETOOLS_STDLIB_STEP", "12"))
SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda, ast.GeneratorExp)
COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp)
# `dis` leaves out the value that a generator is started with, and from 3.14 the one that is returned.
MISCOUNTED = {"RETURN_GENERATOR", "RETURN_VALUE"}
TAKES_ARGUMENT = frozenset(getattr(dis, "hasarg", range(dis.HAVE_ARGUMENT, 256)))


def nested(code):
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from nested(constant)


def library():
    root = Path(sysconfig.get_path("stdlib"))
    paths = []
    for folder, folders, names in os.walk(root):
        folders[:] = set(folders) - {"site-packages", "test"}
        paths += [Path(folder, name) for name in names if name.endswith(".py")]
    for path in sorted(paths)[::STEP]:
        with warnings.catch_warnings(action="ignore"):
            try:
                tree = ast.parse(path.read_bytes())
            except SyntaxError:  # a sample of bad source
                continue
            yield tree, compile(tree, str(path), "exec", dont_inherit=True)


def blocks_by_span(node, withs=(), loops=0, found=None):
    """From the syntax tree, by each call's end: whether each enclosing `with` is async, and the loops."""
    found = {} if found is None else found
    if isinstance(node, ast.Call):
        found[node.end_lineno, node.end_col_offset] = withs, loops
    if isinstance(node, (ast.Lambda, ast.GeneratorExp, *COMPREHENSIONS)):
        return found
    for name, value in ast.iter_fields(node):
        inner = withs, loops
        if isinstance(node, SCOPES) and name == "body":
            inner = (), 0
        elif isinstance(node, (ast.With, ast.AsyncWith)):
            if name != "body":
                continue
            inner = withs + (isinstance(node, ast.AsyncWith),) * len(node.items), loops
        elif isinstance(node, (ast.For, ast.AsyncFor)) and name == "body":
            inner = withs, loops + 1
        elif name in ("annotation", "returns", "decorator_list"):
            continue
        for child in value if isinstance(value, list) else [value]:
            if isinstance(child, ast.AST):
                blocks_by_span(child, *inner, found)
    return found


def calls_in(tree):
    """By each call's end and first column: what `blocks_by_span` says of it."""
    blocks = blocks_by_span(tree)
    calls = [node for node in ast.walk(tree) if isinstance(node, ast.Call)]
    spans = [(call.end_lineno, call.end_col_offset, call.col_offset) for call in calls]
    return {span: blocks[span[:2]] for span in spans if span[:2] in blocks}


def check_blocks(code, expected, seen):
    blocks = blocks_of(code)
    for offset in lower(code).instructions:
        assert 0 <= blocks.live.get(offset, 0) <= code.co_stacksize
        blocks.at(offset)
    for offset, site in call_sites(code).items():
        span = site.location.end_lineno, site.location.end_col_offset, site.location.col_offset
        if span in expected:
            point = blocks.at(offset)
            found = tuple(block.is_async for block in point.withs), len(point.loops)
            assert found == expected[span], site.location
            seen["calls in a with"] += bool(point.withs)
            seen["calls in a loop"] += bool(point.loops)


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


def check_lowering(code):
    assert max(map(len, stack_shapes(code).values())) <= code.co_stacksize
    for instruction in lower(code).instructions.values():
        assert all(op.name in HANDLERS for op in instruction.ops)
        for jumping in [False] if instruction.target is None else [False, True]:
            change = sum(
                left - taken for taken, left in (stack_effect(op, jumping) for op in instruction.ops)
            )
            assert change == real_effect(instruction, jumping) or instruction.raw[-1][0] in MISCOUNTED


def check_positions(code, lines):
    assert decode_positions(code.co_linetable, code.co_firstlineno) == list(code.co_positions())
    assert is_spelled_by(lower(code), lines), code
    assert not Uses(lower(code)).holding(0).taken


@pytest.fixture
def seldom_collected():
    """The collector would go through each syntax tree many times while it is being built."""
    thresholds = gc.get_threshold()
    gc.set_threshold(200_000)
    yield
    gc.set_threshold(*thresholds)


@pytest.mark.slow
def test_it_lowers_reassembles_and_matches_its_source(seldom_collected):
    assert capture  # importing it has filled HANDLERS
    seen = collections.Counter()
    for tree, module in library():
        expected, lines = calls_in(tree), linecache.getlines(module.co_filename)
        for code in nested(module):
            seen["code"] += 1
            check_lowering(code)
            check_blocks(code, expected, seen)
            if lines:
                seen["code with source"] += 1
                check_positions(code, lines)
            if seen["code"] % 5 == 0:
                assert meaning(reassembled(code)) == meaning(code)
    assert seen["code with source"] > 500 and seen["calls in a with"] > 20 and seen["calls in a loop"] > 200
