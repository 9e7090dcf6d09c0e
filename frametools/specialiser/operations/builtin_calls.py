"""Builtin functions and methods. `w.taking` is the number of the call's operands."""

from __future__ import annotations

import array
import bisect
import collections
import heapq
import math
import operator
import random
import sys
from collections.abc import Callable
from typing import Any

from frametools.machine.ir.model import I8, I64, ZERO, Value
from frametools.machine.rules import numbers as number_rules  # noqa: F401  It fills the table.
from frametools.machine.rules.numbers.draws import PYTHON_DRAWS
from frametools.machine.rules.numbers.table import NUMBER_RULES, check_arguments
from frametools.machine.rules.objects import comparing, sequences, tables
from frametools.machine.rules.objects.numbers import TOO_LARGE, parse_digits
from frametools.machine.runtime.helpers import helper
from frametools.machine.values import PYTHON_NUMBERS, Scalar, Unsupported
from frametools.native.layouts import FREE_THREADED, objects
from frametools.native.layouts.memory import word_at
from frametools.native.system.foreign import twister_of
from frametools.specialiser import general, holding, prelude
from frametools.specialiser.items import (
    NONE,
    UNKNOWN,
    Character,
    Item,
    Ref,
    VirtualKind,
    boolean,
    constant_of,
    integer,
)
from frametools.specialiser.lessons import Escapes
from frametools.specialiser.narrowing import (
    UnnamedType,
    as_constant,
    character_of,
    index_of,
    kind_of,
    size_of,
    view,
)
from frametools.specialiser.operations import access, arrays, containers, loops
from frametools.specialiser.operations.attributes import set_attribute
from frametools.specialiser.operations.frames import call_function
from frametools.specialiser.operations.operators import length, truth
from frametools.specialiser.operations.table import builtin
from frametools.specialiser.operations.variables import contents_of, variable
from frametools.specialiser.profiles import Sighting
from frametools.specialiser.shapes import is_a_number, is_plain, is_stable
from frametools.specialiser.state import CallEnding
from frametools.specialiser.writer import ExitCause, PathWriter

_GENERATOR = random.Random.__base__
Rule = Callable[..., Any]


def _are_plain(w: PathWriter, *items: Item) -> bool:
    return all(is_plain(kind_of(w, item)) for item in items)


def _is_generator(w: PathWriter, item: Item) -> bool:
    return holding.body_of(w, item, VirtualKind.GENERATOR) is not None and holding.may_be_virtual(w)


def _through_prelude(w: PathWriter, function: Any, *args: Item) -> None:
    call_function(w, w.constant(function), args, w.taking)


# Numbers


def _on_numbers(function: Any, otherwise: Rule | None = None) -> Rule:
    """The other front end's rule, or else a direct call if the arguments can't lead to Python code."""

    def write(w: PathWriter, *args: Item) -> Any:
        if args and all(is_a_number(kind_of(w, each)) for each in args):
            views = [view(w, each) for each in args]
            is_small = size_of(w.frame.profile.results(w.instruction)) is None
            if function in NUMBER_RULES and is_small and all(isinstance(each, Scalar) for each in views):
                is_python = all(each.kind in PYTHON_NUMBERS for each in views)  # type: ignore[union-attr]
                if not is_python and function not in _ALSO_ON_OTHER_SCALARS:
                    raise Unsupported(f"{function.__name__} of NumPy's scalars has no fast form")
                try:
                    check_arguments(NUMBER_RULES[function], function, w, *views)
                    result = arrays.by_number_rule(w, NUMBER_RULES[function], *views)
                    return holding.virtual(w, VirtualKind.TUPLE, result) if type(result) is tuple else result
                except Unsupported:
                    pass
        elif function is int and len(args) == 1 and isinstance(args[0], Ref) and kind_of(w, args[0]) is str:
            w.prefer(w.b.ne(value := parse_digits(w.b, args[0].address), TOO_LARGE))
            return integer(value)
        elif otherwise is not None and args and not _are_plain(w, *args):
            return otherwise(w, *args)
        if not _are_plain(w, *args) or (
            function in (str, repr) and any(kind_of(w, each) is bytes for each in args)
        ):
            raise Unsupported(f"{function.__name__} may run Python code")
        return general.call_directly(
            w, function, args, w.taking, str if function in (str, repr, bin, hex) else None
        )

    return write


