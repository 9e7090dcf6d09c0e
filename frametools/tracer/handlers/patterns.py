"""The operations behind `match`."""

from __future__ import annotations

from typing import Any

from frametools.frames.classes import MATCHES_SELF, PATTERN_FLAGS, type_flags
from frametools.guards import DerivedSource, GuardKind
from frametools.tracer.interpreter import Tracer, handles
from frametools.tracer.state.frame import TracedFrame
from frametools.trackers import ClassTracker
from frametools.trackers.core import BreakKind, Tracker, operations, unsupported


@handles("match_kind")
def _match_kind(tx: Tracer, frame: TracedFrame, kind: str) -> None:
    cls = tx.class_of(frame.peek().python_type())
    flags = 0
    # A new class matches as a sequence or a mapping if the nearest base that is either one does.
    for base in cls.mro(tx):
        if base.source is not None:
            flags = _pattern_flags(base.real)
            # Registering a class with `Sequence` or `Mapping` changes its flags, so they need a guard.
            if not base.is_fixed:
                tx.guard(
                    DerivedSource("pattern kind of {}", _pattern_flags, (base.source,)),
                    GuardKind.VALUE,
                    flags,
                )
            if flags or base is cls:
                break
    frame.push(tx.constant(bool(flags & PATTERN_FLAGS[kind])))


def _pattern_flags(cls: type) -> int:
    return type_flags(cls) & sum(PATTERN_FLAGS.values())


@handles("match_keys")
def _match_keys(tx: Tracer, frame: TracedFrame, _: None) -> None:
    keys, subject = frame.peek().unpack_var_sequence(tx), frame.peek(2)
    absent, seen, values = tx.class_of(object).call_function(tx, [], {}), tx.wrap(set()), []
    for key in keys:
        if operations.is_true(tx, seen.sq_contains(tx, key)):
            raise tx.error(
                ValueError, f"mapping pattern checks duplicate key ({tx.native(repr, [key]).shadow(tx)})"
            )
        operations.call_method(tx, seen, "add", key)
        values.append(operations.call_method(tx, subject, "get", key, absent))
        if values[-1] is absent:
            return frame.push(tx.constant(None))
    frame.push(tx.wrap(tuple(values)))


@handles("match_class")
def _match_class(tx: Tracer, frame: TracedFrame, positional: int) -> None:
    subject, cls, keywords = frame.pop_many(3)
    cls = cls.realize()
    if not isinstance(cls, ClassTracker):
        raise unsupported(BreakKind.UNSUPPORTED_SYNTAX, "a class pattern with something that isn't a class")
    if not operations.is_true(tx, tx.constant(isinstance).call_function(tx, [subject, cls], {})):
        return frame.push(tx.constant(None))
    declared = operations.optional_attribute(tx, cls, "__match_args__") if positional else None
    if declared is not None and declared.python_type() is not tuple:
        complaint = f"{cls.name(tx)}.__match_args__ must be a tuple (got {declared.type_name(tx)})"
        raise tx.error(TypeError, complaint)
    matches_self = positional > 0 and declared is None and bool(type_flags(cls.real) & MATCHES_SELF)
    names = declared.unpack_var_sequence(tx) if declared else []
    allowed = 1 if matches_self else len(names)
    if allowed < positional:
        patterns = "1 positional sub-pattern" if allowed == 1 else f"{allowed} positional sub-patterns"
        raise tx.error(TypeError, f"{cls.name(tx)}() accepts {patterns} ({positional} given)")
    values: dict[Any, Tracker] = {None: subject} if matches_self else {}
    for name in [*names[:positional], *keywords.unpack_var_sequence(tx)]:
        if name.python_type() is not str:
            raise tx.error(TypeError, f"__match_args__ elements must be strings (got {name.type_name(tx)})")
        if (text := name.shadow(tx)) in values:
            raise tx.error(TypeError, f"{cls.name(tx)}() got multiple sub-patterns for attribute {text!r}")
        if (value := operations.optional_attribute(tx, subject, text)) is None:
            return frame.push(tx.constant(None))
        values[text] = value
    frame.push(tx.wrap(tuple(values.values())))
