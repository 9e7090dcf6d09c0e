import copy
import ctypes
import datetime
import gc
import pickle
import sys
import threading
import weakref

import cffi
import pytest

from frametools import PtrWrapper
from tests.processes import ROOT, output_of

ffi = cffi.FFI()
HIGH = 256 ** ctypes.sizeof(ctypes.c_void_p) - 16  # lost by any conversion through a C int
INT_P = ctypes.POINTER(ctypes.c_int)


def address_of(pointer):
    if isinstance(pointer, int | ffi.CData):
        return int(ffi.cast("uintptr_t", pointer))
    return ctypes.c_void_p.from_buffer_copy(pointer).value


POINTERS = {
    "int": lambda: HIGH,
    "cffi void": lambda: ffi.cast("void *", HIGH),
    "cffi typed": lambda: ffi.cast("double *", HIGH),
    "ctypes void": lambda: ctypes.c_void_p(HIGH),
    "ctypes char": lambda: ctypes.c_char_p(HIGH),
    "ctypes typed": lambda: ctypes.cast(HIGH, INT_P),
}


def without_argtypes(record):
    callback = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(record)
    callback.argtypes = None
    return callback


DESTRUCTORS = {
    "python": lambda record: record,
    "cffi void": lambda record: ffi.callback("void(void *)", record),
    "cffi typed": lambda record: ffi.callback("void(int *)", record),
    "ctypes void": lambda record: ctypes.CFUNCTYPE(None, ctypes.c_void_p)(record),
    "ctypes typed": lambda record: ctypes.CFUNCTYPE(None, INT_P)(record),
    "ctypes size": lambda record: ctypes.CFUNCTYPE(None, ctypes.c_size_t)(record),
    "ctypes undeclared": without_argtypes,
}


@pytest.mark.parametrize("destructor", DESTRUCTORS)
@pytest.mark.parametrize("pointer", POINTERS)
@pytest.mark.parametrize("close", [True, False])
def test_every_pointer_reaches_every_destructor_once(pointer, destructor, close):
    freed = []
    wrapper = PtrWrapper(POINTERS[pointer](), DESTRUCTORS[destructor](lambda p: freed.append(address_of(p))))
    assert wrapper.address == address_of(wrapper.data) == HIGH
    assert ffi.typeof(wrapper.data) is ffi.typeof("void *")
    assert (wrapper.closed, freed) == (False, [])
    if close:
        wrapper.close()
        wrapper.close()
        assert (wrapper.closed, freed) == (True, [HIGH])
    del wrapper
    assert freed == [HIGH]


@pytest.mark.parametrize("pointer", POINTERS)
def test_a_python_destructor_gets_the_form_that_was_given(pointer):
    data, freed = POINTERS[pointer](), []
    PtrWrapper(data, freed.append).close()
    assert type(freed[0]) is type(data)


def test_a_reused_out_parameter_does_not_change_what_is_freed():
    out, freed = ctypes.c_void_p(16), []
    wrapper = PtrWrapper(out, freed.append)
    out.value = 32
    wrapper.close()
    assert freed[0].value == 16


@pytest.mark.parametrize("null", [None, 0, ffi.NULL, ctypes.c_void_p(), INT_P()])
def test_null_never_reaches_the_destructor(null):
    freed = []
    with PtrWrapper(null, freed.append) as wrapper:
        assert (wrapper.address, wrapper.data) == (0, ffi.NULL)
    PtrWrapper(null, freed.append)
    assert wrapper.closed and freed == []


@pytest.mark.parametrize("args", [(), (16,)])
def test_no_destructor(args):
    wrapper = PtrWrapper(*args)
    wrapper.close()
    assert wrapper.closed


@pytest.mark.parametrize(
    "use", [lambda w: w.data, lambda w: w.address, PtrWrapper.detach, PtrWrapper.__enter__]
)
def test_a_closed_wrapper_refuses(use):
    wrapper = PtrWrapper(16)
    assert repr(wrapper) == "<PtrWrapper 0x10>"
    wrapper.close()
    assert repr(wrapper) == "<PtrWrapper closed>"
    with pytest.raises(ValueError, match="closed"):
        use(wrapper)


def test_with_closes_on_an_exception():
    freed = []
    with pytest.raises(KeyError), PtrWrapper(16, freed.append) as wrapper:
        raise KeyError
    assert wrapper.closed and freed == [16]


def test_data_keeps_the_memory_alive():
    freed = []
    data = PtrWrapper(16, freed.append).data
    gc.collect()
    assert freed == []
    del data
    assert freed == [16]


@pytest.mark.parametrize(
    "allocate", [lambda: ffi.new("char[]", b"abc"), lambda: ctypes.create_string_buffer(b"abc")]
)
def test_memory_that_python_owns_lives_until_close(allocate):
    memory = allocate()
    alive, wrapper = weakref.ref(memory), PtrWrapper(memory)
    del memory
    assert ctypes.string_at(wrapper) == b"abc"
    assert alive() is not None
    wrapper.close()
    assert alive() is None


def test_detach():
    freed = []
    wrapper = PtrWrapper(16, freed.append)
    assert wrapper.detach() == 16
    assert wrapper.closed
    wrapper.close()
    del wrapper
    assert freed == []


