"""`describe`: one bounded line about any value, without running the user's code."""

from __future__ import annotations

import datetime
import enum
import functools
import pathlib
import types
from collections import deque
from collections.abc import Callable, Iterable
from itertools import islice
from typing import Any

from frametools.location import inert
from frametools.report.values import passive
from frametools.report.values.masking import MASK, looks_secret, mask_url_passwords
from frametools.report.values.passive import attribute, class_name, is_a, native_base, plain

_LONGEST = 240  # the whole line
_ROOM = 100  # once this much is written, containers close early, so that their lengths still fit
_DEPTH = 3
_ITEMS = 8
_CHARACTERS = 80
_SEARCHED = 1000  # a password that starts in the part of a string that is shown may end far beyond it
_INT_BITS = 256

_Entry = tuple[object, object]


def describe(value: object, *, name: str | None = None, mask: bool = True) -> str:
    """At most 240 printable characters about `value`, whose `__repr__` and the like are never called.

    Unless `mask` is false, a value is hidden if `name`, or a key or field above it, looks like a secret's.
    """
    line = _Line(mask)
    text = inert(line.under(name, value))
    return text if len(text) <= _LONGEST else text[: _LONGEST - 3] + "..."


class _Line:
    """What one description may still spend."""

    def __init__(self, mask: bool) -> None:
        self.mask = mask
        self.room = _ROOM
        self.open: list[int] = []

    def show(self, value: object) -> str:
        if id(value) in self.open:
            return "<cycle>"
        room = self.room
        self.open.append(id(value))
        try:
            text = _rule_for(type(value))(self, value)
        except Exception:  # another thread resized it, or it is half built
            text = _opaque(self, value)
        self.open.pop()
        self.room = room - len(text) - 2
        return text

    def under(self, name: object, value: object) -> str:
        if self.mask and value is not None and type(value) is not bool and looks_secret(name):
            self.room -= len(MASK)
            return MASK
        return self.show(value)

    def pair(self, entry: _Entry) -> str:
        return f"{self.show(entry[0])}: {self.under(*entry)}"

    def field(self, entry: _Entry) -> str:
        name = plain(entry[0])[:_CHARACTERS] or self.show(entry[0])
        self.room -= len(name)
        if name.startswith("_") and _has_fields_only(entry[1]):  # plumbing, which would crowd out the rest
            return f"{name}={_name(entry[1])}(...)"
        return f"{name}={self.under(*entry)}"

    def join(self, items: Iterable[Any], show: Callable[[Any], str], count: int | None = None) -> str:
        first = list(islice(items, _ITEMS + 1))
        parts: list[str] = []
        for item in first:
            if len(parts) == _ITEMS or self.room <= 0 or len(self.open) > _DEPTH:
                parts.append("..." if count is None else f"... {count:,} item{'s' * (count != 1)}")
                break
            parts.append(show(item))
        return ", ".join(parts)


_Rule = Callable[[_Line, Any], str]


def _rule_for(cls: type) -> _Rule:
    for base in passive.mro(cls):
        rule = _BY_CLASS.get(id(base))
        if rule is None and passive.is_native(base):
            rule = _BY_NAME.get(passive.full_name(base))
        if rule is not None:
            return rule
    return _opaque


def _has_fields_only(value: object) -> bool:
    return _rule_for(type(value)) is _instance and not is_a(value, enum.Enum)


def _name(value: object) -> str:
    return class_name(type(value))[:_CHARACTERS]


def _labelled(value: object, base: type, text: str) -> str:
    return text if type(value) is base else f"{_name(value)}({text})"


def _opaque(line: _Line, value: object) -> str:
    return f"<{_name(value)} at {id(value):#x}>"


def _instance(line: _Line, value: object) -> str:
    if is_a(value, enum.Enum):
        return _member(line, value)
    shown = line.join(passive.fields(value, _ITEMS + 1), line.field)
    return f"{_name(value)}({shown})" if shown else _opaque(line, value)


def _member(line: _Line, value: object) -> str:
    name = plain(attribute(value, "_name_"))[:_CHARACTERS]
    return (
        f"{_name(value)}.{name}"
        if name
        else f"{_name(value)}({line.join([attribute(value, '_value_')], line.show)})"
    )


def _native_repr(line: _Line, value: object) -> str:
    """For types whose own repr is short, and calls no other object's."""
    return str(native_base(value).__repr__(value))


def _number(base: Any) -> _Rule:
    def rule(line: _Line, value: Any) -> str:
        if is_a(value, enum.Enum):
            return _member(line, value)
        if base is int and (bits := int.bit_length(value)) > _INT_BITS:
            return f"<{_name(value)} of {bits:,} bits>"
        return _labelled(value, base, base.__repr__(value))

    return rule


def _string(base: type[Any]) -> _Rule:
    def rule(line: _Line, value: Any) -> str:
        if is_a(value, enum.Enum):
            return _member(line, value)
        start = base.__getitem__(value, slice(_SEARCHED))
        text = start if base is str else start.decode("latin-1")
        if line.mask:
            text = mask_url_passwords(text)
        count = _CHARACTERS
        while len(shown := repr(text[:count] if base is str else text[:count].encode("latin-1"))) > _ROOM:
            count //= 2  # escapes take more room than their characters
        if len(text) > count or base.__len__(value) > _SEARCHED:
            shown += f"... {base.__len__(value):,} {'characters' if base is str else 'bytes'}"
        return _labelled(value, bytes if base is bytearray else base, shown)

    return rule


def _collection(base: type[Any], brackets: str, literal: type | None = None) -> _Rule:
    def rule(line: _Line, value: Any) -> str:
        items = line.join(base.__iter__(value), line.show, base.__len__(value))
        if not items and brackets == "{}":
            return f"{_name(value)}()"
        return _labelled(value, literal or base, brackets[0] + items + brackets[1])

    return rule


