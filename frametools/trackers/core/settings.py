"""Settings of the process on which a call that is otherwise pure may depend.

Such a call is made once, while tracing. So a trace that makes one guards the setting, and others don't.
"""

from __future__ import annotations

import locale
import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from frametools.graph import Node
from frametools.guards import DerivedSource, GuardKind, Source
from frametools.guards.values import is_one_of
from frametools.guards.writer import Writer
from frametools.native.system.interpreter import has_audit_hooks
from frametools.trackers.core.base import Tx
from frametools.trackers.core.break_kinds import BreakKind
from frametools.trackers.core.failures import unsupported
from frametools.trackers.core.tracker_like import TrackerLike
from frametools.trackers.core.warning_trap import has_warning_hook, records_warnings

_TINY = 1e-30
_FEWEST_DIGITS = sys.int_info.str_digits_check_threshold  # No limit is lower than this.
_LARGE = 10 ** (_FEWEST_DIGITS - 1)
_MANY_DIGITS = re.compile(rf"[\w]{{{_FEWEST_DIGITS}}}")  # In other bases, letters are digits too.
_FORMATTERS = ("format", "format_map", "__format__")
_MAY_BE_LOCAL = re.compile(r"n\Z|:[^}]*(n}|{)")  # a spec or a field of type "n", or a spec that is filled in
_set_locale = locale._setlocale  # type: ignore[attr-defined]


def rounds_to_nearest() -> bool:
    """In each other rounding mode, one of these two results is not 1."""
    return 1.0 + _TINY == 1.0 - _TINY


@dataclass(frozen=True, eq=False, repr=False)
class _RoundingSource(Source):
    """`rounds_to_nearest()`, written out, since a call would cost more than most guards."""

    def __str__(self) -> str:
        return "rounds_to_nearest()"

    def expression(self, out: Writer, *parents: str) -> str:
        tiny = out.named(_TINY, "tiny")
        return f"1.0 + {tiny} == 1.0 - {tiny}"


_ROUNDING = _RoundingSource()
_DIGITS = DerivedSource("sys.get_int_max_str_digits()", sys.get_int_max_str_digits, ())
_LOCALE = DerivedSource("locale.setlocale(LC_ALL)", _set_locale, (locale.LC_ALL,))
_HOOKED = DerivedSource("has_warning_hook()", has_warning_hook, ())
_AUDITED = DerivedSource("has_audit_hooks()", has_audit_hooks, ())


def _guard_rounding(tx: Tx) -> None:
    tx.guard(_ROUNDING, GuardKind.VALUE, rounds_to_nearest())


def _guard_digits(tx: Tx) -> None:
    tx.guard(_DIGITS, GuardKind.VALUE, sys.get_int_max_str_digits())


def _guard_locale(tx: Tx) -> None:
    tx.guard(_LOCALE, GuardKind.VALUE, _set_locale(locale.LC_ALL))


def guard_if_long(tx: Tx, value: Any) -> None:
    """For a value that C code is given, which may turn it from an integer to text or back."""
    kind = type(value)
    if issubclass(kind, int):
        is_long = int.__abs__(value) >= _LARGE
    elif issubclass(kind, str):
        is_long = _MANY_DIGITS.search(value) is not None
    else:
        is_bytes = is_one_of(kind, bytes, bytearray)
        is_long = is_bytes and _MANY_DIGITS.search(value.decode("latin-1")) is not None
    if is_long:
        _guard_digits(tx)


def guard_call(tx: Tx, function: Callable[..., Any], args: Sequence[Any], result: object) -> None:
    """Guards what a call of C code may have depended on. `result` is None if it raised."""
    for each in (*args, result):
        guard_if_long(tx, each)
    if getattr(function, "__name__", None) in _FORMATTERS:
        texts = [each for each in args[:2] if issubclass(type(each), str)]
        if any(map(_MAY_BE_LOCAL.search, texts)):
            _guard_locale(tx)
    if is_one_of(type(result), str, bytes):
        for source, value in tx.bridge.text_settings.items():
            tx.guard(source, GuardKind.VALUE, value)
    is_exact = is_one_of(type(result), bool, int) or result is NotImplemented  # as a comparison is
    if not is_exact and any(issubclass(type(each), float | complex) for each in (*args, result)):
        _guard_rounding(tx)


def guard_computation(tx: Tx, node: Node) -> None:
    """The same for a node and those that it uses, whose result the trace takes for a constant."""
    pending, seen = [node], set()
    while pending:
        node = pending.pop()
        if node in seen or node.op == "input" or node.info is None:
            continue
        seen.add(node)
        pending += node.operands
        kind = node.info.type
        if issubclass(kind, float | complex) or getattr(node.info.dtype, "kind", "") in ("f", "c"):
            _guard_rounding(tx)
        if kind is str or node.target is int:
            _guard_digits(tx)
        if node.target is format:
            _guard_locale(tx)


def may_change_by_a_warning(tx: Tx, owner: TrackerLike, by_a_hook: bool) -> bool:
    """Whether a warning from the graph could change what is in `owner`. It guards its answer."""
    questions = [(_HOOKED, has_warning_hook())] if by_a_hook else []
    if type(owner.value) is list and owner.source is not None:
        asked = DerivedSource("{} records warnings", records_warnings, (owner.source,))
        questions.append((asked, records_warnings(owner.value)))
    for source, answer in questions:
        tx.guard(source, GuardKind.VALUE, answer)
    return any(answer for _, answer in questions)


def require_no_audit_hooks(tx: Tx, what: str) -> None:
    """For an operation that raises an audit event, which a hook has to hear of each time."""
    if has_audit_hooks():
        raise unsupported(BreakKind.UNSUPPORTED_CALL, f"{what} while there is an audit hook")
    tx.guard(_AUDITED, GuardKind.VALUE, False)
