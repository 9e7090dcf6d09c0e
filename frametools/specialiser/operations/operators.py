"""Operators, comparisons and tests of truth."""

from __future__ import annotations

import array
import collections
import operator
import types
from typing import Any

from frametools.bytecode.operations import Op
from frametools.machine.ir.model import BOOL, FALSE, I64, TRUE, Value
from frametools.machine.rules.numbers.arithmetic import COMPARISONS, compare
from frametools.machine.rules.numbers.conversions import truth_of
from frametools.machine.rules.numbers.operators import on_numbers
from frametools.machine.rules.objects import comparing, numbers, sequences
from frametools.machine.rules.objects.calling import words_of
from frametools.machine.rules.objects.references import length_of
from frametools.machine.values import PYTHON_NUMBERS, REPRESENTATIONS, Mixed, Scalar, Unsupported
from frametools.native.layouts import FREE_THREADED, objects
from frametools.specialiser import control, general, holding
from frametools.specialiser.assumptions import ABSENT
from frametools.specialiser.conforming import wide_value
from frametools.specialiser.items import (
    UNKNOWN,
    Character,
    Hold,
    Item,
    Lender,
    Ref,
    Virtual,
    VirtualKind,
    Wide,
    boolean,
    constant_of,
    integer,
)
from frametools.specialiser.narrowing import kind_of, size_of, view
from frametools.specialiser.operations import arrays, containers
from frametools.specialiser.operations.frames import call_function
from frametools.specialiser.operations.table import operation
from frametools.specialiser.prelude import BINARY_METHODS
from frametools.specialiser.profiles import Size
from frametools.specialiser.shapes import is_a_number, is_plain, is_stable
from frametools.specialiser.state import CallEnding, leaves_of
from frametools.specialiser.writer import PathWriter

SIZED = (list, tuple, str, bytes, bytearray, dict, array.array, collections.deque, set, frozenset)
_ORDERED = (str, bytes) if FREE_THREADED else (str, bytes, list)
_UNARY = {"-": "neg", "+": "pos", "~": "invert"}
_NEVER_LONG = {
    operator.add,
    operator.sub,
    operator.and_,
    operator.or_,
    operator.xor,
    operator.lshift,
    operator.rshift,
}
_ORDERS = {
    operator.lt: [comparing.LESS],
    operator.le: [comparing.LESS, comparing.EQUAL],
    operator.gt: [comparing.GREATER],
    operator.ge: [comparing.GREATER, comparing.EQUAL],
}

# Truth


def length(w: PathWriter, item: Any, kind: type) -> Value | None:
    """For a builtin container."""
    if (body := holding.body_of(w, item, VirtualKind.TUPLE)) is not None or isinstance(item, Character):
        return integer(1 if body is None else len(body.fields)).value
    if kind in (tuple, str, bytes) and constant_of(item) is not UNKNOWN:
        return integer(len(item.constant)).value
    base = next((each for each in SIZED if containers.inherits(w, kind, each, "__len__")), None)
    if base in (set, frozenset):
        return w.b.assume(w.b.read(item.address, objects.SET_USED, "length"), 0, 1 << 48)
    return None if base is None else length_of(w.b, item.address)


def truth(w: PathWriter, may_call: bool = True) -> Value | None:
    """Of the top of the stack.

    None if a method will put its answer there, for the operation to start again.
    """
    item = view(w, w.frame.stack[-1])
    if isinstance(item, Scalar):
        return truth_of(w, item)
    if isinstance(item, Wide):
        return w.b.ne(item.value, 0)
    kind = kind_of(w, item)
    if kind is int:
        return w.b.ne(numbers.digits_and_sign(w.b, item.address)[0], 0)  # type: ignore[union-attr]
    name = "__len__" if w.lookup(kind, "__bool__") is ABSENT else "__bool__"
    if w.lookup(kind, name) is ABSENT:
        return TRUE
    if name == "__len__" and (size := length(w, item, kind)) is not None:
        return w.b.ne(size, 0)
    if not may_call or w.frame.step > 1:
        raise Unsupported("a method decides its truth")
    caller, ending = w.frame, CallEnding.TRUTH if name == "__bool__" else CallEnding.LENGTH
    method = containers.python_method(w, kind, name)
    caller.step -= 1
    call_function(w, method, [item], 1, ending=ending)
    return None


@operation("jump")
def _jump(w: PathWriter, _: None) -> None:
    assert w.instruction.target is not None
    control.arrive(w, w.instruction.target)