def _tuple(line: _Line, value: Any) -> str:
    items, count = tuple.__getitem__(value, slice(_ITEMS + 1)), tuple.__len__(value)
    for cls in passive.mro(type(value)):
        names = passive.namespace(cls).get("_fields")
        if type(names) is tuple and len(names) == count:
            return f"{_name(value)}({line.join(zip(names, items, strict=False), line.field)})"
    # A pair is often a key and its value: a header, or an item of a dict.
    entries = [(None, items[0]), items] if count == 2 else [(None, item) for item in items]
    shown = line.join(entries, lambda entry: line.under(*entry), count)
    return _labelled(value, tuple, f"({shown}{',' * (count == 1)})")


def _dict(line: _Line, value: Any) -> str:
    return _labelled(value, dict, "{" + line.join(dict.items(value), line.pair, dict.__len__(value)) + "}")


def _span(line: _Line, value: range | slice) -> str:
    usual_step = value.step is None or (type(value) is range and value.step == 1)
    bounds = [value.start, value.stop, value.step][: 2 if usual_step else 3]
    return f"{_name(value)}({line.join(bounds, line.show)})"


def _exception(line: _Line, value: BaseException) -> str:
    return f"{_name(value)}({line.join(attribute(value, 'args'), line.show)})"


def _named(kind: str, name: str) -> _Rule:
    return lambda line, value: f"<{kind} {plain(attribute(value, name))[:_CHARACTERS]}>"


def _method(line: _Line, value: types.MethodType) -> str:
    name = plain(attribute(value.__func__, "__qualname__"))[:_CHARACTERS]
    return f"<bound method {name or _name(value.__func__)}>"


def _partial(line: _Line, value: object) -> str:
    return f"{_name(value)}({line.join([attribute(value, 'func')], line.show)}, ...)"


def _moment(line: _Line, value: object) -> str:
    zone = attribute(value, "tzinfo")  # its methods give the offset, and may be the user's
    if zone is not None and not passive.is_native(type(zone)):
        return _opaque(line, value)
    return f"{_name(value)}({native_base(value).isoformat(value)})"


def _path(line: _Line, value: Any) -> str:
    if any(
        passive.full_name(cls).partition(".")[0] not in ("pathlib", "object")
        for cls in passive.mro(type(value))
    ):
        return _instance(line, value)
    return f"{_name(value)}({line.show(str(value))})"


def _future(line: _Line, value: object) -> str:
    base = native_base(value)
    name = f" {line.show(base.get_name(value))}" if hasattr(base, "get_name") else ""
    children = attribute(value, "_children")  # of `asyncio.gather`
    waits = f" for {line.show(children)}" if type(children) is list else ""
    return f"<{_name(value)}{name} {plain(attribute(value, '_state')).lower()}{waits}>"


def _file(line: _Line, value: object) -> str:
    raw = value
    for layer in ("buffer", "raw"):
        if (inner := attribute(raw, layer)) is not None:
            raw = inner
    if passive.full_name(type(raw)) != "_io.FileIO":
        return _opaque(line, value)
    state = "closed" if attribute(raw, "closed") else "open"
    return f"<{state} file {line.join([attribute(raw, 'name')], line.show)}>"


def _array(line: _Line, value: object) -> str:
    return f"{_name(value)}(dtype={attribute(value, 'dtype').name}, shape={attribute(value, 'shape')})"


def _scalar(line: _Line, value: object) -> str:
    return f"{_name(value)}({native_base(value).__str__(value)})"


_RULES: dict[type, _Rule] = {
    object: _instance,
    **dict.fromkeys([bool, type(None), type(...), type(NotImplemented), datetime.timedelta], _native_repr),
    **{base: _number(base) for base in (int, float, complex)},
    **{base: _string(base) for base in (str, bytes, bytearray)},
    **{base: _collection(base, "[]", list) for base in (list, deque)},
    **{type(view): _collection(type(view), "[]", list) for view in ({}.keys(), {}.values(), {}.items())},  # type: ignore[var-annotated]
    **{base: _collection(base, "{}", set) for base in (set, frozenset)},
    tuple: _tuple,
    dict: _dict,
    range: _span,
    slice: _span,
    BaseException: _exception,
    type: lambda line, value: f"<class {passive.full_name(value)[:_CHARACTERS]}>",
    types.ModuleType: _named("module", "__name__"),
    types.FunctionType: _named("function", "__qualname__"),
    types.BuiltinFunctionType: _named("built-in function", "__name__"),
    types.CodeType: _named("code", "co_qualname"),
    types.GeneratorType: _named("generator", "__qualname__"),
    types.CoroutineType: _named("coroutine", "__qualname__"),
    types.AsyncGeneratorType: _named("async generator", "__qualname__"),
    types.MethodType: _method,
    functools.partial: _partial,
    datetime.date: _moment,
    datetime.time: _moment,
    pathlib.PurePath: _path,
}
_BY_CLASS = {id(cls): rule for cls, rule in _RULES.items()}  # hashing a class may run its metaclass

# C types that are known by name, so that their modules need not be imported.
_BY_NAME: dict[str, _Rule] = {
    **dict.fromkeys(["_thread.lock", "_thread.RLock"], _native_repr),
    **dict.fromkeys(["decimal.Decimal", "numpy.number", "numpy.bool", "numpy.datetime64"], _scalar),
    **dict.fromkeys(["_io.FileIO", "_io._BufferedIOBase", "_io.TextIOWrapper"], _file),
    "_asyncio.Future": _future,
    "numpy.ndarray": _array,
}
