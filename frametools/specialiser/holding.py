"""Who owns each reference, and when an object gets made.

A variable owns its reference, as in the interpreter. An entry of the stack mostly borrows one, which saves
counting it. Before anything is released or any Python may run, what was borrowed from the heap is *secured*:
it gets a reference of its own. What was borrowed from a variable gets one before that variable changes.
"""

from __future__ import annotations

import types
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from frametools.machine.ir.model import BOOL, F64, I64, I256, Value, constant, words_in
from frametools.machine.rules.numbers.boxing import boxed as boxed_number
from frametools.machine.rules.objects import calling, dying, instances, references, runs
from frametools.machine.rules.objects.calling import WordKind
from frametools.machine.rules.objects.numbers import box_wide
from frametools.machine.rules.objects.routines import api
from frametools.machine.rules.objects.runs import RunWord
from frametools.machine.values import Mixed, Scalar, Unsupported
from frametools.native.layouts import objects
from frametools.native.system.foreign import type_slot
from frametools.specialiser.items import (
    COUNTED,
    UNKNOWN,
    Character,
    Handled,
    Hold,
    Item,
    Lender,
    Maybe,
    Ref,
    Remains,
    Virtual,
    VirtualBody,
    VirtualKind,
    Wide,
    constant_of,
)
from frametools.specialiser.lessons import Escapes
from frametools.specialiser.observing import is_comprehension
from frametools.specialiser.profiles import Profile
from frametools.specialiser.shapes import is_plain, stable_kind
from frametools.specialiser.state import Activation, leaves_of
from frametools.specialiser.writer import PathWriter

_TP_NEW = 65
_SHORT_TUPLE = 4  # items. Each combination of their kinds has a routine.
_WORD_KINDS: dict[type, WordKind] = {int: WordKind.INT, float: WordKind.FLOAT, bool: WordKind.BOOL}

# Owning


def owned(w: PathWriter, ref: Ref) -> Ref:
    if ref.hold is not Hold.OWNED:
        references.acquire(w.b, ref.address)
        w.note_effect()
    return ref.held(Hold.OWNED)


def lasting(w: PathWriter, item: Any) -> Any:
    """The item as a variable or a field may hold it."""
    if type(item) is Maybe:
        return Maybe(item.is_bound, lasting(w, item.item))
    return owned(w, item) if type(item) is Ref and item.hold is not Hold.KEPT else item


def lent(item: Any, lender: Hold | Lender = Hold.HEAP) -> Any:
    """Another item for the same value."""
    if type(item) is Maybe:
        return Maybe(item.is_bound, lent(item.item, lender))
    return item.held(lender) if type(item) is Ref and item.hold is Hold.OWNED else item


def secure(
    w: PathWriter, is_at_risk: Callable[[Ref], bool] = lambda ref: ref.hold is Hold.HEAP, spared: int = 0
) -> None:
    """`spared` entries at the top of the stack are about to be dropped unused."""
    if any(type(item) is Ref and is_at_risk(item) for item in w.state.leaves()):
        w.state.replace(lambda ref: owned(w, ref) if is_at_risk(ref) else ref, Ref, spared)


def recall_loans(w: PathWriter, depth: int, slot: int | None = None) -> None:
    """From one variable, or from all of a frame's."""
    secure(
        w, lambda ref: type(ref.hold) is Lender and ref.hold.depth == depth and slot in (None, ref.hold.slot)
    )


def recall_loans_from(w: PathWriter, items: list[Any], index: int) -> None:
    """For an entry of any of the state's lists. Only a variable that owns a reference has lent any."""
    for depth, frame in enumerate(w.state.frames):
        if frame.slots is items:
            recall_loans(w, depth, index)