def test_a_cycle_through_the_destructor_with_an_owner_that_also_closes():
    freed = []

    class Owner:
        def __init__(self):
            self.label = "intact"
            self.handle = PtrWrapper(16, self.free)

        def free(self, pointer):
            freed.append((pointer, self.label))

    class Closer(Owner):
        def __del__(self):
            self.handle.close()

    Owner(), Closer()
    gc.collect()
    assert freed == [(16, "intact")] * 2


def test_a_destructor_may_close_its_own_wrapper():
    seen = []
    wrapper = PtrWrapper(16, lambda _: (wrapper.close(), seen.append(wrapper.closed)))
    wrapper.close()
    assert seen == [True]


def test_threads_race_to_close_and_detach():
    taken = []
    wrappers = [PtrWrapper(n, taken.append) for n in range(1, 20_001)]
    start = threading.Barrier(4)

    def detach(wrapper):
        try:
            taken.append(wrapper.detach())
        except ValueError:
            pass

    def race(action):
        start.wait()
        for wrapper in wrappers:
            action(wrapper)

    threads = [threading.Thread(target=race, args=(action,)) for action in [PtrWrapper.close, detach] * 2]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    finally:
        sys.setswitchinterval(interval)
    wrappers.clear()
    assert sorted(taken) == list(range(1, 20_001))


def test_a_failing_destructor(monkeypatch):
    unraisable = []
    monkeypatch.setattr(sys, "unraisablehook", lambda event: unraisable.append(event.exc_type))
    wrapper = PtrWrapper(16, lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        wrapper.close()
    assert wrapper.closed
    del wrapper
    assert unraisable == []
    PtrWrapper(16, lambda _: 1 / 0)
    assert unraisable == [ZeroDivisionError]


@pytest.mark.parametrize(
    ("pointer", "argtype"),
    [*((name, ctypes.c_void_p) for name in POINTERS), ("ctypes typed", INT_P), ("int", None)],
)
def test_passing_to_ctypes(pointer, argtype):
    seen = []
    function = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(seen.append)
    function.argtypes = argtype and [argtype]
    with PtrWrapper(POINTERS[pointer]()) as wrapper:
        function(wrapper)
    with pytest.raises((ctypes.ArgumentError, ValueError), match="closed"):
        function(wrapper)
    assert seen == [HIGH]


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, pickle.dumps, lambda w: pickle.dumps(w, 0)])
def test_no_copies(duplicate):
    with pytest.raises(TypeError, match="one owner"):
        duplicate(PtrWrapper(16))


def test_check():
    class Sub(PtrWrapper):
        pass

    assert PtrWrapper.check(PtrWrapper())
    assert not any(map(PtrWrapper.check, [Sub(), PtrWrapper, None, 16, ffi.NULL]))


@pytest.mark.parametrize(
    ("args", "error", "message"),
    [
        (("0x10",), TypeError, "not str"),
        ((b"bytes",), TypeError, "not bytes"),
        ((True,), TypeError, "not bool"),
        ((1.0,), TypeError, "not float"),
        ((ffi.cast("double", 1),), TypeError, "not cffi double"),
        ((ctypes.c_int(1),), TypeError, "not c_int"),
        ((-1,), ValueError, "does not fit"),
        ((HIGH + 16,), ValueError, "does not fit"),
        ((16, "free"), TypeError, "callable"),
        ((16, ffi.new("int *")), TypeError, "must be a function"),
        ((16, ffi.cast("void(*)(void *)", 0)), TypeError, "must be a function"),
        ((16, ctypes.CFUNCTYPE(None)()), TypeError, "must be a function"),
    ],
)
def test_bad_arguments(args, error, message):
    with pytest.raises(error, match=message):
        PtrWrapper(*args)


def new_capsule(address, name):
    prototype = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)
    return prototype(("PyCapsule_New", ctypes.pythonapi))(address, name, None)


@pytest.mark.parametrize(("stored", "name"), [(b"a.b", "a.b"), (b"a.b", b"a.b"), (None, None)])
def test_from_capsule_keeps_the_capsule_until_close(stored, name):
    capsule = new_capsule(HIGH, stored)
    before = sys.getrefcount(capsule)
    with PtrWrapper.from_capsule(capsule, name) as wrapper:
        assert wrapper.address == HIGH
        assert sys.getrefcount(capsule) == before + 1
    assert sys.getrefcount(capsule) == before


@pytest.mark.parametrize("name", ["other", None, "datetime.datetime_CAPI\0"])
def test_a_wrong_capsule_name(name):
    with pytest.raises(ValueError, match=r"named 'datetime\.datetime_CAPI'"):
        PtrWrapper.from_capsule(datetime.datetime_CAPI, name)


@pytest.mark.parametrize("args", [(16, "a"), (None, "a"), (datetime.datetime_CAPI, 3)])
def test_from_capsule_checks_types(args):
    with pytest.raises(TypeError, match="must be"):
        PtrWrapper.from_capsule(*args)


def test_it_loads_no_layout_nor_parser_and_frees_at_exit():
    program = """
import sys, frametools
kept = frametools.PtrWrapper(16, print)
print([m for m in sys.modules if m.startswith(("pycparser", "frametools.native."))])
"""
    assert output_of("-c", program) == "['frametools.native.pointer']\n16\n"


def test_the_example():
    lines = output_of(ROOT / "examples" / "own_a_c_file.py").splitlines()
    assert lines[:3] == [
        "while C buffers it: ''",
        "after the with block: 'first '",
        "after collection: 'first second'",
    ]
    assert "PtrWrapper is closed" in lines[3]
