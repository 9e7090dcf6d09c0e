"""Chooses the structs and the bytecode dialect that fit a target's build of Python."""

from __future__ import annotations

import functools
from typing import NamedTuple

from frametools.bytecode.dialect import Dialect
from frametools.errors import UnreadableProcessError
from frametools.frames.values import Unreadable
from frametools.native.layouts import why_unbuilt
from frametools.native.layouts.releases import Release
from frametools.native.layouts.structs import Structs
from frametools.outside.images import Image
from frametools.outside.symbols import Runtime

_FREE_THREADED_FLAG = 16  # Its offset in `_Py_DebugOffsets` is the same in every version.
_LARGEST_STRUCT = 2**20
_CODE_FIELDS = ("filename", "qualname", "linetable", "firstlineno", "localsplusnames", "localspluskinds")

# From 3.13, `_Py_DebugOffsets` gives the offsets of this very build. For each of its groups, this has our
# struct, and our names for the fields that it names differently.
_PUBLISHED: dict[str, tuple[str, dict[str, str]]] = {
    "runtime_state": ("_PyRuntimeState", {"interpreters_head": "interpreters__head"}),
    "interpreter_state": (
        "PyInterpreterState",
        {"threads_head": "threads__head", "imports_modules": "imports__modules", "ceval_gil": "ceval__gil"},
    ),
    "thread_state": ("PyThreadState", {}),
    "interpreter_frame": ("_PyInterpreterFrame", {"executable": "f_executable"}),
    "code_object": ("PyCodeObject", {name: f"co_{name}" for name in _CODE_FIELDS}),
    "pyobject": ("PyObject", {}),
    "type_object": ("PyTypeObject", {}),
    "tuple_object": ("PyTupleObject", {}),
    "list_object": ("PyListObject", {}),
    "dict_object": ("PyDictObject", {}),
    "bytes_object": ("PyBytesObject", {}),
    "unicode_object": ("PyASCIIObject", {}),
    "gen_object": ("PyGenObject", {}),
}

_dialect = functools.cache(Dialect)


class Build(NamedTuple):
    runtime: int
    release: Release
    structs: Structs
    dialect: Dialect
    is_free_threaded: bool


def identify(image: Image, runtime: Runtime) -> Build:
    release = Release(runtime.version)
    try:
        flag = image.read(runtime.address + _FREE_THREADED_FLAG, 8)
        is_free_threaded = release.publishes_offsets and any(flag)
        if not release.is_stable:
            raise LookupError(release.name)
        structs = Structs("{}.{}{}".format(*release.version, "t" if is_free_threaded else ""))
        if release.publishes_offsets:
            _adopt_published_offsets(image, runtime.address, structs)
    except LookupError:
        what = f"{'free-threaded ' if is_free_threaded else ''}Python {release.name}"
        reason = why_unbuilt() or "frametools knows 3.11 to 3.15, and free-threaded 3.14"
        raise UnreadableProcessError(f"{image.title} is {what}, and {reason}") from None
    except Unreadable:
        raise unknown_build(image, release.name) from None
    return Build(runtime.address, release, structs, _dialect(release.version), is_free_threaded)


def unknown_build(image: Image, release: str) -> UnreadableProcessError:
    return UnreadableProcessError(
        f"{image.title} has no running interpreter that is laid out like Python {release}: "
        "it is an unknown build, or is starting, ending or damaged"
    )


def _adopt_published_offsets(image: Image, runtime: int, structs: Structs) -> None:
    shape = structs.shape("_Py_DebugOffsets")
    for name, offset in shape.unpack(image.read(runtime + shape.start, shape.packing.size)).items():
        group, _, field = name.partition("__")
        ours, renamed = _PUBLISHED[group]
        if offset > _LARGEST_STRUCT:
            raise Unreadable(f"{name} is {offset}")
        structs.move(ours, renamed.get(field, field), offset)