@operation("jump_if")
def _jump_if(w: PathWriter, wanted: bool) -> None:
    if (found := truth(w)) is not None:
        control.branch(w, found if wanted else w.b.not_(found), operands=1)


@operation("jump_or_pop")
def _jump_or_pop(w: PathWriter, wanted: bool) -> None:
    if (found := truth(w, may_call=False)) is not None:
        control.branch(w, found if wanted else w.b.not_(found), pops=True)


@operation("convert")
def _convert(w: PathWriter, function: Any) -> None:
    item = w.frame.stack[-1]
    if function is bool:
        if (found := truth(w)) is not None:
            holding.give(w, 1, boolean(found))
    elif function is tuple:
        holding.give(w, 1, holding.quietly(w, tuple, item, kind=tuple))
    elif function is len and (size := length(w, item, kind_of(w, item))) is not None:
        holding.give(w, 1, integer(size))
    elif function is str and kind_of(w, item) is str:
        return
    elif function in (str, repr) and is_formatted_quietly(w, item):
        holding.give(w, 1, holding.quietly(w, function, item, kind=str, is_brief=True))
    else:
        raise Unsupported("making text of it may run Python code")


@operation("unary")
def _unary(w: PathWriter, symbol: str) -> None:
    if symbol == "not":
        if (found := truth(w)) is not None:
            holding.give(w, 1, boolean(w.b.not_(found)))
        return
    item, name = view(w, w.frame.stack[-1]), _UNARY[symbol]
    if isinstance(item, Scalar) and not item.is_none:
        holding.give(w, 1, arrays.by_number_rule(w, on_numbers, getattr(operator, name), item))
    elif kind_of(w, item) is int:
        holding.give(w, 1, holding.quietly(w, getattr(operator, name), item, kind=int))
    else:
        call_function(w, containers.python_method(w, kind_of(w, item), f"__{name}__"), [item], 1)


# Identity


def _is_same(w: PathWriter, left: Any, right: Any) -> Value:
    """Two numbers that are equal count as one object, unless both have theirs."""
    b = w.b
    if type(left) is Virtual or type(right) is Virtual:
        return TRUE if left is right else FALSE
    for one, other in (left, right), (right, left):
        if constant_of(other) is None and isinstance(one, Mixed):
            return b.eq(one.tag, REPRESENTATIONS[type(None)].tag)
    has_objects = (
        type(each) is Ref or getattr(each, "kind", None) in (bool, type(None)) for each in (left, right)
    )
    if all(has_objects):
        return b.eq(holding.boxed(w, left).address, holding.boxed(w, right).address)
    for one, other in (left, right), (right, left):
        if (known := constant_of(one)) is not UNKNOWN and type(one) is Ref and not is_plain(type(known)):
            return FALSE
        if known is None and not isinstance(other, Ref | Mixed):
            return FALSE
    kind = kind_of(w, left)
    if kind is not kind_of(w, right):
        return FALSE
    left, right = view(w, left), view(w, right)
    if kind is str:
        return _are_equal_strings(w, left, right)
    if not isinstance(left, Scalar) or not isinstance(right, Scalar):
        raise Unsupported("it asks for the identity of a large integer")
    bits = (
        [b.op("bitcast", part, to=I64) if part.type.is_float else part for part in each.parts]
        for each in (left, right)
    )
    return b.all(b.eq(*pair) for pair in zip(*bits, strict=True))


# Two operands


@operation("binary")
def _binary(w: PathWriter, symbol: str) -> None:
    if symbol == "[]":
        return containers.subscript(w)
    if symbol == "in":
        return containers.contains(w)
    left, right = w.operands(2)
    if symbol == "is":
        return holding.give(w, 2, boolean(_is_same(w, left, right)))
    kinds = kind_of(w, left), kind_of(w, right)
    function = getattr(
        operator, f"__{BINARY_METHODS[symbol if symbol in BINARY_METHODS else symbol[:-1]][0]}__"
    )
    if all(is_a_number(kind) and kind is not type(None) for kind in kinds):
        result = arithmetic(w, function, view(w, left), view(w, right), 2)
    elif not all(map(is_stable, kinds)) and _call_method(w, symbol, left, right):
        return None
    elif function in COMPARISONS:
        result = boolean(_compare_objects(w, function, left, right))
    else:
        result = _on_sequences(w, symbol, function, left, right)
    if result is not None:
        holding.give(w, 2, result)


