"""From the words that an exit has handed over to the frames that real bytecode goes on with."""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from frametools.bytecode.excerpting import Opening
from frametools.bytecode.flow import Content, FrameShape
from frametools.bytecode.operations import CallShape
from frametools.bytecode.reentry import generator_at
from frametools.bytecode.stubs import is_a_stub
from frametools.bytecode.transfers import EMPTY
from frametools.machine.ir.model import Constant, Value
from frametools.machine.runtime.encodings import NumberEncoding
from frametools.machine.values import KINDS, Mixed, Scalar
from frametools.native.layouts.objects import set_iterator_index
from frametools.specialiser.assumptions import found_in
from frametools.specialiser.finishing_importlib_bootstrap import as_a_builtin, stand_in_for
from frametools.specialiser.items import (
    Character,
    Handled,
    Maybe,
    Ref,
    Remains,
    Stage,
    Virtual,
    VirtualBody,
    VirtualKind,
    Wide,
)
from frametools.specialiser.profiles import Profile
from frametools.specialiser.state import CallEnding
from frametools.specialiser.writer import ExitPoint


class RebuiltFrame(NamedTuple):
    """One that `has_returned` has only its result for a state."""

    profile: Profile
    offset: int
    shape: FrameShape
    state: tuple[Any, ...]
    has_returned: bool = False


class Rebuilder:
    """`finisher` gives what runs a frame to its end, by its depth.

    A generator needs none, as its loop resumes it.
    """

    def __init__(
        self, point: ExitPoint, words: Sequence[Any], finisher: Callable[[int], Callable[[], Any]]
    ) -> None:
        self._state, self._words = point.state, dict(zip(point.words, words, strict=True))
        self._finisher, self._made = finisher, dict[Virtual, Any]()
        self._raised: BaseException | None = None

    def frames(self, pending: BaseException | None) -> tuple[dict[int, RebuiltFrame], BaseException | None]:
        """Those that aren't generators, by their depths. And the exception, if it is the last one's."""
        frames, self._raised = self._state.frames, self._exception(pending)
        made = {
            depth: self._frame(depth)
            for depth, each in enumerate(frames)
            if each.ending is not CallEnding.GENERATOR
        }
        return made, self._raised if len(frames) - 1 in made else None

    def _exception(self, pending: BaseException | None) -> BaseException | None:
        """What the innermost frame's instruction has raised, if anything.

        Real frames will take the stubs' place.
        """
        state = self._state
        if not state.raises:
            return None
        if pending is None:  # A handler had yet to take it, or else there was no memory for some object.
            held = [
                each for each in map(self.value, state.temporaries[:1]) if isinstance(each, BaseException)
            ]
            pending = held[0] if held else MemoryError()
        link = pending.__traceback__
        for frame in state.frames:
            if link is not None and is_a_stub(link.tb_frame.f_code) and not frame.profile.is_prelude:
                link = link.tb_next
        return pending.with_traceback(link)

    def _frame(self, depth: int) -> RebuiltFrame:
        frames = self._state.frames
        frame, callee = frames[depth], frames[depth + 1] if depth + 1 < len(frames) else None
        profile, stack, instruction = frame.profile, [*frame.stack], frame.instruction
        if frame.has_returned:
            return RebuiltFrame(profile, 0, FrameShape((), ()), (self.value(stack[0]),), has_returned=True)
        static, filler = profile.stacks[frame.offset], None
        if callee is None and self._state.raises:
            del stack[instruction.handler.depth if instruction.handler else 0 :]
        elif callee is not None and callee.ending is not CallEnding.GENERATOR:
            run = self._finisher(depth + 1)
            run = functools.partial(as_a_builtin, run) if callee.profile.is_prelude else run
            filler = stand_in_for(run, callee.ending, [*map(self.value, callee.ending_items)])
        # The instruction's operands may be gone. It only needs some in their place.
        if len(stack) < len(static):
            stack += [None if held is Content.NULL else _Given(filler) for held in static[len(stack) :]]
            # CPython takes the types of some operands on trust.
            name, call = instruction.ops[-1]
            if isinstance(call, CallShape) and call.names is None:
                stack[-1] = _Given(profile.lowered.at(frame.offset - 2).ops[-1].arg)
            elif name == "call_unpacked":
                stack[2 - call] = _Given(())
                if call == 4 and stack[-1] is not None:
                    stack[-1] = _Given({})
        return RebuiltFrame(profile, frame.offset, *self._state_of(profile, frame.slots, stack, static))

    def _state_of(
        self, profile: Profile, slots: Sequence[Any], stack: Sequence[Any], static: Sequence[Content]
    ) -> tuple[FrameShape, tuple[Any, ...]]:
        values = [self.value(item) for item in slots[: profile.first_free]]
        if profile.code.co_freevars:
            values += self.value(slots[profile.size])
        values += map(self.value, stack)
        contents = [Content.NULL if value is EMPTY else Content.VALUE for value in values]
        kinds = [
            held if held is Content.HANDLING else found
            for held, found in zip(static, contents[profile.size :], strict=True)
        ]
        return FrameShape(tuple(contents[: profile.size]), tuple(kinds)), tuple(
            value for value in values if value is not EMPTY
        )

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
            return (
                self.value(item.items[0])
                if isinstance(item, Handled) or len(item.items) == 1
                else tuple(map(self.value, item.items))
            )
        if isinstance(item, _Given):
            return item.value
        if item not in self._made:
            body = self._state.heap[item]
            is_generator = body.kind is VirtualKind.GENERATOR
            self._made[item] = (
                self._generator(item, body)
                if is_generator
                else _MAKERS[body.kind](body.detail, *map(self.value, body.fields))
            )
        return self._made[item]

    def _generator(self, item: Virtual, body: VirtualBody) -> Any:
        frames = self._state.frames
        if body.detail is Stage.FINISHED:
            return (each for each in range(0))
        if body.detail is Stage.RUNNING:
            waiting = (depth for depth, each in enumerate(frames[1:]) if each.ending is CallEnding.GENERATOR)
            depth = 1 + next(each for each in waiting if frames[each].loop_iterator is item)
            profile, offset, shape, state, _ = self._frame(depth)
            if depth + 1 == len(frames) and self._raised is not None:
                return generator_at(
                    profile.code, offset, shape, profile.globals, (*state, self._raised), Opening.PASS_ON
                )
            return generator_at(profile.code, offset, shape, profile.globals, state, Opening.REDO)
        profile, offset = body.detail
        slots, stack = body.fields[: profile.size + 1], [*body.fields[profile.size + 1 :], _Given(None)]
        shape, state = self._state_of(profile, slots, stack, profile.stacks[offset])
        return generator_at(profile.code, offset, shape, profile.globals, state)


