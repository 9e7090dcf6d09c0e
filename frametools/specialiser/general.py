"""The *general form* of an instruction calls its stub, and so works on anything. Any Python may run in it."""

from __future__ import annotations

from collections.abc import Sequence
from types import FunctionType
from typing import Any

from frametools import payoff
from frametools.bytecode import stubs
from frametools.bytecode.code import Handler
from frametools.bytecode.control import WithCleanup, with_block
from frametools.bytecode.flow import Content
from frametools.bytecode.transfers import EMPTY
from frametools.machine.ir.model import Value
from frametools.machine.rules.objects import calling
from frametools.machine.rules.objects.references import tuple_item
from frametools.machine.values import Unsupported
from frametools.specialiser import holding, prelude
from frametools.specialiser.control import arrive, branch, exhaust
from frametools.specialiser.items import NONE, Handled, Hold, Lender, Ref, VirtualKind, constant_of
from frametools.specialiser.writer import ExitCause, PathWriter, can_start_at, catching_frame

_MOST_OPERANDS = 64


def write_general(w: PathWriter) -> None:
    """The path is at the start of the instruction."""
    frame, instruction, b = w.frame, w.instruction, w.b
    needed, replaced = stubs.reach_of(instruction)
    last = instruction.ops[-1]
    w.is_general = True
    is_possible = stubs.has_a_stub(instruction) and can_start_at(frame) and needed <= _MOST_OPERANDS
    is_possible &= not _needs_the_variables(w)
    if not is_possible or frame.profile.is_prelude or (last.name == "raise" and not catching_frame(w.state)):
        return w.exit(ExitCause.OTHER)
    entries = _entries(w, needed, replaced)
    stub = _stub(w, tuple(item is not None for item in entries))
    kept = last.name == "jump_or_pop"
    result = call_python(
        w, stub, [item for item in entries if item is not None], 0 if kept else replaced, stub
    )
    frame = w.frame
    frame.step = len(instruction.ops)
    if last.name in ("jump_if", "jump_or_pop"):
        holding.release(w, [Ref(result, Hold.OWNED)])
        branch(w, b.eq(result, id(not last.arg)), pops=kept, is_checked=False)
    elif last.name == "for_iter":
        frame.stack.append(Ref(result, Hold.OWNED))
        w.fork(b.eq(result, id(EMPTY)), lambda: _end_loop(w))
    elif not instruction.falls_through:
        w.has_ended = True
    else:
        left = frame.profile.stacks[instruction.end][len(frame.stack) :]
        if left.count(Content.NULL) + 1 == len(left):
            results = iter([Ref(result, Hold.OWNED)])
        else:
            holding.temporary(w, result, tuple)
            results = (Ref(tuple_item(b, result, index), Hold.HEAP) for index in range(len(left)))
        frame.stack += [None if held is Content.NULL else next(results) for held in left]
        _note_kinds(w, last)


def _end_loop(w: PathWriter) -> None:
    holding.give(w, 1)
    exhaust(w)


def _needs_the_variables(w: PathWriter) -> bool:
    """With no arguments, `super` looks at its caller's variables.

    A stub can give the real one both instead.
    """
    first = w.instruction.ops[0]
    if first.name == "load_super_attr":
        return not first.arg[1] and constant_of(w.operands(3)[0]) is not super
    is_bare_call = first.name == "call" and first.arg.argc == 0
    return is_bare_call and any(constant_of(each) is super for each in w.operands(2))


def _note_kinds(w: PathWriter, last: Any) -> None:
    kind = last.arg[0] if last.name == "build" else bool if last == ("convert", bool) else None
    if (kind := FunctionType if last.name == "make_function" else kind) is not None:
        w.state.kinds[w.frame.stack[-1].address] = kind


def _entries(w: PathWriter, needed: int, replaced: int) -> list[Any]:
    """What the stub is given.

    A method that hasn't been bound needn't be, and what is only passed over is None.
    """
    entries, op = w.operands(needed), w.instruction.ops[0]
    if op.name == "call" and None in entries[:2]:
        if (method := holding.body_of(w, entries[0] or entries[1], VirtualKind.METHOD)) is not None:
            entries[:2] = method.fields
    elif op.name == "extend":
        entries[1 : needed - replaced] = [NONE] * (needed - replaced - 1)
    return entries


def _stub(w: PathWriter, are_given: tuple[bool, ...]) -> Any:
    profile, key = w.frame.profile, (w.spot, are_given)
    if key not in w.experience.stubs:
        w.experience.stubs[key] = FunctionType(
            stubs.stub(profile.code, w.instruction, are_given), profile.globals
        )
    return _relayed(w, sum(are_given), w.experience.stubs[key], skipped=1)


def _relayed(w: PathWriter, count: int, function: Any, skipped: int = 0) -> Any:
    """Each inlined frame gets a real one around the call, for whatever looks up the stack.

    Some have theirs.
    """
    for frame in [frame for frame in reversed(w.state.frames) if not frame.profile.is_prelude][skipped:]:
        profile, key = frame.profile, (frame.profile, frame.offset, function)
        if key not in w.experience.stubs:
            code = stubs.relay(profile.code, frame.instruction, count)
            w.experience.stubs[key] = FunctionType(code, profile.globals, None, (function,))
        function = w.experience.stubs[key]
    return function


