"""Python's generic operations on trackers, in CPython's dispatch order."""

from __future__ import annotations

import collections
import operator
from collections.abc import Callable, Iterator
from typing import Any

from frametools.frames.classes import is_fixed_type, type_flags
from frametools.guards import GuardKind, PinnedSource
from frametools.guards.values import Pin, is_atom, same_value
from frametools.trackers.core.base import NO_SUCH_SUBOBJ, Args, Kwargs, Tracker, Tx, drain
from frametools.trackers.core.break_kinds import BreakKind
from frametools.trackers.core.failures import ObservedException, unsupported
from frametools.trackers.core.operators import (
    BINARY,
    COMPARISONS,
    INPLACE,
    UNARY,
    Operator,
    is_sequence_method,
)
from frametools.trackers.core.shadows import LONGEST_TEXT

HEAP_TYPE = 1 << 9


def intercepted(tx: Tx, function: Any, args: Args, kwargs: Kwargs | None = None) -> Tracker | None:
    for arg in args:
        if (result := arg.intercept(tx, function, args, kwargs or {})) is not None:
            return result
    return None


def apply(tx: Tx, function: Callable[..., Any], *args: Tracker, **kwargs: Tracker) -> Tracker:
    """A pure builtin: in the graph if an argument is, and otherwise run now."""
    return intercepted(tx, function, args, kwargs) or tx.native(function, args, kwargs)


def has_special(tx: Tx, value: Tracker, dunder: str) -> bool:
    return value.special_owner(tx, dunder) is not None


def is_plain(value: Tracker, *types: type) -> bool:
    """Whether it is a constant of exactly one of these types."""
    value = value.realize()
    return value.is_immutable() and any(type(value.value) is each for each in types) and not value.is_proxy()


def binary_op(tx: Tx, symbol: str, left: Tracker, right: Tracker) -> Tracker:
    """Any operator with two operands: "+", "+=", "divmod", "<", "is", "in" or "[]"."""
    if symbol in _OTHER_BINARY:
        return _OTHER_BINARY[symbol](tx, left, right)
    left, right = left.realize(), right.realize()
    op = BINARY.get(symbol) or INPLACE.get(symbol) or COMPARISONS[symbol]
    if (graphed := intercepted(tx, op.function, (left, right))) is not None:
        return graphed
    _check_growth(symbol.rstrip("="), left, right)
    if is_atom(left.value) and is_atom(right.value) and type(left.value) is not range:
        return tx.native(op.function, (left, right))
    if symbol in COMPARISONS:
        return _compare(tx, op, left, right)
    plain = BINARY[symbol.removesuffix("=")]
    if op is not plain:  # The slot that works in place comes first.
        result = left.slot(op.slot)(tx, right)
        if _answered(result):
            return result
    attempts = [(left, right, False)]
    if left.python_type() is not right.python_type():
        is_first = _is_subtype(tx, right, left) and _overrides(tx, right, left, plain.reflected)
        attempts.insert(0 if is_first else 1, (right, left, True))
    for first, second, reverse in attempts:
        result = first.slot(plain.slot)(tx, second, reverse)
        if _answered(result):
            return result
    if op.sequence_slot and (joined := _sequence_op(tx, op, plain, left, right)) is not None:
        return joined
    shown = {"**": "** or pow()", "divmod": "divmod()"}.get(symbol, symbol)
    names = f"'{left.type_name(tx)}' and '{right.type_name(tx)}'"
    raise tx.error(TypeError, f"unsupported operand type(s) for {shown}: {names}")


def _answered(result: Tracker) -> bool:
    """Whether a slot gave a result, and not `NotImplemented`."""
    return (result.is_realized() and result.is_proxy()) or result.python_type() is not type(NotImplemented)


def _is_subtype(tx: Tx, value: Tracker, other: Tracker) -> bool:
    return tx.class_of(value.python_type()).is_subclass(tx, tx.class_of(other.python_type()))


def _overrides(tx: Tx, value: Tracker, other: Tracker, dunder: str) -> bool:
    own, inherited = (tx.class_of(each.python_type()).lookup(tx, dunder) for each in (value, other))
    return own is not None and (inherited is None or not is_identical(tx, own, inherited))


