"""Where a value came from. A source prints as a person would write it, and compiles to code that runs
no user code, provided that the guards on its parents have passed."""

from __future__ import annotations

import keyword
from dataclasses import dataclass, field, replace
from typing import Any

from frametools.frames.classes import type_dict
from frametools.guards.values import MISSING, Pin, brief, is_literal, read_slot
from frametools.guards.writer import Writer


@dataclass(frozen=True, eq=False, repr=False)
class Source:
    """Subclasses are frozen dataclasses. Hashes are cached, because sources form long chains."""

    _key: tuple[object, ...] = field(init=False)
    _hash: int = field(init=False)
    depth: int = field(init=False)

    def __post_init__(self) -> None:
        key = (type(self), *vars(self).values())
        depth = 1 + max((parent.depth for parent in self.parents), default=0)
        vars(self).update(_key=key, _hash=hash(key), depth=depth)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Source) and self._key == other._key)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self}>"

    @property
    def parents(self) -> tuple[Source, ...]:
        base: Source | None = getattr(self, "base", None)
        return () if base is None else (base,)

    @property
    def is_anonymous(self) -> bool:
        """Whether it starts from a value that the program has no name for, such as one on the stack."""
        return any(parent.is_anonymous for parent in self.parents)

    def expression(self, out: Writer, *parents: str) -> str:
        """Code for the value, given the variables that hold its parents."""
        raise NotImplementedError

    def item(self, key: Any, via: type | None = None) -> Source:
        """The source of one of this container's items."""
        return ItemSource(self, key, via)

    def rebased(self, old: Source, new: Source) -> Source:
        """The same steps, taken from `new` instead of `old`."""
        if self == old:
            return new
        changes: dict[str, Any] = {}
        if "base" in vars(self):
            changes["base"] = self.parents[0].rebased(old, new)
        elif isinstance(self, DerivedSource):
            changes["operands"] = tuple(
                each.rebased(old, new) if isinstance(each, Source) else each for each in self.operands
            )
        return replace(self, **changes) if changes else self


@dataclass(frozen=True, eq=False, repr=False)
class ScopeSource(Source):
    """One of a frame's three mappings. Compiled code is given these, or their items."""

    scope: str

    def __str__(self) -> str:
        return self.scope

    def item(self, key: Any, via: type | None = None) -> Source:
        if type(key) is not str or via is not None:
            return super().item(key, via)
        return {LOCALS: LocalSource, GLOBALS: GlobalSource, BUILTINS: BuiltinSource}[self](key)


LOCALS, GLOBALS, BUILTINS = map(ScopeSource, ("locals()", "globals()", "__builtins__"))


@dataclass(frozen=True, eq=False, repr=False)
class _NameSource(Source):
    name: str

    def __str__(self) -> str:
        return self.name

    def expression(self, out: Writer, *parents: str) -> str:
        return f"{parents[0]}[{out.constant(self.name)}]"


class LocalSource(_NameSource):
    base = LOCALS

    @property
    def is_anonymous(self) -> bool:
        return self.name[0] in "<."


class GlobalSource(_NameSource):
    base = GLOBALS


class BuiltinSource(_NameSource):
    base = BUILTINS


@dataclass(frozen=True, eq=False, repr=False)
class CellSource(Source):
    """The contents of a cell."""

    base: Source

    def __str__(self) -> str:
        return str(self.base) if isinstance(self.base, LocalSource) else f"{self.base}.cell_contents"

    def expression(self, out: Writer, *parents: str) -> str:
        return f"{parents[0]}.cell_contents"


@dataclass(frozen=True, eq=False, repr=False)
class TypeSource(Source):
    base: Source

    def __str__(self) -> str:
        return f"type({self.base})"

    def expression(self, out: Writer, *parents: str) -> str:
        return f"type({parents[0]})"


@dataclass(frozen=True, eq=False, repr=False)
class AttrSource(Source):
    """An attribute that C code serves."""

    base: Source
    name: str

    def __str__(self) -> str:
        return _dotted(self.base, self.name)

    def expression(self, out: Writer, *parents: str) -> str:
        if _is_name(self.name):
            return f"{parents[0]}.{self.name}"
        return f"getattr({parents[0]}, {out.constant(self.name)})"


@dataclass(frozen=True, eq=False, repr=False)
class SlotSource(AttrSource):
    """An attribute named in `__slots__`."""

    direct: bool = False  # guards say that the class has no `__getattribute__` or `__getattr__`

    def expression(self, out: Writer, *parents: str) -> str:
        if self.direct and not out.careful:
            return super().expression(out, *parents)
        return f"{out.constant(read_slot)}({parents[0]}, {out.constant(self.name)})"


@dataclass(frozen=True, eq=False, repr=False)
class NamespaceSource(Source):
    """The `__dict__` of an instance, module or class. Its items print as attributes."""

    base: Source
    of_class: bool = False
    direct: bool = False  # a guard says that the class has no other `__getattribute__`

    def __str__(self) -> str:
        return f"{self.base}.__dict__"

    def expression(self, out: Writer, *parents: str) -> str:
        if self.direct and not out.careful:
            return f"{parents[0]}.__dict__"
        if self.of_class:
            return f"{out.constant(type_dict, 'class_dict')}({parents[0]})"
        return f"object.__getattribute__({parents[0]}, '__dict__')"


@dataclass(frozen=True, eq=False, repr=False)
class ItemSource(Source):
    base: Source
    key: Any  # a literal, or a Pin
    via: type | None = None  # the builtin whose storage is read, for an instance of a subclass

    def __str__(self) -> str:
        if isinstance(self.base, NamespaceSource) and type(self.key) is str:
            return _dotted(self.base.base, self.key)
        whole = is_literal(self.key) and type(self.key) is not int
        return f"{self.base}[{repr(self.key) if whole else brief(self.key)}]"

    def expression(self, out: Writer, *parents: str) -> str:
        key = out.constant(self.key)
        if self.via is None:
            return f"{parents[0]}[{key}]"
        if issubclass(self.via, dict):  # dict.__getitem__ would call __missing__
            return f"dict.get({parents[0]}, {key}, {out.constant(MISSING, 'missing')})"
        return f"{out.constant(self.via)}.__getitem__({parents[0]}, {key})"


@dataclass(frozen=True, eq=False, repr=False)
class PinnedSource(Source):
    """One particular object, wherever it was found."""

    pin: Pin

    def __str__(self) -> str:
        return self.pin.label

    def expression(self, out: Writer, *parents: str) -> str:
        return out.constant(self.pin)


@dataclass(frozen=True, eq=False, repr=False)
class DerivedSource(Source):
    """`function(*operands)`, for a pure function. `text` is a format with a field for each operand."""

    text: str
    function: Any
    operands: tuple[Any, ...]  # sources, and Pins of constants

    def __str__(self) -> str:
        return self.text.format(*self.operands)

    @property
    def parents(self) -> tuple[Source, ...]:
        return tuple(operand for operand in self.operands if isinstance(operand, Source))

    def expression(self, out: Writer, *parents: str) -> str:
        variables = iter(parents)
        operands = (next(variables) if isinstance(o, Source) else out.constant(o) for o in self.operands)
        return f"{out.constant(self.function)}({', '.join(operands)})"


def _is_name(text: str) -> bool:
    return text.isascii() and text.isidentifier() and not keyword.iskeyword(text)


def _dotted(base: Source, name: str) -> str:
    return f"{base}.{name}" if name.isidentifier() else f"getattr({base}, {name!r})"