def _run_python(
    w: PathWriter, function: Any, args: Sequence[Any], operands: int, depth: Value, is_a_stub: bool
) -> Value:
    """Gives a new reference, or NULL. So many operands are about to be dropped."""
    args = [holding.boxed(w, item) if holding.word_kind(item) is None else item for item in args]
    holding.secure(w, spared=operands)
    kinds, address = holding.hand_over(w, args), w.assumptions.keep(function)
    if is_a_stub and all(holding.word_kind(each) is None for each in args):
        # Its frame has references of its own before any Python runs.
        result = calling.call_at_depth(w.b, w.run, address, calling.words_of(w.b, w.run), len(args), depth)
    else:
        result = calling.call_python(w.b, w.run, kinds, address, depth)
    w.note_danger()
    holding.count_long_work(w, payoff.CALLING_A_STUB * len(w.state.frames) if is_a_stub else 0)
    return result


def call_python(w: PathWriter, function: Any, args: Sequence[Any], operands: int, stub: Any = None) -> Value:
    """Takes so many operands off the stack, and gives a new reference.

    Only a stub's exception is caught here.
    """
    b = w.b
    depth = w.depth if stub else b.add(w.depth, len(w.state.frames))
    result = _run_python(w, function, args, operands, depth, is_a_stub=bool(stub))
    holding.give(w, operands)
    catcher = catching_frame(w.state) if stub else None
    if catcher is not None:
        depth_of_catcher = w.state.frames.index(catcher)
        w.fork(b.eq(result, 0), lambda: _catch(w, depth_of_catcher), is_rare=True)
    else:
        w.raise_if(b.eq(result, 0))
    return result


def call_directly(
    w: PathWriter, function: Any, args: Sequence[Any], operands: int, kind: type | None = None
) -> None:
    """For a builtin that looks at no frame, but may look for signals.

    It needs no stub unless there is a handler.
    """
    if catching_frame(w.state) is not None or w.frame.profile.is_prelude:
        raise Unsupported("it may run a signal handler")
    result = call_python(w, function, args, operands)
    w.frame.stack.append(Ref(result, Hold.OWNED))
    if kind is not None:
        w.state.kinds[result] = kind


def _catch(w: PathWriter, depth: int) -> None:
    """Until a clause has taken the exception, an exit goes back to here and raises it again."""
    state = w.state
    hidden = sum(not frame.profile.is_prelude for frame in state.frames[:depth])
    exception = Ref(calling.take_exception(w.b, w.run, hidden), Hold.OWNED)
    holding.count_long_work(w, payoff.CATCHING * len(state.frames))
    # The traceback would keep the inner frames' variables, so they stay until the exception has been handled.
    holding.secure(w, lambda ref: type(ref.hold) is Lender)
    inner = state.frames[depth + 1 :]
    del state.frames[depth + 1 :]
    state.temporaries += [item for frame in inner for item in frame.stack]
    kept = holding.remains_of(w, [item for frame in inner for item in frame.slots])
    dropped, state.temporaries = state.temporaries, [Handled((exception, *kept))]
    if refs := [each for each in reversed(kept) if type(each) is Ref]:  # The program may save it for later.
        calling.keep_in_traceback(w.b, w.run, holding.hand_over(w, refs), len(refs), exception.address)
    holding.release(w, dropped)
    _unwind(w, w.instruction.handler)


def _unwind(w: PathWriter, handler: Handler | None) -> None:
    """The exception is the one temporary."""
    assert handler is not None
    state, frame = w.state, w.frame
    holding.release(w, reversed(holding.take(w, len(frame.stack) - handler.depth)))
    if (block := with_block(frame.profile.lowered, handler)) is not None:
        return _leave_with_block(w, block)
    state.checkpoint = state.copy()
    state.checkpoint.raises = True
    handled = state.temporaries.pop()
    frame.stack += [handled, holding.lent(handled.items[0])]
    holding.tell_of_handlers(w)
    frame.offset = handler.target
    arrive(w, frame.instruction.end)


def _leave_with_block(w: PathWriter, block: WithCleanup) -> None:
    """From here on the frame is at the block's start, where real bytecode is outside the block."""
    b, frame = w.b, w.frame
    frame.offset, width = block.start, len(frame.stack) - block.depth
    args = [frame.stack[block.depth], holding.lent(w.state.temporaries[0].items[0])]
    stub = _relayed(w, len(args), prelude.leave_block)
    frame.stack.append(w.state.temporaries.pop())
    holding.tell_of_handlers(w)
    result = _run_python(w, stub, args, 0, w.depth, is_a_stub=True)
    made, w.state.temporaries = w.state.temporaries, holding.take(w, 1)
    holding.tell_of_handlers(w)
    holding.release(w, made)
    holding.give(w, width)
    w.raise_if(b.eq(result, 0))
    holding.release(w, [Ref(result, Hold.OWNED)])
    w.fork(b.eq(result, id(True)), lambda: arrive(w, block.after), is_rare=True)
    _unwind(w, block.outer)
