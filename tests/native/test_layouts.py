"""The declarations in cdefs/ against the interpreter's own headers, and what happens if none match."""

import copy
import importlib
import shutil
import subprocess
import sys
import sysconfig
import textwrap
from pathlib import Path

import pytest

from frametools import UnsupportedInterpreterError
from frametools.native import layout, selftest
from frametools.native.doctor import diagnose
from frametools.native.memory import LAYOUT
from tests.processes import output_of


def python(source):
    return output_of("-c", textwrap.dedent(source))


def test_every_declared_field_is_where_the_c_compiler_puts_it(tmp_path):
    compiler = shutil.which("cc") or shutil.which("gcc") or shutil.which("clang")
    include = Path(sysconfig.get_path("include"))
    if not compiler or not (include / "internal").is_dir():
        pytest.skip("needs a C compiler and the interpreter's headers")
    ffi = layout.load_ffi()
    expected = {"sizeof(PyObject)": ffi.sizeof("PyObject")}
    for struct in ffi.list_types()[0]:
        for name, field in ffi.typeof(struct).fields:
            expected[f"offsetof({struct}, {name})"] = field.offset
            if name != "gi_iframe":  # a placeholder array in older headers
                expected[f"sizeof((({struct} *)0)->{name})"] = ffi.sizeof(field.type)
    expected |= {name: ffi.integer_const(name) for name in dir(ffi.dlopen(None))}
    assert len(expected) > 100 and "FRAME_EXECUTING" in expected
    headers = [f"internal/pycore_{name}.h" for name in ("code", "frame", "interpframe", "genobject")]
    (tmp_path / "check.c").write_text(
        "#define Py_BUILD_CORE\n#include <Python.h>\n#include <stddef.h>\n#include <stdbool.h>\n"
        + "".join(f"#include <{header}>\n" for header in headers if (include / header).exists())
        + "".join(f'_Static_assert({what} == {value}, "{what}");\n' for what, value in expected.items())
    )
    command = [compiler, "-fsyntax-only", f"-I{include}", f"-I{include / 'internal'}", tmp_path / "check.c"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("name", ["311", "312", "313", "314", "314t", "315"])
def test_every_layout_is_generated_whatever_interpreter_built_it(name):
    ffi = importlib.import_module(f"frametools.native._layout_{name}").ffi
    declared = {"_PyInterpreterFrame", "PyFrameObject", "PyCodeObject", "PyFunctionObject"}
    assert declared <= set(ffi.list_types()[0])


OFFSETS = """object_size f_frame extra_locals frame_data generator_state generator_frame code function globals
    namespace frame_object instruction stack_top owner slots slot_names slot_kinds bytecodes bytecode_entries
    closure executing owned_by_generator"""


@pytest.mark.parametrize("field", [name for name in OFFSETS.split() if getattr(LAYOUT, name) is not None])
def test_the_self_test_notices_a_wrong_offset(field):
    wrong = copy.copy(LAYOUT)
    setattr(wrong, field, getattr(LAYOUT, field) - 8)
    with pytest.raises(UnsupportedInterpreterError, match="self-test failed at"):
        selftest.check(wrong)


def test_diagnosis_names_the_interpreter_and_the_layout():
    found = diagnose()
    version = "{}.{}".format(*sys.version_info)
    assert found.interpreter.startswith(f"CPython {version}.")
    assert found.layout == version + "t" * bool(sysconfig.get_config_var("Py_GIL_DISABLED"))
    assert found.problem is None


BREAKAGES = {
    "there is no layout for 3.99": "import frametools.native.layout as layout; layout.NAME = '3.99'",
    "it is not CPython": "sys.implementation.name = 'other'",
    "64-bit": "sys.maxsize = 2**31 - 1",
    "without ctypes": "sys.modules['ctypes'] = None",
    "self-test failed at f_frame": "from frametools.native.memory import LAYOUT; LAYOUT.f_frame -= 8",
}


@pytest.mark.parametrize("reason", BREAKAGES)
def test_an_unknown_interpreter_falls_back_or_refuses(reason):
    out = python(f"""
        import sys
        {BREAKAGES[reason]}
        import frametools
        from frametools.native.doctor import diagnose

        def stream(size):
            yield frametools.get_locals(), frametools.get_local(None, "size")

        generator = stream(3)
        assert frametools.get_locals(generator) == {{"size": 3}}
        assert list(generator) == [({{"size": 3}}, 3)]
        assert frametools.get_locals(generator) == {{}} and frametools.get_local(generator, "size", 0) == 0
        for name in ("get_framelocals_mapping", "snapshot", "walk", "watch_calls"):
            try:
                getattr(frametools, name)(stream if name == "watch_calls" else sys._getframe())
            except frametools.UnsupportedInterpreterError as error:
                print(error)
        print(diagnose().problem)
        assert "frametools.native.reader" not in sys.modules
    """)
    lines = out.splitlines()
    assert len(lines) == 5
    assert all(reason in line and "{}.{}.".format(*sys.version_info) in line for line in lines)


def test_the_first_read_imports_nothing_heavy():
    out = python("""
        import sys
        before = set(sys.modules)
        import frametools
        frametools.get_locals()
        print(*set(sys.modules) - before)
    """)
    assert not {"pycparser", "cffi", "numpy", "typing", "dataclasses", "dis"} & set(out.split())