def _note_chosen_object(w: PathWriter, result: Scalar, choices: list[Any]) -> None:
    """If that is stored, it needn't be made again, and takes no more memory than in plain Python."""
    address: Value = ZERO
    for each in choices:
        if (box := w.state.boxes.get(each.value)) is not None:
            address = w.b.select(w.b.eq(result.value, each.value), box, address)
    if address != ZERO:
        w.state.boxes["perhaps", result.value] = address


def _extreme(function: Any, wanted: int, in_python: Any) -> Rule:
    def of_items(w: PathWriter, items: Any, *others: Item) -> Any:
        if others or kind_of(w, items) not in (list, tuple):
            raise Unsupported(f"{function.__name__} may run Python code")
        found = sequences.extreme_item(w.b, holding.boxed(w, items).address, wanted)
        w.require_done(w.b.ne(found, 0))
        holding.count_long_work(w)
        return holding.temporary(w, found)

    def write(
        w: PathWriter, first: Item, /, *others: Item, key: Item = NONE, default: Item | None = None
    ) -> Any:
        if key is NONE and default is None and not _is_generator(w, first):
            result = of_arguments(w, first, *others)
            if others and isinstance(result, Scalar) and result.kind is int:
                _note_chosen_object(w, result, [view(w, each) for each in (first, *others)])
            return result
        if others or not holding.may_be_virtual(w) or (key is NONE and not _is_generator(w, first)):
            raise Unsupported(f"{function.__name__} may run Python code")
        kind_of(w, first)
        return _through_prelude(w, in_python, first, key, *([] if default is None else [default]))

    of_arguments = _on_numbers(function, of_items)
    return write


@builtin(prelude.of_nothing, prelude.rest_of_sum)
def _leave_to_python(w: PathWriter, *args: Item) -> None:
    w.exit(ExitCause.OTHER)


def _by_method(name: str) -> Rule:
    def write(w: PathWriter, item: Item, *others: Item) -> None:
        call_function(w, containers.python_method(w, kind_of(w, item), name), [item, *others], w.taking)

    return write


_MATHS = [
    each
    for each in vars(math).values()
    if type(each) is type(len) and each.__name__ not in ("fsum", "prod", "dist", "sumprod")
]
_OPERATORS = [
    each
    for each in NUMBER_RULES
    if getattr(each, "__module__", None) == "_operator" and each not in (operator.is_, operator.index)
]
_ALSO_ON_OTHER_SCALARS = {
    abs,
    min,
    max,
    int,
    float,
    math.sqrt,
    math.exp,
    math.log,
    math.sin,
    math.cos,
    math.fabs,
}
for _function in (*_MATHS, *_OPERATORS, int, float, complex, round, pow, divmod, str, repr, bin, hex, hash):
    builtin(_function)(_on_numbers(_function))
builtin(abs)(_on_numbers(abs, _by_method("__abs__")))
builtin(min)(_extreme(min, comparing.LESS, prelude.least_of))
builtin(max)(_extreme(max, comparing.GREATER, prelude.greatest_of))


@builtin(int.bit_length)
def _bit_length(w: PathWriter, item: Item, /) -> Item:
    value = index_of(w, item)
    return integer(
        w.b.sub(64, w.b.op("leading_zeros", w.b.select(w.b.lt(value, 0), w.b.sub(0, value), value)))
    )


@builtin(prelude.addend)
def _addend(w: PathWriter, total: Item, item: Item, /) -> Item:
    """An integer that outgrows its word fails a guard in the addition, and is then left to the real function."""
    try:
        found = view(w, item)
    except Unsupported:
        found = item
    if not isinstance(found, Scalar) or found.kind not in (int, bool, float):
        raise Escapes(frozenset([w.spot]))
    if found.kind is not float and kind_of(w, total) is int:
        w.require(w.b.not_(w.b.op("sadd_overflows", index_of(w, total), index_of(w, found))))
    return found