def release(w: PathWriter, items: Iterable[Any]) -> None:
    """For items that have been taken out of the state.

    A virtual object that nothing else has goes with them.
    """
    state, refs, items = w.state, list[Ref](), [*items]
    if any(type(item) is Handled for item in items):
        tell_of_handlers(w)
    pending, in_use = [*leaves_of(items)][::-1], None
    while pending:
        item = pending.pop()
        if type(item) is Ref and item.hold is Hold.OWNED:
            refs.append(item)
        elif type(item) is Virtual and item in state.heap:
            in_use = state.in_use() if in_use is None else in_use
            if item not in in_use:
                body = state.heap.pop(item)
                pending += [*leaves_of(_as_they_die(body))][::-1]
    for ref in refs:
        if _hand_to_a_borrower(w, ref):
            continue
        if is_plain(kind := stable_kind(state, ref)):
            secure(w, lambda each: each.hold is Hold.HEAP and stable_kind(state, each) in (None, kind))
            state.boxes.clear()
            w.note_effect()
        else:
            secure(w)
            w.note_danger()
        dying.release(w.b, w.run, ref.address)


def handled_exception(w: PathWriter) -> Ref | None:
    handled = [item for frame in w.state.frames for item in frame.stack if type(item) is Handled]
    return handled[-1].items[0] if handled else None  # type: ignore[return-value]


def tell_of_handlers(w: PathWriter) -> None:
    """Any Python code that runs from here on finds the exception of the innermost `except` block."""
    exception = handled_exception(w)
    calling.set_handled(w.b, w.run, 0 if exception is None else exception.address)


def _as_they_die(body: VirtualBody) -> list[Any]:
    """Its fields.

    An instance drops its class's slots, then those of each base, and then its other attributes.
    """
    if body.kind is VirtualKind.GENERATOR and body.fields:
        return _as_a_frame_dies(body.detail[0], [*body.fields])
    if body.kind is not VirtualKind.INSTANCE:
        return [*body.fields[:: -1 if body.kind is VirtualKind.TUPLE else 1]]
    cls, _, places = body.detail

    def turn(number: int) -> tuple[int, int]:
        is_slot, index = places[number]
        return (-sum(base.__basicsize__ <= index for base in cls.__mro__) if is_slot else 1), index

    return [body.fields[number] for number in sorted(range(len(places)), key=turn)]


def _as_a_frame_dies(generator: Profile, fields: list[Any]) -> list[Any]:
    variables, closure, stack = fields[: generator.size], fields[generator.size], fields[generator.size + 1 :]
    if objects.UNWINDS_A_DROPPED_GENERATOR:
        return [*stack[::-1], *variables, closure]
    if not objects.DROPS_LAST_VARIABLE_FIRST:
        return [*variables, *stack, closure]
    # A generator expression's first variable has its outermost iterator too.
    outermost = stack[:1] if is_comprehension(generator.code) else []
    return [*reversed([*outermost, *variables, *stack[len(outermost) :]]), closure]


def _hand_to_a_borrower(w: PathWriter, ref: Ref) -> bool:
    for items in w.state.lists():
        for index, item in enumerate(items):
            if type(item) is Ref and item.hold is Hold.HEAP and item.address is ref.address:
                items[index] = item.held(Hold.OWNED)
                return True
    return False


def take(w: PathWriter, count: int) -> list[Any]:
    """Pops entries of the stack."""
    taken = w.operands(count)
    del w.frame.stack[len(w.frame.stack) - count :]
    w.state.is_intact = False
    return taken


def give(w: PathWriter, count: int, *results: Any) -> None:
    """Ends an operation: its results take the place of its operands.

    One that is owned is not in the state yet.
    """
    taken = take(w, count)
    w.frame.stack += results
    release(w, taken)


def temporary(w: PathWriter, address: Value, kind: type | None = None) -> Ref:
    """For a new reference. It lasts until the instruction ends, unless some item then takes it over."""
    w.note_effect()
    w.state.temporaries.append(Ref(address, Hold.OWNED))
    if kind is not None:
        w.state.kinds[address] = kind
    return Ref(address, Hold.HEAP)


