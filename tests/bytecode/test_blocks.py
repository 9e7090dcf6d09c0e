import ast
import gc
import weakref

import pytest

from frametools.bytecode.blocks import blocks_of
from frametools.bytecode.call_sites import call_sites
from frametools.bytecode.lowering import lower
from tests.bytecode.library import library, nested

SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda, ast.GeneratorExp)
COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp)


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


@pytest.mark.slow
def test_the_standard_librarys_blocks_match_its_syntax_trees():
    compared, wrong = [], []
    for tree, module in library():
        expected = blocks_by_span(tree)
        spans = {
            (n.end_lineno, n.end_col_offset, n.col_offset) for n in ast.walk(tree) if isinstance(n, ast.Call)
        }
        for code in nested(module):
            blocks = blocks_of(code)
            for offset in lower(code).instructions:
                assert 0 <= blocks.live.get(offset, 0) <= code.co_stacksize
                blocks.at(offset)
            for offset, site in call_sites(code).items():
                end = site.location.end_lineno, site.location.end_col_offset
                if end in expected and (*end, site.location.col_offset) in spans:
                    point = blocks.at(offset)
                    found = tuple(block.is_async for block in point.withs), len(point.loops)
                    compared.append(found)
                    if found != expected[end]:
                        wrong.append((site.location, found, expected[end]))
    assert not wrong
    assert sum(bool(withs) for withs, _ in compared) > 20 and sum(bool(loops) for _, loops in compared) > 200


def test_the_analysis_is_cached_and_keeps_no_code_alive():
    code = compile("with a:\n for b in range(c): d()", "<sample>", "exec")
    assert blocks_of(code) is blocks_of(code)
    assert sum(len(blocks_of(code).at(offset).loops) for offset in call_sites(code)) == 1
    watch = weakref.ref(code)
    del code
    gc.collect()
    assert watch() is None


def test_code_without_instructions_has_a_location():
    code = compile("", "<sample>", "exec").replace(co_code=b"", co_firstlineno=7)
    assert blocks_of(code).at(-1).location.lineno == 7