@builtin(sum)
def _sum(w: PathWriter, items: Item, /, start: Item = integer(0)) -> None:  # noqa: B008
    if (
        not _is_generator(w, items)
        or kind_of(w, start) not in (int, float)
        or not isinstance(view(w, start), Scalar)
    ):
        raise Unsupported("sum may run Python code")
    _through_prelude(w, prelude.sum_of, items, view(w, start))


def _twister(w: PathWriter, generator: Ref) -> Value:
    sample = random.Random(0)
    if FREE_THREADED or (address := twister_of(sample)) is None:
        raise Unsupported("the generator has a lock")
    return w.b.add(generator.address, address - id(sample))


@builtin(_GENERATOR.random)  # type: ignore[union-attr]
def _random(w: PathWriter, generator: Ref, /) -> Item:
    if FREE_THREADED:
        return holding.quietly(w, _GENERATOR.random, generator, kind=float, is_brief=True)  # type: ignore[union-attr]
    return PYTHON_DRAWS["random"](w, _twister(w, generator))


@builtin(_GENERATOR.getrandbits)  # type: ignore[union-attr]
def _getrandbits(w: PathWriter, generator: Ref, bits: Item, /) -> Item:
    b, count = w.b, index_of(w, bits)
    if FREE_THREADED or w.is_unreliable:
        return holding.quietly(w, _GENERATOR.getrandbits, generator, integer(count), kind=int, is_brief=True)  # type: ignore[union-attr]
    w.require(b.between(1, count, 32))
    w.begin_writing()
    return integer(b.op("lshr", b.call(helper("next_word"), w.run, _twister(w, generator)), b.sub(32, count)))


# Any object


@builtin(len)
def _len(w: PathWriter, item: Item, /) -> Item | None:
    kind = kind_of(w, item)
    if (
        size := arrays.length_of_array(w, item) if arrays.is_an_array(kind) else length(w, item, kind)
    ) is not None:
        return integer(size)
    call_function(w, containers.python_method(w, kind, "__len__"), [item], w.taking, ending=CallEnding.LENGTH)
    return None


@builtin(bool)
def _bool(w: PathWriter, item: Item, /) -> Item | None:
    if not is_stable(kind_of(w, item)) and holding.may_be_virtual(w):
        _through_prelude(w, prelude.truth_of_object, item)
        return None
    found = truth(w, may_call=False)
    assert found is not None
    return boolean(found)


def _named_kind(w: PathWriter, item: Item) -> type:
    if (kind := kind_of(w, item)) is UnnamedType:
        raise Unsupported("it asks for the type of an iterator or a method")
    return kind


@builtin(type)
def _type(w: PathWriter, item: Item, /) -> Item:
    return w.constant(_named_kind(w, item))


@builtin(isinstance)
def _isinstance(w: PathWriter, item: Item, classes: Any, /) -> Item:
    kind, body = _named_kind(w, item), holding.body_of(w, classes, VirtualKind.TUPLE)
    named = [constant_of(each) for each in body.fields] if body is not None else as_constant(w, classes)
    order = kind.__mro__
    if not kind.__flags__ & objects.IS_IMMUTABLE:
        order = w.assumptions.field(kind, objects.TYPE_MRO, lambda each: each.__mro__)
    is_honest = w.lookup(kind, "__class__") is vars(object)["__class__"] and (
        kind.__flags__ & objects.IS_IMMUTABLE
        or w.lookup(kind, "__getattribute__") is object.__getattribute__
        or issubclass(kind, tuple)
    )
    for cls in named if type(named) in (tuple, list) else [named]:
        if cls is not kind and (type(cls) is not type or not is_honest):
            raise Unsupported("a metaclass or `__class__` has a say")
        if any(cls is base for base in order):
            return w.constant(True)
    return w.constant(False)