def give_away(w: PathWriter, ref: Ref, operands: int) -> None:
    """Finds a reference for some object to take over. That of a temporary or an operand saves counting."""
    w.note_effect()
    for items, first in (w.state.temporaries, 0), (w.frame.stack, len(w.frame.stack) - operands):
        for index, item in enumerate(items[first:], first):
            if type(item) is Ref and item.hold is Hold.OWNED and item.address is ref.address:
                items[index] = item.held(Hold.KEPT)
                return
    references.acquire(w.b, ref.address)


# Virtual objects


def virtual(
    w: PathWriter, kind: VirtualKind, fields: Iterable[Any], detail: Any = None, origin: object = None
) -> Virtual:
    """It takes over what its fields own."""
    made = Virtual()
    w.state.heap[made] = VirtualBody(kind, tuple(fields), detail, frozenset([origin or w.spot]))
    return made


def body_of(w: PathWriter, item: Any, *kinds: VirtualKind) -> VirtualBody | None:
    body = w.state.heap.get(item) if type(item) is Virtual else None
    return body if body is not None and (not kinds or body.kind in kinds) else None


def change(w: PathWriter, item: Virtual, **changes: Any) -> None:
    w.state.heap[item] = w.state.heap[item]._replace(**changes)
    w.state.is_intact = False


def may_be_virtual(w: PathWriter, origin: object = None) -> bool:
    return (origin or w.spot) not in w.experience.escaping


def _make(w: PathWriter, item: Virtual) -> Ref:
    body = w.state.heap[item]
    if body.kind not in _MAKERS:
        raise Escapes(
            frozenset().union(
                *(
                    w.state.heap[each].origins
                    for each in w.state.reachable([item])
                    if w.state.heap[each].kind not in _MAKERS
                )
            )
        )
    while inner := [each for each in w.state.heap[item].fields if type(each) is Virtual]:
        _make(w, inner[0])
    body = w.state.heap[item]
    address, kind = _MAKERS[body.kind](w, body)
    made = temporary(w, address, kind)
    if body.kind is VirtualKind.INSTANCE:
        w.state.known["class", address] = body.detail[0]
    del w.state.heap[item]
    w.state.made[item] = made
    w.state.replace(lambda each: made if each is item else each, Virtual)
    for ref in leaves_of(body.fields):
        if type(ref) is Ref and ref.hold is Hold.OWNED:  # The object has one too, so this isn't the last.
            dying.release(w.b, w.run, ref.address)
    return made


def _make_tuple(w: PathWriter, body: VirtualBody) -> tuple[Value, type]:
    if 0 < len(body.fields) <= _SHORT_TUPLE and not any(type(each) is Wide for each in body.fields):
        kinds, values = _as_words(w, body.fields)
        made = calling.tuple_maker(tuple(kinds))(w.b, *(as_argument(w, each) for each in values))
    else:
        made = calling.make_tuple(w.b, w.run, hand_over(w, body.fields), len(body.fields))
    w.require_made(made)
    return made, tuple


def _make_instance(w: PathWriter, body: VirtualBody) -> tuple[Value, None]:
    b, (cls, _, places) = w.b, body.detail
    made = calling.make_instance(b, w.run, hand_over(w, body.fields), type_slot(object, _TP_NEW), id(cls))
    w.require_made(made)
    indices = [index for is_slot, index in places if not is_slot]
    values = instances.fill_order(b, made, objects.inline_values(cls), indices) if indices else made
    for number, (is_slot, index) in enumerate(places):
        place = b.add(made, index) if is_slot else instances.value_place(b, values, index)
        b.write(place, 0, "item", runs.get(b, w.run, RunWord.WORDS + number))
    return made, None