def arithmetic(w: PathWriter, function: Any, left: Any, right: Any, operands: int) -> Item | None:
    """For two views of numbers. None if it has ended the operation."""
    b, kinds = w.b, {kind_of(w, left), kind_of(w, right)}
    size = size_of(w.frame.profile.results(w.instruction)) if kinds <= {int, bool} else None
    size = None if kinds == {bool} else size  # What other operands have given here is no guide.
    if isinstance(left, Scalar) and isinstance(right, Scalar) and size is None:
        result: Item = arrays.by_number_rule(w, on_numbers, function, left, right)
        return result
    is_unboxed = kinds <= {int, bool} and not isinstance(left, Ref) and not isinstance(right, Ref)
    if is_unboxed and size is not Size.BIG and function not in (operator.pow, operator.truediv):
        value = numbers.on_wide(
            b, w.require, words_of(b, w.run), function, wide_value(w, left), wide_value(w, right)
        )
        if value.type is BOOL:
            return boolean(value)
        if size is None or numbers.fits_a_word(b, value) == TRUE:
            w.require(numbers.fits_a_word(b, value))
            return integer(b.op("trunc", value, to=I64))
        return Wide(value)
    if not kinds <= {*PYTHON_NUMBERS}:
        raise Unsupported("it mixes a large integer and another library's number")
    if function in COMPARISONS:
        return boolean(b.eq(holding.quietly(w, function, left, right).address, id(True)))
    if function in _NEVER_LONG:
        return holding.quietly(w, function, left, right, kind=int if kinds <= {int, bool} else None)
    general.call_directly(w, function, [left, right], operands)
    return None


def _call_method(w: PathWriter, symbol: str, left: Item, right: Item) -> bool:
    """Inlines the method that Python would try first, if it is written in Python."""
    kind, other = kind_of(w, left), kind_of(w, right)
    is_in_place = symbol not in BINARY_METHODS
    own, reflected = (f"__{name}__" for name in BINARY_METHODS[symbol[:-1] if is_in_place else symbol])
    if is_in_place and w.lookup(kind, f"__i{own[2:]}") is not ABSENT:
        own = f"__i{own[2:]}"
    elif other is not kind and kind in other.__mro__:
        raise Unsupported("the right operand's class derives from the left's")
    found, operands, ending = w.lookup(kind, own), [left, right], CallEnding.OPERATOR
    if found is object.__ne__ and type(w.lookup(kind, "__eq__")) is types.FunctionType:
        found, ending = w.lookup(kind, "__eq__"), CallEnding.NEGATED
    tried = "own in place" if own.startswith("__i") else "own"
    if kind in PYTHON_NUMBERS and not issubclass(other, PYTHON_NUMBERS):  # A number declines what isn't one.
        found, operands, tried = w.lookup(other, reflected), [right, left], "reflected"
    if type(found) is not types.FunctionType:
        return False
    call_function(
        w,
        w.constant(found),
        operands,
        2,
        ending=ending,
        ending_items=[left, right, w.constant(symbol), w.constant(tried)],
    )
    return True


def _are_equal_strings(w: PathWriter, left: Any, right: Any) -> Value:
    b = w.b
    if isinstance(left, Character) and isinstance(right, Character):
        return b.eq(left.code, right.code)
    for character, text in (left, right), (right, left):
        if isinstance(character, Character):
            found = b.variable(BOOL, FALSE)
            with b.when(b.eq(length_of(b, text.address), 1)):
                b.set(found, b.eq(sequences.character_at(b, text.address, 0), character.code))
            return b.get(found)
    b.set(w.fuel, b.sub(b.get(w.fuel), b.op("ashr", length_of(b, left.address), 4)))
    return b.ne(sequences.strings_are_equal(b, left.address, right.address), 0)


