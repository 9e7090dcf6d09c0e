"""The operations behind `match`. One that succeeds gives a tuple of the parts, and one that fails None."""

from __future__ import annotations

import sys

from frametools.frames.classes import MATCHES_SELF, PATTERN_FLAGS
from frametools.machine.rules.objects.references import type_of
from frametools.machine.values import Unsupported
from frametools.native.layouts import objects
from frametools.specialiser import holding
from frametools.specialiser.assumptions import ABSENT
from frametools.specialiser.items import NONE, UNKNOWN, Ref, VirtualKind, boolean, constant_of, is_one_of
from frametools.specialiser.narrowing import as_constant, kind_of
from frametools.specialiser.operations import access, containers
from frametools.specialiser.operations.attributes import of_an_instance
from frametools.specialiser.operations.builtin_calls import is_an_instance
from frametools.specialiser.operations.table import operation
from frametools.specialiser.writer import PathWriter


@operation("match_kind")
def _match_kind(w: PathWriter, wanted: str) -> None:
    """Registering a class with `Sequence` or `Mapping` changes its flags, so they are read each time."""
    b, subject = w.b, w.frame.stack[-1]
    cls = type_of(b, subject.address) if isinstance(subject, Ref) else w.assumptions.keep(kind_of(w, subject))
    flag = b.op("and", b.read(cls, objects.TYPE_FLAGS, "slot"), PATTERN_FLAGS[wanted])
    w.frame.stack.append(boolean(b.ne(flag, 0)))


@operation("match_keys")
def _match_keys(w: PathWriter, _: None) -> None:
    subject, given = w.operands(2)
    if (keys := constant_of(given)) is UNKNOWN or not all(is_one_of(type(key), (str, int)) for key in keys):
        raise Unsupported("the pattern's keys aren't plain strings or integers")
    if kind_of(w, subject) is not dict or len({*keys}) < len(keys):
        raise Unsupported("it is given no dict, or the pattern repeats a key")
    values = []
    for key in keys:
        is_empty, address = containers.look_up(w, subject, w.constant(key))
        w.fork(is_empty, lambda: holding.give(w, 0, NONE))
        values.append(access.found(w, address))
    holding.give(w, 0, holding.virtual(w, VirtualKind.TUPLE, values))


@operation("match_class")
def _match_class(w: PathWriter, positional: int) -> None:
    subject, given, keywords = w.operands(3)
    if type(cls := as_constant(w, given)) is not type:
        raise Unsupported("the pattern is no class, or its metaclass has a say")
    if not is_an_instance(w, subject, [cls]):
        return holding.give(w, 3, NONE)
    declared = w.lookup(cls, "__match_args__") if positional else ()
    if positional and w.assumptions.is_a_variable(cls, "__match_args__"):
        raise Unsupported("`__match_args__` keeps changing")
    parts = [holding.lent(subject)] if declared is ABSENT and cls.__flags__ & MATCHES_SELF else []
    names = [*declared[:positional]] if type(declared) is tuple else []
    fits = len(parts) + len(names) == positional
    names += constant_of(keywords)
    if not fits or any(type(name) is not str for name in names) or len({*names}) < len(names):
        raise Unsupported("the pattern doesn't fit its class")
    kind = kind_of(w, subject)
    parts += [of_an_instance(w, subject, kind, sys.intern(name), may_end=False) for name in names]
    holding.give(w, 3, holding.virtual(w, VirtualKind.TUPLE, parts))