def _by_calling(cls: type) -> Callable[[PathWriter, VirtualBody], tuple[Value, type]]:
    def make(w: PathWriter, body: VirtualBody) -> tuple[Value, type]:
        made = calling.call_quietly(w.b, w.run, hand_over(w, body.fields), id(cls))
        w.require_made(made)
        return made, cls

    return make


def _make_method(w: PathWriter, body: VirtualBody) -> tuple[Value, None]:
    function = constant_of(body.fields[0])
    bind: Any = types.MethodType
    fields = body.fields
    if isinstance(function, types.MethodDescriptorType | types.WrapperDescriptorType):
        bind, fields = function.__get__, (fields[1], w.constant(function.__objclass__))
    elif stable_kind(w.state, fields[0]) is not types.FunctionType:
        raise Escapes(body.origins)
    made = calling.call_quietly(w.b, w.run, hand_over(w, fields), w.assumptions.keep(bind))
    w.require_made(made)
    return made, None


_MAKERS: dict[VirtualKind, Callable[[PathWriter, VirtualBody], tuple[Value, type | None]]] = {
    VirtualKind.TUPLE: _make_tuple,
    VirtualKind.INSTANCE: _make_instance,
    VirtualKind.SLICE: _by_calling(slice),
    VirtualKind.RANGE: _by_calling(range),
    VirtualKind.SUPER: _by_calling(super),
    VirtualKind.METHOD: _make_method,
}

# Objects for any item


def boxed(w: PathWriter, item: Item) -> Ref:
    """An object that is borrowed. A virtual one is made, and the state has the real one from then on."""
    b = w.b
    if isinstance(item, Ref):
        return lent(item)  # type: ignore[no-any-return]
    if isinstance(item, Virtual):
        if item not in w.state.heap:  # It has been made for another operand.
            return w.state.made[item]
        return _make(w, item)
    if (value := constant_of(item)) is not UNKNOWN:
        return Ref(constant(w.assumptions.keep(value)), Hold.KEPT, value)
    if isinstance(item, Scalar) and item.kind is bool:
        return Ref(b.select(item.value, id(True), id(False)), Hold.KEPT)
    if isinstance(item, Scalar) and item.kind in (int, float) and item.value in w.state.boxes:
        return Ref(w.state.boxes[item.value], Hold.HEAP)
    kind: type | None
    if isinstance(item, Character):
        address, kind = api(b, "PyUnicode_FromOrdinal", item.code), str
    elif isinstance(item, Wide):
        words = (b.op("trunc", b.op("lshr", item.value, shift), to=I64) for shift in range(0, I256.bits, 64))
        address, kind = box_wide(b, *words), int
    else:
        assert isinstance(item, Scalar | Mixed)
        address, kind = boxed_number(w, item), getattr(item, "kind", None)
    w.require_made(address)
    return temporary(w, address, kind)


def word_kind(item: Item) -> WordKind | None:
    """How it can be handed over with no object."""
    if constant_of(item) is not UNKNOWN:
        return None
    if isinstance(item, Scalar):
        return _WORD_KINDS.get(item.kind)
    return {Wide: WordKind.WIDE, Character: WordKind.CHARACTER}.get(type(item))


def _as_words(w: PathWriter, items: Sequence[Item]) -> tuple[list[WordKind], list[Value]]:
    kinds, values = [], []
    for item in items:
        kind = word_kind(item)
        value = kind and getattr(item, "code" if kind is WordKind.CHARACTER else "value")
        kind = kind if value not in w.state.boxes else None
        kinds.append(kind or WordKind.OBJECT)
        values.append(value if kind else boxed(w, item).address)
    return kinds, values  # type: ignore[return-value]


def hand_over(w: PathWriter, items: Sequence[Item]) -> int:
    """Puts borrowed values into the run's words, and gives the address of their kinds."""
    kinds, values = _as_words(w, items)
    put_words(w, values)
    return kinds_address(w, kinds)


