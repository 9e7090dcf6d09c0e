import gc
import weakref

from frametools.bytecode.lowering import lower


def test_the_cache_does_not_keep_code_alive():
    code = compile("x = 1", "<test>", "exec")
    assert lower(code) is lower(code)
    watch = weakref.ref(code)
    del code
    gc.collect()
    assert watch() is None