@builtin(super)
def _super(w: PathWriter, *args: Any) -> Item:
    profile = w.frame.profile
    if not args and "__class__" in profile.code.co_freevars and profile.code.co_argcount:
        cell, first = variable(w, profile.lowered.slot_names.index("__class__")), variable(w, 0)
        if profile.lowered.slot_names[0] in profile.code.co_cellvars:
            first = contents_of(w, first)
        found = contents_of(w, cell)
        if cell.constant is not UNKNOWN:
            w.sightings[found.address] = (Sighting(type, cell.constant.cell_contents),)  # type: ignore[union-attr]
        args = found, first
    if len(args) != 2:
        raise Unsupported("`super` has no class")
    return holding.virtual(w, VirtualKind.SUPER, [w.constant(as_constant(w, args[0])), holding.lent(args[1])])


@builtin(object.__init__)
def _initialise(w: PathWriter, item: Item, /) -> Item:
    return NONE


@builtin(object.__setattr__)
def _set_attribute(w: PathWriter, owner: Item, name: Item, item: Item, /) -> None:
    is_plain_class = all(
        base is object or not base.__flags__ & objects.IS_IMMUTABLE for base in kind_of(w, owner).__mro__
    )
    if type(constant_of(name)) is not str or not is_plain_class:
        raise Unsupported("the name isn't known")
    set_attribute(w, owner, sys.intern(constant_of(name)), item, w.taking)
    w.frame.stack.append(NONE)


@builtin(tuple.__new__)
def _new_tuple(w: PathWriter, cls: Item, items: Item, /) -> Item:
    known = as_constant(w, cls)
    if kind_of(w, items) is not tuple or not issubclass(known, tuple):
        raise Unsupported("it may run Python code")
    made = holding.quietly(w, tuple.__new__, cls, items, is_brief=True)
    w.state.known["class", made.address] = known
    return made


# Iteration


@builtin(range)
def _range(w: PathWriter, first: Item, /, *others: Item) -> Item:
    if len(others) > 2:
        raise Unsupported("range is given too many arguments")
    bounds = [loops.bounded(w, each) for each in ((first, *others) if others else (integer(0), first))]
    start, stop, step = (*bounds, integer(1))[:3]
    w.require(w.b.ne(step.value, 0))  # type: ignore[union-attr]
    return holding.virtual(w, VirtualKind.RANGE, [start, stop, step])


@builtin(enumerate)
def _enumerate(w: PathWriter, iterable: Item, start: Item = integer(0)) -> Item:  # noqa: B008
    count = loops.bounded(w, start)
    return holding.virtual(w, VirtualKind.ENUMERATE, [loops.counted_iterator(w, iterable), count])


@builtin(zip)
def _zip(w: PathWriter, first: Item, /, *others: Item) -> Item:
    for each in first, *others:  # Whatever forks comes before any iterator is in the heap.
        kind_of(w, each)
    iterators = [loops.counted_iterator(w, each) for each in (first, *others)]
    if len({*iterators}) < len(iterators):
        raise Unsupported("it zips an iterator with itself")
    return holding.virtual(w, VirtualKind.ZIP, iterators)


@builtin(reversed)
def _reversed(w: PathWriter, sequence: Item, /) -> Item:
    return loops.counted_iterator(w, sequence, step=-1)


def _gathering(function: Any, of_a_generator: Any, *quiet_on: type) -> None:
    def write(w: PathWriter, *items: Item) -> Item | None:
        if len(items) == 1 and _is_generator(w, items[0]):
            _through_prelude(w, of_a_generator, *items)
            return None
        if (
            len(items) > 1
            or not all(kind_of(w, each) in quiet_on for each in items)
            or not isinstance(function, type)
        ):
            raise Unsupported(f"{function.__name__} may run Python code")
        return holding.quietly(w, function, *items, kind=function, is_brief=not items)

    builtin(function)(write)


_COPIED = (list, tuple, str, bytes, range, set, dict, collections.deque)
_gathering(any, prelude.any_of)
_gathering(all, prelude.all_of)
_gathering(list, prelude.list_of, *_COPIED)
_gathering(tuple, prelude.tuple_of, *_COPIED)
_gathering(set, prelude.set_of)

# Strings


