import gc
import weakref

from frametools.bytecode.blocks import blocks_of
from frametools.bytecode.call_sites import call_sites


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
