"""Each version's opcode numbers and argument tables, so that one Python can decode another's bytecode.

The JSON files here are written by `python -m frametools.bytecode.opcodes`, run on each version.
"""

from __future__ import annotations

import dis
import opcode
import os
from typing import Any, NamedTuple


class Opcodes(NamedTuple):
    numbers: dict[str, int]  # Specialised and instrumented forms are included.
    plain_forms: dict[str, str]  # What the compiler wrote, for each form that the interpreter swaps in.
    caches: dict[str, int]  # How many two-byte units of inline cache follow the opcode, if any do.
    binary_operators: list[str]
    intrinsics: list[str]
    special_methods: list[str]
    common_constants: list[Any]  # A builtin is stored as `{"builtin": name}`.


def host_opcodes() -> Opcodes:
    """The tables of the running interpreter."""
    private: dict[str, Any] = vars(opcode) | vars(dis)
    numbers = {name: number for name, number in private["_all_opmap"].items() if number < 256}
    instrumented = {name: name.removeprefix("INSTRUMENTED_") for name in numbers}
    plain_forms = {name: plain for name, plain in instrumented.items() if plain != name and plain in numbers}
    caches = private["_inline_cache_entries"]
    if isinstance(caches, list):
        caches = dict(zip(dis.opname, caches, strict=False))
    return Opcodes(
        numbers,
        plain_forms | private["deoptmap"],
        {name: count for name, count in caches.items() if count},
        [symbol for _, symbol in private["_nb_ops"]],
        list(private.get("_intrinsic_1_descs", ())),
        list(private.get("_special_method_names", ())),
        [
            {"builtin": each.__name__} if callable(each) else each
            for each in private.get("_common_constants", ())
        ],
    )


def stored_opcodes(version: tuple[int, int]) -> Opcodes:
    import json  # Only a reader of another version pays for this import.

    with open(path_of(version), "rb") as file:
        return Opcodes(**json.load(file))


def path_of(version: tuple[int, int]) -> str:
    return os.path.join(os.path.dirname(__file__), "{}.{}.json".format(*version))
