"""Rewrites a function to call itself directly, and not through the name that a decorator has taken."""

from __future__ import annotations

from types import CellType, CodeType, FunctionType

from frametools.bytecode.assembly import Assembler
from frametools.bytecode.cache import per_code
from frametools.bytecode.code import inner_function, slot_names
from frametools.bytecode.dialect import HOST
from frametools.bytecode.flow import stack_shapes
from frametools.bytecode.lowering import Instruction, lower


@per_code
def calling_itself(code: CodeType) -> CodeType | None:
    """The code with one more free variable, which it calls in place of its own name.

    None if it has no such call.
    """
    instructions, names, name = list(lower(code).instructions.values()), slot_names(code), code.co_name
    cell = names.index(name) if name in code.co_freevars else None
    stores = ("store_global", name), ("delete_global", name), ("store_cell", cell), ("delete_cell", cell)
    if any(op in stores for each in instructions for op in each.ops):
        return None
    writer, is_changed = Assembler(code), False
    without_null: set[int] = set()  # the offsets of the calls whose first argument stands where `self` would
    writer.emit("COPY_FREE_VARS", len(code.co_freevars) + 1)
    for index, instruction in enumerate(instructions):
        writer.position, writer.catch = instruction.position, instruction.handler
        writer.label(instruction.offset)
        opcode, arg = instruction.raw[-1]
        following = instructions[(index + 1) % len(instructions)]
        beside = instructions[index - 1] if HOST.null_below_callee else following
        is_owner = bool(following.ops) and following.ops[0].name == "load_attr"  # as in `name.attribute()`
        # The lowest bit of a global's argument asks for the NULL that goes with a callee.
        if opcode == "LOAD_GLOBAL" and arg & 1 and code.co_names[arg >> 1] == name and not is_owner:
            steps, is_changed = [("LOAD_DEREF", len(names))], True
            # One instruction is spared, which makes up for most of what the cell costs.
            if (call := _positional_call(code, instruction)) is not None:
                without_null.add(call.offset)
            else:
                steps.insert(0 if HOST.null_below_callee else 1, ("PUSH_NULL", 0))
        elif instruction.offset in without_null:
            steps = [(step, count - 1) for step, count in instruction.raw]
        elif (opcode, arg) == ("LOAD_DEREF", cell) and beside.opcode == "PUSH_NULL" and not is_owner:
            steps, is_changed = [(opcode, len(names))], True
        else:
            steps = [step for step in instruction.raw if step[0] != "COPY_FREE_VARS"]
        for step, step_arg in steps:
            writer.emit(step, step_arg, instruction.target)
    return writer.finish(co_freevars=(*code.co_freevars, f".{name}")) if is_changed else None


def _positional_call(code: CodeType, load: Instruction) -> Instruction | None:
    """The call of what `load` pushes, if it has arguments, all by position.

    There must be one way from the load to the call. After a branch, the compiler may have written the call
    twice, and a handler would count on the stack's height.
    """
    instructions, shapes = lower(code).instructions, stack_shapes(code)
    last = load
    while last.offset in shapes and last.handler == load.handler and last.successors == [last.end]:
        if len(shapes[last.end]) <= len(shapes[load.offset]) + 1:
            is_positional = all(step in ("PRECALL", "CALL") and count for step, count in last.raw)
            return last if is_positional else None
        last = instructions[last.end]
    return None


def copy_calling_itself(function: FunctionType, code: CodeType) -> FunctionType:
    """`code` is the function's own, and `calling_itself` has to accept it."""
    itself = CellType()
    cells = (*(function.__closure__ or ()), itself)
    copy: FunctionType = FunctionType(_definition(code), function.__globals__, None, None, cells)()
    # Setting either of these, even to None, makes CPython take the slow way for each call.
    if function.__defaults__:
        copy.__defaults__ = function.__defaults__
    if function.__kwdefaults__:
        copy.__kwdefaults__ = function.__kwdefaults__
    copy.__qualname__, itself.cell_contents = function.__qualname__, copy
    return copy


@per_code
def _definition(code: CodeType) -> CodeType:
    """Code that makes the rewritten function with the same cells that it is given itself.

    CPython specialises calls best if a `def` has made the function.
    """
    names = ", ".join(f"cell{number:05}" for number in range(len(code.co_freevars) + 1))
    source = f"def outer({names}):\n def define():\n  def copy(): {names}\n  return copy"
    define = inner_function(source, "<frametools>")
    constants = (calling_itself(code) if isinstance(each, CodeType) else each for each in define.co_consts)
    return define.replace(co_consts=tuple(constants))