def _sequence_op(tx: Tx, op: Operator, plain: Operator, left: Tracker, right: Tracker) -> Tracker | None:
    candidates = [(op, left, right), (plain, left, right)]
    if plain.symbol == "*" and (op is plain or not _has_sequence_slots(tx, left)):
        candidates.append((plain, right, left))
    for each, sequence, other in candidates:
        owner = sequence.special_owner(tx, each.dunder)
        if owner is not None and is_sequence_method(owner, each.dunder):
            if plain.symbol == "*" and not has_special(tx, other, "__index__"):
                raise tx.error(
                    TypeError, f"can't multiply sequence by non-int of type '{other.type_name(tx)}'"
                )
            return sequence.slot(each.sequence_slot)(tx, other)
    return None


def _has_sequence_slots(tx: Tx, value: Tracker) -> bool:
    """Whether its type has a table of sequence slots. Every heap type has one, even if it is empty.

    If the left operand of `*=` has one, CPython never tries to repeat the right operand.
    """
    is_heap_type = bool(type_flags(value.python_type()) & HEAP_TYPE)
    return is_heap_type or has_special(tx, value, "__len__") or has_special(tx, value, "__contains__")


def _compare(tx: Tx, op: Operator, left: Tracker, right: Tracker) -> Tracker:
    attempts = [(left, right, op.dunder), (right, left, op.reflected)]
    if left.python_type() is not right.python_type() and _is_subtype(tx, right, left):
        attempts.reverse()
    for first, second, dunder in attempts:
        result = first.richcompare_impl(tx, second, dunder)
        if _answered(result):
            return result
    if op.symbol in ("==", "!="):
        return tx.constant(is_identical(tx, left, right) == (op.symbol == "=="))
    names = f"'{left.type_name(tx)}' and '{right.type_name(tx)}'"
    raise tx.error(TypeError, f"'{op.symbol}' not supported between instances of {names}")


def _check_growth(symbol: str, left: Tracker, right: Tracker) -> None:
    """Refuses a huge result before it is computed."""
    if symbol == "*" and type(left.value) is int:
        left, right = right, left
    if type(right.value) is not int or right.value <= LONGEST_TEXT or symbol not in ("*", "**", "<<"):
        return
    if symbol != "*" or issubclass(left.python_type(), str | bytes | bytearray | list | tuple):
        raise unsupported(BreakKind.OVER_BUDGET, f"{left.python_type_name()} {symbol} {right.debug_repr()}")


def unary_op(tx: Tx, symbol: str, value: Tracker) -> Tracker:
    """`symbol` is one of "-", "+", "~", "not", "abs", "int", "float", "index", "len", "repr" and "str"."""
    value = value.realize()
    if symbol == "not":
        return apply(tx, operator.not_, truth(tx, value))
    op = UNARY[symbol]
    if (result := intercepted(tx, op.function, [value])) is not None:
        return result
    # Where CPython checks or converts what a dunder returns, it has to make the call itself.
    trusted = symbol in ("-", "+", "~", "abs") or (symbol == "len" and is_fixed_type(value.python_type()))
    if trusted and has_special(tx, value, op.dunder):
        return value.slot(op.slot)(tx)
    return tx.native(op.function, [value])


def truth(tx: Tx, value: Tracker) -> Tracker:
    """`bool(value)`. The result may be a value of the graph, which isn't known while tracing."""
    value = value.realize()
    if (result := intercepted(tx, bool, [value]) or value.bool_impl(tx)) is not None:
        return result
    if has_special(tx, value, "__bool__"):
        return tx.native(bool, [value])
    if has_special(tx, value, "__len__"):
        return apply(tx, bool, unary_op(tx, "len", value))
    return tx.constant(True)


def is_true(tx: Tx, value: Tracker) -> bool:
    return bool(truth(tx, value).shadow(tx))


def is_identical(tx: Tx, left: Tracker, right: Tracker) -> bool:
    if left.unwrap() is right.unwrap():
        return True
    for first, second in ((left, right), (right, left)):
        if first.is_realized() and (answer := first.is_same_object(tx, second)) is not None:
            return answer
    if left.python_type() is not right.python_type():
        return False
    left, right = left.realize(), right.realize()
    if left is right:
        return True
    is_graphed = left.is_proxy() or right.is_proxy()
    if is_graphed:
        graphed, other = (left, right) if left.is_proxy() else (right, left)
        if (answer := graphed.is_same_object(tx, other)) is not None:
            return answer
    if left.value is NO_SUCH_SUBOBJ or right.value is NO_SUCH_SUBOBJ:
        return False
    if any(each.is_mutable() and each.source is None for each in (left, right)):
        return False
    answer = left.value is right.value
    is_guarded = is_atom(left.value) and not is_graphed
    if is_guarded and (type(left.value) in (bool, type(None)) or not same_value(left.value, right.value)):
        return answer  # the guards on their values already decide it
    if left.source or right.source:
        one, another = (each.source or PinnedSource(Pin(each.value, True)) for each in (left, right))
        tx.guard(one, GuardKind.SAME if answer else GuardKind.DISTINCT, (another,))
    return answer