def _compare_objects(w: PathWriter, function: Any, left: Any, right: Any) -> Value:
    b, kinds = w.b, (kind_of(w, left), kind_of(w, right))
    if isinstance(left, Character) and isinstance(right, Character):
        return compare(b, function, left.code, right.code)
    if function is operator.ne and all(
        is_stable(kind) or w.lookup(kind, "__ne__") in (object.__ne__, tuple.__ne__) for kind in kinds
    ):
        return b.not_(_compare_objects(w, operator.eq, left, right))
    if function is operator.eq:
        if kinds == (str, str):
            return _are_equal_strings(w, left, right)
        have_none = [w.lookup(kind, "__eq__") is object.__eq__ or kind is type(None) for kind in kinds]
        if all(have_none):
            return _is_same(w, left, right)
        is_builtin = [kind in (*PYTHON_NUMBERS, str, tuple, list, dict) for kind in kinds]
        if kinds[0] is not kinds[1] and all(map(operator.or_, have_none, is_builtin)):
            return FALSE
        for key, held in (left, right), (right, left):
            if holding.body_of(w, key, VirtualKind.TUPLE) is not None and kinds == (tuple, tuple):
                address, (pattern, words) = holding.boxed(w, held).address, containers.key_parts(w, key)
                found = comparing.key_order(b, pattern, address, words)
                w.require(b.ne(found, 0))
                return b.eq(found, comparing.EQUAL)
    if kinds == (array.array, array.array) or (bytearray in kinds and {*kinds} <= {bytes, bytearray}):
        return b.eq(holding.quietly(w, function, left, right).address, id(True))
    are_tuples = all(containers.inherits(w, kind, tuple, f"__{function.__name__}__") for kind in kinds)
    if function is operator.ne or not (are_tuples or (kinds[0] is kinds[1] and kinds[0] in _ORDERED)):
        raise Unsupported(f"comparing {kinds[0].__name__} and {kinds[1].__name__} has no fast form")
    found = comparing.order(b, holding.boxed(w, left).address, holding.boxed(w, right).address)
    w.require(
        b.ne(found, 0) if function is operator.eq else b.between(comparing.LESS, found, comparing.GREATER)
    )
    holding.count_long_work(w)
    return b.any(b.eq(found, each) for each in _ORDERS.get(function, [comparing.EQUAL]))


def _on_sequences(w: PathWriter, symbol: str, function: Any, left: Any, right: Any) -> Item | None:
    kind, other = kind_of(w, left), kind_of(w, right)
    if function is operator.add and kind is other is str and _is_stored_back(w, left):
        return _append_text(w, left, right)
    if symbol == "+=" and kind is list and other in (list, tuple):
        holding.quietly(w, list.extend, left, right)
        containers.forget_places(w)
        return holding.lent(left)  # type: ignore[no-any-return]
    if function is operator.mod and kind is str:
        body = holding.body_of(w, right, VirtualKind.TUPLE)
        if all(is_formatted_quietly(w, each) for each in (body.fields if body else [right])):
            return holding.quietly(w, function, left, right, kind=str)
    sequence = other if kind is int else kind
    is_joined = function is operator.add and kind is other
    is_repeated = function is operator.mul and int in (kind, other)
    may_be_new = sequence in (str, bytes, tuple) or (
        sequence in (list, bytearray) and symbol in BINARY_METHODS
    )
    if not may_be_new or not (is_joined or is_repeated):
        raise Unsupported(f"{symbol} of {kind.__name__} and {other.__name__} has no fast form")
    return holding.quietly(w, function, left, right, kind=sequence)


def is_formatted_quietly(w: PathWriter, item: Item) -> bool:
    """Making text of a huge integer looks for signals, and of `bytes` it may warn."""
    kind = kind_of(w, item)
    return kind is str or (is_plain(kind) and isinstance(view(w, item), Scalar))


def _is_stored_back(w: PathWriter, text: Any) -> bool:
    """Then the variable can give its string up first, and it grows in place as it does in the interpreter."""
    following = w.frame.profile.instructions[w.instruction.end].ops[:1]
    hold = getattr(text, "hold", None)
    if type(hold) is not Lender or hold.depth != len(w.state.frames) - 1:
        return False
    # Where paths have met, what counts as lent by the variable may be a constant instead.
    held = [*leaves_of([w.frame.slots[hold.slot]])]
    is_its_own = [(getattr(each, "address", None), getattr(each, "hold", None)) for each in held] == [
        (text.address, Hold.OWNED)
    ]
    return is_its_own and following == (Op("store_fast", hold.slot),)


def _append_text(w: PathWriter, left: Ref, right: Item) -> Item:
    assert isinstance(left.hold, Lender)
    added = holding.boxed(w, right)
    w.begin_writing()
    w.frame.stack[-2] = integer(0)
    holding.secure(w, lambda ref: ref.hold in (Hold.HEAP, left.hold))
    w.frame.slots[left.hold.slot] = None
    w.state.boxes.clear()
    made = sequences.append_text(w.b, left.address, added.address)
    w.raise_if(w.b.eq(made, 0))
    return holding.temporary(w, made, str)
