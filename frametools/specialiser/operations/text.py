"""The methods of strings, and f-strings."""

from __future__ import annotations

import collections
import sys
from typing import Any

from frametools.machine.ir.model import I8, I64
from frametools.machine.values import Unsupported
from frametools.native.layouts import objects
from frametools.specialiser import holding, prelude
from frametools.specialiser.items import (
    Character,
    Item,
    boolean,
    integer,
)
from frametools.specialiser.narrowing import (
    character_of,
    index_of,
    kind_of,
)
from frametools.specialiser.operations.builtin_helpers import (
    Rule,
    is_inlined_iterator,
    quiet_method,
    quiet_methods,
    through_prelude,
)
from frametools.specialiser.operations.operators import is_formatted_quietly
from frametools.specialiser.operations.table import builtin, operation
from frametools.specialiser.writer import PathWriter


@builtin(ord)
def _ord(w: PathWriter, text: Item, /) -> Item:
    if kind_of(w, text) is bytes:
        return holding.quietly(w, ord, text, kind=int, is_brief=True)
    if kind_of(w, text) is not str:
        raise Unsupported("ord is given no string")
    return integer(character_of(w, text))


@builtin(chr)
def _chr(w: PathWriter, code: Item, /) -> Item:
    w.require(w.b.between(0, value := index_of(w, code), sys.maxunicode))
    return Character(value)


def _character_method(function: Any) -> Rule:
    """For one character of ASCII, the answer is in a table."""
    answers = [function(chr(code)) for code in range(128)]
    table, otherwise = (
        bytes(ord(each) if type(each) is str else each for each in answers),
        quiet_method(function, type(answers[0])),
    )

    def write(w: PathWriter, text: Item, /) -> Item:
        if not isinstance(text, Character):
            return otherwise(w, text)  # type: ignore[no-any-return]
        w.require(w.b.lt(text.code, len(table)))
        found = w.b.op(
            "zext", w.b.read(w.b.add(text.code, id(table)), objects.BYTES_DATA, "constant", I8), to=I64
        )
        return Character(found) if type(answers[0]) is str else boolean(w.b.ne(found, 0))

    return write


for _name in [
    "isalpha",
    "isdigit",
    "isalnum",
    "isspace",
    "isupper",
    "islower",
    "isdecimal",
    "isnumeric",
    "lower",
    "upper",
]:
    builtin(getattr(str, _name))(_character_method(getattr(str, _name)))
quiet_methods(
    str,
    """capitalize casefold center count endswith find index ljust lstrip partition removeprefix removesuffix
    replace rfind rindex rjust rpartition rsplit rstrip split splitlines startswith strip swapcase title
    zfill""",
)
quiet_methods(bytes, "count endswith find hex index startswith")


@builtin(str.join)
def _join(w: PathWriter, separator: Item, items: Item, /) -> Item | None:
    if is_inlined_iterator(w, items):
        through_prelude(w, prelude.joined_by, separator, items)
        return None
    if kind_of(w, items) not in (list, tuple, str, collections.deque):
        raise Unsupported("join may run Python code")
    return holding.quietly(w, str.join, separator, items)


@operation("format")
def _format(w: PathWriter, has_spec: bool) -> None:
    item, *spec = operands = w.operands(1 + has_spec)
    if kind_of(w, item) is str and not spec:
        return
    if not all(is_formatted_quietly(w, each) for each in operands):
        raise Unsupported("formatting it may run Python code")
    holding.give(w, len(operands), holding.quietly(w, format, *operands, kind=str))
