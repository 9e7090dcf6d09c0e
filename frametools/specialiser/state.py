"""All that is known at one point of one path through the code."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from frametools.bytecode.lowering import Instruction
from frametools.machine.ir.model import Value
from frametools.specialiser.items import Item, Maybe, Ref, Remains, Virtual, VirtualBody
from frametools.specialiser.profiles import Profile

NOT_BEGUN = -1


class CallEnding(enum.Enum):
    """What the caller does with a frame's result. After each are the items that it needs for that."""

    PLAIN = enum.auto()
    DROP = enum.auto()
    TRUTH = enum.auto()  # of `__bool__`
    CONTAINS = enum.auto()
    LENGTH = enum.auto()
    CONSTRUCT = enum.auto()  # the instance
    OPERATOR = enum.auto()  # the operands, and the symbol
    NEGATED = enum.auto()  # the same, for a `!=` that `__eq__` answers
    ENTER = enum.auto()  # the bound `__exit__`
    CACHED = enum.auto()  # the dict of results, and the key
    GENERATOR = enum.auto()


@dataclass(slots=True, eq=False)
class Activation:
    """The frame of the function that is being compiled, or of one that it has inlined.

    After the code's own slots come its closure, and then the ending's items. A free variable's slot is empty.
    """

    profile: Profile
    slots: list[Any]
    stack: list[Any]
    offset: int = 0
    step: int = NOT_BEGUN  # the next of the instruction's operations
    ending: CallEnding = CallEnding.PLAIN
    has_returned: bool = False  # Then its stack has the result, and the ending has yet to take that.

    def copy(self) -> Activation:
        slots, stack = self.slots.copy(), self.stack.copy()
        return Activation(self.profile, slots, stack, self.offset, self.step, self.ending, self.has_returned)

    @property
    def instruction(self) -> Instruction:
        return self.profile.instructions[self.offset]

    @property
    def loop_iterator(self) -> Any:
        """That of the `for` at which it is."""
        return self.stack[-self.instruction.ops[-1].arg[0]]

    @property
    def closure_slot(self) -> int:
        return self.profile.size

    @property
    def ending_items(self) -> list[Any]:
        return self.slots[self.closure_slot + 1 :]


@dataclass(slots=True, eq=False)
class PathState:
    frames: list[Activation]
    heap: dict[Virtual, VirtualBody] = field(default_factory=dict)
    temporaries: list[Any] = field(default_factory=list)  # what is released when the instruction ends
    # These go by an object's address. The first two stay true, as they are about what can't change.
    kinds: dict[Value, type] = field(default_factory=dict)
    views: dict[Value, Item] = field(default_factory=dict)
    known: dict[object, Any] = field(default_factory=dict)  # what is true until Python may have run
    # An object for a number, until any may have died. Under ("perhaps", number) it may be NULL.
    boxes: dict[object, Value] = field(default_factory=dict)
    choices: dict[object, int] = field(default_factory=dict)  # how many types have been ruled out
    made: dict[Virtual, Ref] = field(default_factory=dict)  # the virtual objects that it has made real
    work: int = 0  # what plain Python would have done since the fuel was last counted down
    # An exit can go back to either of these states, as nothing has been done since that would show. The
    # second is that before the present instruction.
    checkpoint: PathState | None = None
    start: PathState | None = None
    is_intact: bool = True  # The instruction has changed no more than how its operands are held.
    raises: bool = False  # For a checkpoint: its instruction has raised, and the exception is set or held.

    @property
    def top(self) -> Activation:
        return self.frames[-1]

    def copy(self) -> PathState:
        return PathState(
            [frame.copy() for frame in self.frames],
            self.heap.copy(),
            self.temporaries.copy(),
            self.kinds.copy(),
            self.views.copy(),
            self.known.copy(),
            self.boxes.copy(),
            self.choices.copy(),
            self.made.copy(),
            self.work,
            self.checkpoint,
            self.start,
            self.is_intact,
        )

    def lists(self) -> Iterator[list[Any]]:
        """Those that hold items."""
        for frame in self.frames:
            yield frame.slots
            yield frame.stack
        yield self.temporaries

    def leaves(self) -> Iterator[Item]:
        """Each item that has no others in it, as often as it is held."""
        for items in (*self.lists(), *(body.fields for body in self.heap.values())):
            yield from leaves_of(items)

    def replace(self, change: Callable[[Any], Any], kind: type, spared: int = 0) -> None:
        """Puts `change(item)` in the place of each item of that kind, but for the stack's top few."""

        def changed(item: Any) -> Any:
            if type(item) is kind:
                return change(item)
            if isinstance(item, Remains):
                return type(item)(tuple(map(changed, item.items)))
            return Maybe(item.is_bound, changed(item.item)) if type(item) is Maybe else item

        for items in self.lists():
            end = len(items) - (spared if items is self.top.stack else 0)
            items[:end] = [item and changed(item) for item in items[:end]]
        for virtual, body in self.heap.items():
            self.heap[virtual] = body._replace(fields=tuple(item and changed(item) for item in body.fields))

    def reachable(self, roots: Iterable[Any]) -> set[Virtual]:
        found: set[Virtual] = set()
        pending = [*roots]
        while pending:
            for item in leaves_of([pending.pop()]):
                if isinstance(item, Virtual) and item not in found:
                    found.add(item)
                    pending += self.heap[item].fields
        return found

    def in_use(self) -> set[Virtual]:
        return self.reachable(item for items in self.lists() for item in items if type(item) is not Ref)


def leaves_of(items: Iterable[Any]) -> Iterator[Item]:
    for item in items:
        if isinstance(item, Remains):
            yield from leaves_of(item.items)
        elif type(item) is Maybe:
            yield from leaves_of([item.item])
        elif item is not None:
            yield item
