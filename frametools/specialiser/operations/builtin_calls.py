"""Builtins that work on any object, and those that iterate."""

from __future__ import annotations

import collections
import sys
import types
from collections.abc import Iterable
from typing import Any

from frametools.machine.values import Unsupported
from frametools.native.layouts import objects
from frametools.specialiser import holding, prelude
from frametools.specialiser.items import (
    NONE,
    Item,
    Ref,
    Stage,
    UnnamedType,
    VirtualKind,
    boolean,
    constant_of,
    integer,
)
from frametools.specialiser.narrowing import (
    as_constant,
    kind_of,
)
from frametools.specialiser.observing import is_comprehension
from frametools.specialiser.operations import arrays, containers, loops
from frametools.specialiser.operations.attributes import looks_up_as_usual, set_attribute
from frametools.specialiser.operations.builtin_helpers import (
    COPIED,
    is_inlined_iterator,
    through_prelude,
)
from frametools.specialiser.operations.frames import call_function
from frametools.specialiser.operations.operators import length, truth
from frametools.specialiser.operations.sequences import LIST_REVERSED
from frametools.specialiser.operations.table import builtin
from frametools.specialiser.operations.variables import contents_of, variable
from frametools.specialiser.profiles import Sighting
from frametools.specialiser.shapes import is_stable
from frametools.specialiser.state import CallEnding
from frametools.specialiser.writer import PathWriter, catching_frame

# Any object


@builtin(len)
def _len(w: PathWriter, item: Any, /) -> Item | None:
    kind = kind_of(w, item)
    if kind is range:
        return holding.quietly(w, len, item, kind=int, is_brief=True)
    size = arrays.length_of_array(w, item) if arrays.is_an_array(kind) else length(w, item, kind)
    if size is not None:
        return integer(size)
    call_function(w, containers.python_method(w, kind, "__len__"), [item], w.taking, ending=CallEnding.LENGTH)
    return None


@builtin(bool)
def _bool(w: PathWriter, item: Item, /) -> Item | None:
    if not is_stable(kind_of(w, item)) and holding.may_be_virtual(w):
        through_prelude(w, prelude.truth_of_object, item)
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
    body = holding.body_of(w, classes, VirtualKind.TUPLE)
    named = [constant_of(each) for each in body.fields] if body is not None else as_constant(w, classes)
    return w.constant(is_an_instance(w, item, named if body is not None or type(named) is tuple else [named]))


def is_an_instance(w: PathWriter, item: Item, classes: Iterable[Any]) -> bool:
    kind = _named_kind(w, item)
    order = kind.__mro__
    if not kind.__flags__ & objects.IS_IMMUTABLE:
        order = w.assumptions.field(kind, objects.TYPE_MRO, lambda each: each.__mro__)
    is_honest = w.lookup(kind, "__class__") is vars(object)["__class__"] and looks_up_as_usual(w, kind)
    for cls in classes:
        if cls is not kind and (type(cls) is not type or not is_honest):
            raise Unsupported("a metaclass or `__class__` has a say")
        if any(cls is base for base in order):
            return True
    return False


@builtin(super)
def _super(w: PathWriter, *args: Any) -> Item:
    profile = w.frame.profile
    if not args and "__class__" in profile.code.co_freevars and profile.code.co_argcount:
        cell, first = variable(w, profile.lowered.slot_names.index("__class__")), variable(w, 0)
        if profile.lowered.slot_names[0] in profile.code.co_cellvars:
            first = contents_of(w, first)
        found = contents_of(w, cell)
        # Neither of these was on the stack, where it would have been seen.
        name = profile.code.co_qualname.rpartition(".")[0]
        bases = {id(base): base for cls in profile.classes_met() for base in cls.__mro__}.values()
        if isinstance(found, Ref):
            w.sightings[found.address] = tuple(
                Sighting(type, each) for each in bases if each.__qualname__ == name
            )
        args = found, first
    if len(args) != 2 or not issubclass(type(as_constant(w, args[0])), type):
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
    reached = [each for iterator in iterators for each in w.state.reachable([iterator])]
    if len({*reached}) < len(reached):
        raise Unsupported("it zips an iterator with itself")
    return holding.virtual(w, VirtualKind.ZIP, iterators)


@builtin(reversed)
def _reversed(w: PathWriter, sequence: Item, /) -> Item:
    if not holding.may_be_virtual(w) and kind_of(w, sequence) is list:
        return holding.quietly(w, reversed, sequence, kind=LIST_REVERSED, is_brief=True)
    return loops.counted_iterator(w, sequence, step=-1)


@builtin(iter)
def _iter(w: PathWriter, iterable: Item, /) -> Item:
    if kind_of(w, iterable) not in loops.QUIET_ITERABLES:
        raise Unsupported("iter may run Python code")
    return holding.quietly(w, iter, iterable, is_brief=True)


@builtin(next)
def _next(w: PathWriter, iterator: Item, /, *default: Item) -> None:
    is_quiet = holding.may_be_virtual(w) and kind_of(w, iterator) in loops.QUIET_ITERATORS
    if len(default) > 1 or not (is_quiet or is_inlined_iterator(w, iterator)):
        raise Unsupported("next may run Python code")
    if not default and (catching_frame(w.state) is not None or _may_return_a_value(w, iterator)):
        raise Unsupported("its StopIteration is caught, or may have a value")
    through_prelude(w, prelude.next_of, iterator, *default)


def _may_return_a_value(w: PathWriter, iterator: Item) -> bool:
    if (body := holding.body_of(w, iterator, VirtualKind.GENERATOR)) is None or type(body.detail) is Stage:
        return False
    profile = body.detail[0]
    returns = any(op.name == "return" for each in profile.instructions.values() for op in each.ops)
    return returns and not is_comprehension(profile.code)


def _gathering(function: Any, of_a_generator: Any, *quiet_on: type) -> None:
    def write(w: PathWriter, *items: Item) -> Item | None:
        if len(items) == 1 and is_inlined_iterator(w, items[0]):
            through_prelude(w, of_a_generator, *items)
            return None
        if (
            len(items) > 1
            or not all(kind_of(w, each) in quiet_on for each in items)
            or not isinstance(function, type)
        ):
            raise Unsupported(f"{function.__name__} may run Python code")
        return holding.quietly(w, function, *items, kind=function, is_brief=not items)

    builtin(function)(write)


_gathering(any, prelude.any_of)
_gathering(all, prelude.all_of)
_gathering(list, prelude.list_of, *COPIED)
_gathering(tuple, prelude.tuple_of, *COPIED)
_gathering(set, prelude.set_of)


def _constructor(cls: type, *quiet_on: type) -> None:
    def write(w: PathWriter, *args: Item) -> Item:
        if len(args) > 1 or not all(kind_of(w, each) in quiet_on for each in args):
            raise Unsupported(f"making this {cls.__name__} may run Python code")
        return holding.quietly(w, cls, *args, kind=cls, is_brief=not args)

    builtin(cls)(write)


_constructor(dict)
_constructor(collections.defaultdict, type, types.FunctionType)
_constructor(collections.deque, *COPIED)
_constructor(bytes, int, bytes, bytearray)
_constructor(bytearray, int, bytes, bytearray)
