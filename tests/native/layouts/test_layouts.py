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

import build_ffi
from frametools import UnsupportedInterpreterError
from frametools.native import layouts as layout
from frametools.native.layouts import selftest
from frametools.native.layouts.doctor import diagnose
from frametools.native.layouts.memory import LAYOUT
from frametools.native.layouts.structs import Structs
from tests.processes import ROOT, output_of


def python(source):
    return output_of("-c", textwrap.dedent(source))


def declared_facts():
    """Each C expression that cdefs/ gives a value to. Structs with lower-case names are in no header."""
    ffi = build_ffi.parsed(ROOT / "cdefs" / "objects" / f"{layout.NAME}.h")
    facts = {f"sizeof({name})": ffi.sizeof(name) for name in ("PyObject", "PyASCIIObject", "PyMemberDef")}
    for name in (name for name in ffi.list_types()[0] if not name[0].islower()):
        struct = f"struct {name}" if name == "_gil_runtime_state" else name
        for member, field in ffi.typeof(name).fields:
            path = member.replace("__", ".")
            if not member.startswith("unread"):
                facts[f"offsetof({struct}, {path})"] = field.offset
            # These are declared with one item, or as a placeholder, where a header may leave the size open.
            if not member.startswith("unread") and member not in ("gi_iframe", "dk_indices"):
                facts[f"sizeof((({struct} *)0)->{path})"] = ffi.sizeof(field.type)
    # Bug-fix releases of 3.14 have moved these, so the reader finds them at run time. The declared ones are
    # 3.14.7's.
    if (3, 14) <= sys.version_info < (3, 14, 7):
        facts = {
            k: v for k, v in facts.items() if "PyInterpreterState" not in k and "_PyThreadStateImpl" not in k
        }
    return facts | Structs(layout.NAME).constants


def test_every_declared_field_is_where_the_c_compiler_puts_it(tmp_path):
    compiler = shutil.which("cc") or shutil.which("gcc") or shutil.which("clang")
    include = Path(sysconfig.get_path("include"))
    if not compiler or not (include / "internal").is_dir():
        pytest.skip("needs a C compiler and the interpreter's headers")
    expected = declared_facts()
    assert len(expected) > 250 and "FRAME_EXECUTING" in expected
    internal = "runtime interp tstate code frame interpframe genobject dict object optimizer instruments"
    headers = ["datetime.h", "structmember.h", *(f"internal/pycore_{name}.h" for name in internal.split())]
    (tmp_path / "check.c").write_text(
        "#define Py_BUILD_CORE\n#include <Python.h>\n#include <stddef.h>\n#include <stdbool.h>\n"
        + "".join(f"#include <{header}>\n" for header in headers if (include / header).exists())
        + "".join(f'_Static_assert({what} == {value}, "{what}");\n' for what, value in expected.items())
    )
    folders = [f"-I{include / folder}" for folder in ("", "internal", "internal/mimalloc")]
    result = subprocess.run(
        [compiler, "-fsyntax-only", *folders, tmp_path / "check.c"], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("name", ["311", "312", "313", "314", "314t", "315"])
def test_every_layout_is_generated_whatever_interpreter_built_it(name):
    ffi = importlib.import_module(f"frametools.native.layouts._layout_{name}").ffi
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
    "there is no layout for 3.99": "import frametools.native.layouts as layout; layout.NAME = '3.99'",
    "it is not CPython": "sys.implementation.name = 'other'",
    "64-bit": "sys.maxsize = 2**31 - 1",
    "without ctypes": "sys.modules['ctypes'] = None",
    "self-test failed at f_frame": "from frametools.native.layouts.memory import LAYOUT; LAYOUT.f_frame -= 8",
}


@pytest.mark.parametrize("reason", BREAKAGES)
def test_an_unknown_interpreter_falls_back_or_refuses(reason):
    out = python(f"""
        import sys
        {BREAKAGES[reason]}
        import frametools
        from frametools.native.layouts.doctor import diagnose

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
        assert "frametools.native.slots.reader" not in sys.modules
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
    heavy = {"pycparser", "cffi", "numpy", "typing", "typing_extensions", "dataclasses", "dis"}
    assert not heavy & set(out.split())