def _is(tx: Tx, left: Tracker, right: Tracker) -> Tracker:
    for value, other in (left, right), (right, left):
        if value.is_realized() and (answer := value.is_none_in_graph(tx, other)) is not None:
            return answer
    return tx.constant(is_identical(tx, left, right))


def contains(tx: Tx, container: Tracker, item: Tracker) -> Tracker:
    if (result := intercepted(tx, operator.contains, [container.realize()])) is not None:
        return result
    if is_fixed_type(container.python_type()) and has_special(tx, container, "__contains__"):
        return container.sq_contains(tx, item)
    return tx.native(operator.contains, [container, item])


def _takes_key(tx: Tx, container: Tracker, dunder: str, key: Tracker) -> bool:
    """Whether CPython would pass this key to the dunder.

    A deque has only the sequence slots, so a key that isn't an integer is refused before that.
    """
    owner = container.special_owner(tx, dunder)
    return has_special(tx, key, "__index__") if owner is collections.deque else owner is not None


def get_item(tx: Tx, container: Tracker, key: Tracker) -> Tracker:
    container = container.realize()
    if (result := container.intercept(tx, operator.getitem, [container, key], {})) is not None:
        return result
    if _takes_key(tx, container, "__getitem__", key):
        return container.mp_subscript_impl(tx, key)
    return tx.native(operator.getitem, [container, key])


def set_item(tx: Tx, container: Tracker, key: Tracker, value: Tracker | None) -> None:
    """Sets an item, or deletes it if `value` is None."""
    function = operator.delitem if value is None else operator.setitem
    args = [container, key] if value is None else [container, key, value]
    if container.intercept(tx, function, args, {}) is not None:
        return
    if _takes_key(tx, container, f"__{function.__name__}__", key):
        container.mp_ass_subscript_impl(tx, key, value)
    else:
        tx.native(function, args)


def get_iter(tx: Tx, iterable: Tracker) -> Tracker:
    if (result := iterable.intercept(tx, iter, [iterable], {})) is not None:
        return result
    method = tx.class_of(iterable.python_type()).lookup(tx, "__iter__")
    if method is None or method.is_constant_none():
        return tx.native(iter, [iterable])
    iterator = iterable.tp_iter_impl(tx)
    if not has_special(tx, iterator, "__next__"):
        raise tx.error(TypeError, f"iter() returned non-iterator of type '{iterator.type_name(tx)}'")
    return iterator


def is_iterable(tx: Tx, value: Tracker) -> bool:
    return has_special(tx, value, "__iter__") or has_special(tx, value, "__getitem__")


def is_only_iterated(tx: Tx, value: Tracker) -> bool:
    """Whether C code that collects its items runs nothing else of the program's, such as `__len__`."""
    owners = (value.special_owner(tx, dunder) for dunder in ("__len__", "__length_hint__"))
    return is_iterable(tx, value) and all(owner is None or is_fixed_type(owner) for owner in owners)


def iterate(tx: Tx, iterable: Tracker) -> Iterator[Tracker]:
    return drain(tx, get_iter(tx, iterable))


def optional_attribute(tx: Tx, value: Tracker, name: str) -> Tracker | None:
    if value.is_proxy():
        value.python_type()  # breaks if the type may vary, since the attribute might then be missing
    try:
        return value.var_getattr(tx, name)
    except ObservedException as raised:
        if not raised.matches(AttributeError):
            raise
    return None


def call_method(tx: Tx, value: Tracker, name: str, *args: Tracker) -> Tracker:
    return value.call_method(tx, name, args, {})


_OTHER_BINARY: dict[str, Callable[[Tx, Tracker, Tracker], Tracker]] = {
    "is": _is,
    "in": lambda tx, left, right: contains(tx, right, left),
    "[]": get_item,
}