class _Given(NamedTuple):
    value: Any


def _instance(detail: tuple[Any, ...], *values: Any) -> Any:
    made = object.__new__(detail[0])
    for name, value in zip(detail[1], values, strict=True):
        found = found_in(detail[0], name)
        if inspect.isdatadescriptor(found) and not inspect.ismemberdescriptor(found):  # It has come since.
            vars(made)[name] = value
        else:
            object.__setattr__(made, name, value)
    return made


def _cursor(detail: tuple[Any, int], sequence: Any, index: int) -> Any:
    made: Any = detail[0][0].__iter__(sequence) if detail[1] == 1 else reversed(sequence)
    set_iterator_index(made, index)
    return made


_MAKERS: dict[VirtualKind, Any] = {
    VirtualKind.TUPLE: lambda _, *items: items,
    VirtualKind.SLICE: lambda _, *bounds: slice(*bounds),
    VirtualKind.RANGE: lambda _, *bounds: range(*bounds),
    VirtualKind.METHOD: lambda _, function, owner: (
        function.__get__(owner, type(owner))
        if type(function) is not types.FunctionType
        else types.MethodType(function, owner)
    ),
    VirtualKind.SUPER: lambda _, cls, owner: super(cls, owner),
    VirtualKind.INSTANCE: _instance,
    VirtualKind.CELL: lambda _, value: types.CellType() if value is EMPTY else types.CellType(value),
    VirtualKind.FUNCTION: lambda profile, closure: types.FunctionType(
        profile.code,
        profile.globals,
        None,
        None,
        closure or tuple(types.CellType() for _ in profile.code.co_freevars),
    ),
    VirtualKind.COUNTER: lambda step, *bounds: iter(range(*bounds, *([] if step is None else [step]))),
    VirtualKind.CURSOR: _cursor,
    VirtualKind.ENUMERATE: lambda _, inner, count: enumerate(inner, count),
    VirtualKind.ZIP: lambda _, *inner: zip(*inner, strict=False),
}