@builtin(ord)
def _ord(w: PathWriter, text: Item, /) -> Item:
    if kind_of(w, text) is not str:
        raise Unsupported("ord is given no string")
    return integer(character_of(w, text))


@builtin(chr)
def _chr(w: PathWriter, code: Item, /) -> Item:
    w.require(w.b.between(0, value := index_of(w, code), sys.maxunicode))
    return Character(value)


def _quiet_method(function: Any, kind: type | None = None) -> Rule:
    def write(w: PathWriter, owner: Item, /, *args: Item) -> Item:
        if (
            kind_of(w, owner) is not function.__objclass__
            and not issubclass(function.__objclass__, dict)
            or not _are_plain(w, *args)
        ):
            raise Unsupported(f"{function.__qualname__} may run Python code")
        return holding.quietly(w, function, owner, *args, kind=kind)

    return write


def _character_method(function: Any) -> Rule:
    """For one character of ASCII, the answer is in a table."""
    answers = [function(chr(code)) for code in range(128)]
    table, otherwise = (
        bytes(ord(each) if type(each) is str else each for each in answers),
        _quiet_method(function, type(answers[0])),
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


for _name in ["isalpha", "isdigit", "isalnum", "isspace", "isupper", "islower", "isdecimal", "isnumeric", "lower", "upper"]:
    builtin(getattr(str, _name))(_character_method(getattr(str, _name)))
_QUIET_METHODS: dict[type, str] = {
    str: """capitalize casefold center count endswith find index ljust lstrip partition removeprefix removesuffix
        replace rfind rindex rjust rpartition rsplit rstrip split splitlines startswith strip swapcase title zfill""",
    bytes: "count find hex index",
    bytearray: "append",
    array.array: "append",
    int: "bit_count",
    list: "copy",
    dict: "keys values items",
}
for _cls, _names in _QUIET_METHODS.items():
    for _name in _names.split():
        builtin(getattr(_cls, _name))(_quiet_method(getattr(_cls, _name)))


@builtin(str.join)
def _join(w: PathWriter, separator: Item, items: Item, /) -> Item | None:
    if _is_generator(w, items):
        _through_prelude(w, prelude.joined_by, separator, items)
        return None
    if kind_of(w, items) not in (list, tuple, str):
        raise Unsupported("join may run Python code")
    return holding.quietly(w, str.join, separator, items)


# Lists, deques and heaps


def _taken(w: PathWriter, address: Value) -> Item:
    """For a quiet routine that has changed a container, and given a new reference."""
    w.require_done(w.b.ne(address, 0))
    w.begin_writing()
    containers.forget_places(w)
    return holding.temporary(w, address)


@builtin(list.append)
def _append(w: PathWriter, items: Ref, item: Item, /) -> Item:
    containers.append(w, items, item)
    return NONE


def _changing(w: PathWriter, function: Any, *args: Item) -> Item:
    result = holding.quietly(w, function, *args)
    containers.forget_places(w)
    return result


@builtin(list.pop)
def _pop(w: PathWriter, items: Ref, index: Item = integer(-1), /) -> Item:  # noqa: B008
    if constant_of(index) == -1 and kind_of(w, index) is int:
        return _taken(w, sequences.list_pop(w.b, items.address))
    return _changing(w, list.pop, items, integer(index_of(w, index)))


@builtin(list.insert)
def _insert(w: PathWriter, items: Ref, index: Item, item: Item, /) -> Item:
    return _changing(w, list.insert, items, integer(index_of(w, index)), item)


@builtin(list.reverse)
def _reverse(w: PathWriter, items: Ref, /) -> Item:
    return _changing(w, list.reverse, items)


@builtin(list.extend)
def _extend(w: PathWriter, items: Ref, more: Item, /) -> Item | None:
    if _is_generator(w, more) and kind_of(w, items) is list:
        _through_prelude(w, prelude.extended, items, more)
        return None
    if kind_of(w, more) not in _COPIED:
        raise Unsupported("extend may run Python code")
    return _changing(w, list.extend, items, more)


@builtin(list.index, tuple.index)
def _index(w: PathWriter, items: Item, item: Item, /) -> Item:
    if kind_of(w, items) not in (list, tuple):
        raise Unsupported("index is given a subclass")
    address, (pattern, words) = holding.boxed(w, items).address, containers.key_parts(w, item)
    found = sequences.item_search(pattern)(w.b, address, *words)
    w.require(w.b.lt(0, found))
    w.b.set(w.fuel, w.b.sub(w.b.get(w.fuel), found))
    return integer(w.b.sub(found, 1))


def _of_a_deque(function: Any, count: int) -> Rule:
    """One with a `maxlen` drops an item to make room, which may run its finalizer."""
    address = word_at(objects.definition_of(function) + objects.DEFINITION_FUNCTION)

    def write(w: PathWriter, items: Ref, /, *args: Item) -> Item:
        if len(args) != count:
            raise Unsupported("it is given the wrong number of arguments")
        if args:
            w.require(w.b.lt(w.b.read(items.address, objects.DEQUE_MOST, "most"), 0))
        argument = holding.boxed(w, args[0]).address if args else 0
        return _taken(w, sequences.call_or_give_up(w.b, address, items.address, argument, 0))

    return write


for _name in "append", "appendleft", "pop", "popleft":
    _function = getattr(collections.deque, _name)
    builtin(_function)(_of_a_deque(_function, 1 if _name.startswith("append") else 0))


def _list_address(w: PathWriter, items: Any) -> Value:
    if kind_of(w, items) is not list:
        raise Unsupported("it is given no list")
    address: Value = items.address
    return address


@builtin(heapq.heappush)
def _heappush(w: PathWriter, heap: Item, item: Item, /) -> Item:
    w.require_done(
        w.b.ne(sequences.heap_push(w.b, _list_address(w, heap), holding.boxed(w, item).address), 0)
    )
    w.begin_writing()
    containers.forget_places(w)
    return NONE


@builtin(heapq.heappop)
def _heappop(w: PathWriter, heap: Item, /) -> Item:
    return _taken(w, sequences.heap_pop(w.b, _list_address(w, heap)))


def _bisect(w: PathWriter, items: Item, item: Item, /, *, is_right: bool) -> Item:
    found = sequences.bisect(w.b, _list_address(w, items), holding.boxed(w, item).address, int(is_right))
    w.require(w.b.ne(found, 0))
    return integer(w.b.sub(found, 1))


builtin(bisect.bisect_left)(lambda w, items, item, /: _bisect(w, items, item, is_right=False))
builtin(bisect.bisect_right)(lambda w, items, item, /: _bisect(w, items, item, is_right=True))

# Dicts and sets


@builtin(dict.get)
def _get(w: PathWriter, table: Ref, key: Item, default: Item = NONE, /) -> Item:
    is_empty, address = containers.look_up(w, table, key)
    if constant_of(default) is not UNKNOWN and not FREE_THREADED:
        return access.found(w, w.b.select(is_empty, holding.boxed(w, default).address, address))
    operands = w.taking
    w.fork(is_empty, lambda: holding.give(w, operands, holding.lent(w.state.made.get(default, default))))  # type: ignore[call-overload]
    return access.found(w, address)


@builtin(dict.setdefault)
def _setdefault(w: PathWriter, table: Ref, key: Item, default: Item, /) -> Item:
    is_empty, address = containers.look_up(w, table, key)
    w.prefer(w.b.not_(is_empty))
    return access.found(w, address)


@builtin(set.add)
def _add(w: PathWriter, table: Ref, item: Item, /) -> Item:
    containers.add_to_set(w, table, item)
    return NONE


def _removing(may_be_absent: bool) -> Rule:
    def write(w: PathWriter, table: Ref, item: Item, /) -> None:
        old = tables.set_take(w.b, table.address, holding.boxed(w, item).address)
        w.require_done(w.b.lt(0 if may_be_absent else tables.ABSENT, old))
        access.drop_old(w, old, w.taking)
        w.frame.stack.append(NONE)

    return write


builtin(set.discard)(_removing(may_be_absent=True))
builtin(set.remove)(_removing(may_be_absent=False))