def put_words(w: PathWriter, values: Iterable[Value], at: int = 0) -> int:
    """Gives the number of the word after the last."""
    for value in values:
        runs.put(w.b, w.run, RunWord.WORDS + at, as_word(w, value))
        at += words_in(value.type)
    w.compilation.words = max(w.compilation.words, at)
    return at


def as_word(w: PathWriter, value: Value) -> Value:
    if value.type.bits >= 64:
        return value
    if value.type.is_float:
        return w.b.op("fpext", value, to=F64)
    return w.b.op("zext" if value.type is BOOL else "sext", value, to=I64)


def as_argument(w: PathWriter, value: Value) -> Value:
    word = as_word(w, value)
    return w.b.op("bitcast", word, to=I64) if word.type is F64 else word


def kinds_address(w: PathWriter, kinds: Iterable[int]) -> int:
    return w.assumptions.keep(bytes(kinds)) + objects.BYTES_DATA


def quietly(
    w: PathWriter, function: Any, *args: Item, kind: type | None = None, is_brief: bool = False
) -> Ref:
    """Calls a builtin that runs no Python code on these arguments.

    If it raises, real bytecode calls it again.
    """
    if len(args) > calling.MOST_PARAMETERS:
        raise Unsupported("it has too many arguments")
    (kinds, values), address = _as_words(w, args), w.assumptions.keep(function)
    put_words(w, values)
    if {*kinds} <= {WordKind.OBJECT}:
        result = calling.call_on_objects(w.b, w.run, address, len(args))
    else:
        result = calling.call_quietly(w.b, w.run, kinds_address(w, kinds), address)
    w.require_done(w.b.ne(result, 0))
    w.begin_writing()
    if not is_brief:
        count_long_work(w)
    return temporary(w, result, kind)


def count_long_work(w: PathWriter, loss: int = 0) -> None:
    """It uses up fuel, and is no work of the interpreter's. Plain Python would take less time by `loss`."""
    b = w.b
    b.set(w.fuel, b.sub(b.get(w.fuel), calling.LONG_WORK))
    runs.put(b, w.run, RunWord.COVERED, b.sub(runs.get(b, w.run, RunWord.COVERED), calling.LONG_WORK + loss))


# Variables that are never read again


def tidy(w: PathWriter, frame: Activation) -> None:
    """Keeps of each dead variable only what could be seen to die, so that paths can agree on its shape."""
    profile = frame.profile
    live = profile.live[frame.offset]
    for slot in range(profile.first_free):
        item = frame.slots[slot]
        if item is None or live >> slot & 1:
            continue
        frame.slots[slot] = None
        remains = remains_of(w, [item])
        numbers = [each for each in remains if type(each) is Ref and each.number is not None]
        remains = tuple(each for each in remains if each not in numbers)
        frame.slots[slot] = Remains(remains) if remains else None
        if numbers:
            recall_loans_from(w, frame.slots, slot)
            release(w, numbers)


def remains_of(w: PathWriter, items: list[Any]) -> tuple[Any, ...]:
    """What must be kept of items that have been taken out of the state, for no object to die early."""
    state, remains, pending = w.state, list[Any](), items[::-1]
    in_use = state.in_use() if any(type(each) is Virtual for each in leaves_of(items)) else set()
    while pending:
        for each in leaves_of([pending.pop()]):
            if type(each) is Virtual and each not in in_use:
                pending += _as_they_die(state.heap.pop(each))[::-1] if each in state.heap else ()
            elif type(each) is Ref and each.hold is not Hold.KEPT:
                remains += [each] if each.hold is Hold.OWNED or not is_plain(stable_kind(state, each)) else []
            elif type(each) is Virtual:
                remains += [each] if _could_be_seen_to_die(w, each) else []
    return tuple(remains)


def _could_be_seen_to_die(w: PathWriter, item: Virtual) -> bool:
    """For one that something else has too.

    An iterator's loop outlasts the variable that a comprehension has.
    """
    return w.state.heap[item].kind not in COUNTED
