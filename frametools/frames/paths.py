"""Finds the value of a path such as `self.locks[index]`, if that takes none of the program's code."""

from __future__ import annotations

from frametools.bytecode.expressions import Expression
from frametools.frames.values import Value
from frametools.frames.values.live import look_at
from frametools.frames.views import Scope

_MOST_ENTRIES = 1000
_NAMED_TUPLE_FIELDS = ("collections._tuplegetter", "_collections._tuplegetter")
_DESCRIPTORS = ("property", "classmethod", "staticmethod", *_NAMED_TUPLE_FIELDS)


def resolve(path: Expression | None, scope: Scope) -> Value | None:
    if path is None or path.kind in ("call", "generator"):
        return None
    if path.kind == "const":
        return look_at(path.value)
    if path.kind in ("attribute", "item"):
        if (owner := resolve(path.args[0], scope)) is None:
            return None
        if path.kind == "attribute":
            return attribute(owner, path.value)
        return _item(owner, resolve(path.args[1], scope))
    own = None if path.kind == "global" else scope.variable(path.value)
    return own or (scope.global_(path.value) if path.kind in ("global", "name") else None)


def attribute(owner: Value, name: str) -> Value | None:
    """What `getattr` would give, unless a property or the like has a say. A method comes unbound."""
    if owner.cls.inherited("__getattribute__"):
        return None
    cls = owner.as_class() if owner.is_a("type") else owner.cls
    shared = cls.inherited(name)
    is_slot = shared is not None and shared.cls.key == "member_descriptor"
    is_plain = shared is None or shared.cls.key == "function" or not _is_descriptor(shared)
    if owner.is_a("type"):
        return shared if is_plain else None
    if not (is_plain or is_slot) and shared and (shared.is_a("property") or shared.cls.inherited("__set__")):
        return None
    return owner.stored(name) or (shared if is_plain else None)


def _is_descriptor(value: Value) -> bool:
    is_builtin = value.is_a(*_DESCRIPTORS) or value.cls.name.endswith("_descriptor")
    return is_builtin or bool(value.cls.inherited("__get__"))


def _item(container: Value, key: Value | None) -> Value | None:
    if key is None or key.cls.key not in ("int", "str") or container.cls.inherited("__getitem__"):
        return None
    wanted = key.plain()
    if container.is_a("list", "tuple") and type(wanted) is int:
        index = wanted + container.length() if wanted < 0 else wanted
        found = container.items(1, index) if 0 <= index < container.length() else []
        return found[0] if found else None
    if not container.is_a("dict"):
        return None
    if type(wanted) is str:
        return container.lookup(wanted)
    entries = container.entries(_MOST_ENTRIES)
    return next((value for each, value in entries if each.cls.key == "int" and each.plain() == wanted), None)
