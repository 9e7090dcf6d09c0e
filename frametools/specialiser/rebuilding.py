"""From the words that an exit has handed over to the frames that real bytecode goes on with."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from frametools.bytecode.flow import Content, FrameShape
from frametools.bytecode.operations import CallShape
from frametools.bytecode.reentry import generator_at
from frametools.bytecode.stubs import is_a_stub
from frametools.bytecode.transfers import EMPTY
from frametools.machine.ir.model import Constant, Value
from frametools.machine.runtime.encodings import NumberEncoding
from frametools.machine.values import KINDS, Mixed, Scalar
from frametools.specialiser.finishing_importlib_bootstrap import stand_in_for
from frametools.specialiser.items import Character, Handled, Maybe, Ref, Remains, Stage, Virtual, VirtualBody, VirtualKind, Wide
from frametools.specialiser.profiles import Profile
from frametools.specialiser.state import Activation, CallEnding
from frametools.specialiser.writer import ExitPoint

WAITS_HERE = object()  # A caller's state has this wherever its stand-in goes, or the generator that it runs.


class RebuiltFrame(NamedTuple):
    """One that `has_returned` has only its result for a state."""

    profile: Profile
    offset: int
    shape: FrameShape
    state: tuple[Any, ...]
    # It is given what runs this frame to its end, and gives what the caller waits with. A generator has none.
    stand_in: Callable[[Callable[[], Any]], Any] | None
    has_returned: bool


class Rebuilder:
    def __init__(self, point: ExitPoint, words: Sequence[Any]) -> None:
        self._state, self._words = point.state, dict(zip(point.words, words, strict=True))
        self._made: dict[Virtual, Any] = {}

    def frames(self) -> list[RebuiltFrame]:
        frames = self._state.frames
        return [self._frame(frame, is_waiting=frame is not frames[-1]) for frame in frames]

    def exception(self, pending: BaseException | None) -> BaseException | None:
        """What the innermost frame's instruction has raised, if anything. Real frames will take the stubs' place."""
        state = self._state
        if not state.raises:
            return None
        if pending is None:  # A handler had yet to take it, or else there was no memory for some object.
            held = [each for each in map(self.value, state.temporaries[:1]) if isinstance(each, BaseException)]
            pending = held[0] if held else MemoryError()
        link = pending.__traceback__
        for frame in state.frames:
            if link is not None and is_a_stub(link.tb_frame.f_code) and not frame.profile.is_prelude:
                link = link.tb_next
        return pending.with_traceback(link)

    def _frame(self, frame: Activation, is_waiting: bool) -> RebuiltFrame:
        profile, stand_in = frame.profile, None
        if frame.ending is not CallEnding.GENERATOR:
            stand_in = functools.partial(stand_in_for, ending=frame.ending, items=[*map(self.value, frame.ending_items)])
        if frame.has_returned:
            return RebuiltFrame(profile, 0, FrameShape((), ()), (self.value(frame.stack[0]),), stand_in, True)
        stack, static = [*frame.stack], profile.stacks[frame.offset]
        if is_waiting or self._state.raises:
            # The instruction's operands are gone. It only needs some in their place.
            filler = WAITS_HERE if is_waiting else None
            stack = stack[: len(static)] if is_waiting else stack[: frame.instruction.handler.depth if frame.instruction.handler else 0]
            stack += [_Given(filler) if held is not Content.NULL else None for held in static[len(stack) :]]
            last = frame.instruction.ops[-1]
            if is_waiting and isinstance(last.arg, CallShape) and last.arg.names is None:
                stack[-1] = _Given(profile.lowered.at(frame.offset - 2).ops[-1].arg)
        shape, state = self._state_of(profile, frame.slots, stack, static)
        return RebuiltFrame(profile, frame.offset, shape, state, stand_in, False)

    def _state_of(self, profile: Profile, slots: Sequence[Any], stack: Sequence[Any], static: Sequence[Content]) -> tuple[FrameShape, tuple[Any, ...]]:
        values = [self.value(item) for item in slots[: profile.first_free]]
        if profile.code.co_freevars:
            values += self.value(slots[profile.size])
        values += map(self.value, stack)
        contents = [Content.NULL if value is EMPTY else Content.VALUE for value in values]
        kinds = [held if held is Content.HANDLING else found for held, found in zip(static, contents[profile.size :], strict=True)]
        return FrameShape(tuple(contents[: profile.size]), tuple(kinds)), tuple(value for value in values if value is not EMPTY)

    def _word(self, value: Value) -> Any:
        return value.value if isinstance(value, Constant) else self._words[value]

    def value(self, item: Any) -> Any:
        if item is None:
            return EMPTY
        if isinstance(item, Ref):
            return self._words.get(item.address, item.constant)
        if isinstance(item, Mixed):
            kind = KINDS[self._word(item.tag)]
            item = next(member for member in item.members if member.kind is kind)
        if isinstance(item, Scalar):
            return NumberEncoding((item.kind,)).unpack(None, [*map(self._word, item.parts)])  # type: ignore[arg-type]
        if isinstance(item, Wide | Character):
            return self._word(item.value) if isinstance(item, Wide) else chr(self._word(item.code))
        if isinstance(item, Maybe):
            return self.value(item.item) if self._word(item.is_bound) else EMPTY
        if isinstance(item, Remains):
            return self.value(item.items[0]) if isinstance(item, Handled) or len(item.items) == 1 else tuple(map(self.value, item.items))
        if isinstance(item, _Given):
            return item.value
        if item not in self._made:
            self._made[item] = self._make(self._state.heap[item])
        return self._made[item]

    def _make(self, body: VirtualBody) -> Any:
        if body.kind is VirtualKind.GENERATOR:
            return self._generator(body)
        return _MAKERS[body.kind](body.detail, *map(self.value, body.fields))

    def _generator(self, body: VirtualBody) -> Any:
        if isinstance(body.detail, Stage):
            return WAITS_HERE if body.detail is Stage.RUNNING else (each for each in ())
        profile, offset = body.detail
        slots, stack = body.fields[: profile.size + 1], [*body.fields[profile.size + 1 :], _Given(None)]
        shape, state = self._state_of(profile, slots, stack, profile.stacks[offset])
        return generator_at(profile.code, offset, shape, profile.globals, state)


class _Given(NamedTuple):
    value: Any


def _instance(detail: tuple[Any, ...], *values: Any) -> Any:
    made = object.__new__(detail[0])
    for name, value in zip(detail[1], values, strict=True):
        object.__setattr__(made, name, value)
    return made


def _cursor(detail: tuple[Any, int], sequence: Any, index: int) -> Any:
    made = iter(sequence) if detail[1] == 1 else reversed(sequence)
    if detail[1] == -1 and not 0 <= index < len(sequence):  # One that is past the end has ended for good.
        index = -1
    made.__setstate__(index)  # type: ignore[attr-defined]
    return made


_MAKERS: dict[VirtualKind, Callable[..., Any]] = {
    VirtualKind.TUPLE: lambda _, *items: items,
    VirtualKind.SLICE: lambda _, *bounds: slice(*bounds),
    VirtualKind.RANGE: lambda _, *bounds: range(*bounds),
    VirtualKind.METHOD: lambda _, function, owner: function.__get__(owner, type(owner)) if type(function) is not types.FunctionType else types.MethodType(function, owner),
    VirtualKind.SUPER: lambda _, cls, owner: super(cls, owner),
    VirtualKind.INSTANCE: _instance,
    VirtualKind.CELL: lambda _, value: types.CellType() if value is EMPTY else types.CellType(value),
    VirtualKind.FUNCTION: lambda profile, closure: types.FunctionType(profile.code, profile.globals, None, None, closure or tuple(types.CellType() for _ in profile.code.co_freevars)),
    VirtualKind.COUNTER: lambda step, *bounds: iter(range(*bounds, *([] if step is None else [step]))),
    VirtualKind.CURSOR: _cursor,
    VirtualKind.ENUMERATE: lambda _, inner, count: enumerate(inner, count),
    VirtualKind.ZIP: lambda _, *inner: zip(*inner, strict=False),
}
