"""Turns the loop IR into LLVM's assembly language.

Loops are vectorised here and not by LLVM. It would take longer over it, and it gives up on any loop that has
an early way out, as each one with a check has.
"""

from __future__ import annotations

import contextlib
import itertools
import struct
from collections.abc import Callable, Iterator, Mapping, Sequence

from frametools.machine.ir import operations
from frametools.machine.ir.model import (
    BOOL,
    F64,
    I64,
    NOTE_LENGTH,
    Block,
    Constant,
    IRFunction,
    IRInstruction,
    JumpTarget,
    Label,
    Register,
    Type,
    Value,
    Variable,
    known,
    walk,
)

NoteAddress = Callable[[Type, int], int]  # Gives the function that checks a note of that type and many lanes.

# The operations that LLVM has as functions. Its name for "ftrunc" is "trunc".
_INTRINSICS = {"smin", "smax", "umin", "umax", "fabs", "sqrt", "floor", "ceil"}
_INTRINSICS |= {"ftrunc", "rint", "copysign", "fma"}

SAVING = "saving_"  # A function whose name begins so saves the registers itself.
RARE = "rare_"  # LLVM makes no effort over one whose name begins so, and takes half as long.
_ALSO_IN_VECTORS = frozenset({"inspect", "break_if", "return_if", "scratch", "accumulate"})
_ASIDE = "cold willreturn memory(inaccessiblemem: readwrite)"
_WITHOUT_EFFECTS = "nounwind willreturn memory(none)"
_RARE = '!prof !{!"branch_weights", i32 1, i32 100000}'
_VECTORISED = '!{!"llvm.loop.isvectorized", i32 1}'
_MAY_UNROLL, _NO_UNROLLING = '!{!"llvm.loop.unroll.runtime.disable"}', '!{!"llvm.loop.unroll.disable"}'
_MOST_UNROLLED = 16  # passes. Unrolling other loops takes a sixth of the time to compile, for no gain.


def to_assembly(
    functions: Sequence[IRFunction], note_address: NoteAddress, linked: Mapping[str, int] | None = None
) -> str:
    """`linked` has the addresses of the functions that are invoked, and are in other modules."""
    shared: dict[str, None] = {}  # The declarations and the metadata, each once.
    definitions = [
        _AssemblyWriter(each, shared, note_address, linked or {}).definition() for each in functions
    ]
    return "\n".join([*definitions, *shared])


def lanes_allowed(loop: IRInstruction) -> bool:
    """Whether each instruction of a `for` has a vector form."""
    varying = {loop.result}
    for each in loop.blocks[0]:
        if each.name in ("load", "store"):
            base, index, scale = each.args[:3]
            kind = (each.result or each.args[3]).type
            is_adjacent = index is loop.result and known(scale) == kind.bits // 8
            is_fixed = index not in varying and each.name == "load"
            if base in varying or scale in varying or not (is_adjacent or is_fixed):
                return False
        elif each.name not in operations.PURE and each.name not in _ALSO_IN_VECTORS:
            return False
        if not varying.isdisjoint(each.args) and each.result is not None:
            varying.add(each.result)
    return True


class _AssemblyWriter:
    def __init__(
        self,
        function: IRFunction,
        shared: dict[str, None],
        note_address: NoteAddress,
        linked: Mapping[str, int],
    ) -> None:
        self.function, self.shared, self.note_address, self.linked = function, shared, note_address, linked
        self.current = "start"  # the name of LLVM's block that is being written, or "" after a `jump`
        self.label_lines: dict[JumpTarget, int] = {}
        self.arrivals: dict[JumpTarget, list[tuple[str, list[str]]]] = {}  # from which block, and with what
        self.allocations: list[str] = []
        self.lines: list[str] = []
        self.numbers = itertools.count()
        self.names: dict[Register, str] = {each: f"%p{each.number}" for each in function.parameters}
        self.ends: dict[Label, str] = {}
        self.exits: dict[str, str] = {}  # The block that returns each constant.
        self.lanes = 1
        self.vectors: dict[Register, str] = {}  # The registers that differ between the lanes.

    def definition(self) -> str:
        function = self.function
        variables = {each.detail: None for each in walk(function.body) if isinstance(each.detail, Variable)}
        for variable in variables:
            self.allocations.append(f"%{variable} = alloca {variable.type}")
            self.lines += [f"store {variable.type} zeroinitializer, ptr %{variable}"]
        self.block(function.body)
        if self.current:
            self.lines.append("ret i64 0")
        self.write_parameters()
        self.lines += [f"{name}:\nret i64 {value}" for value, name in self.exits.items()]
        parameters = ", ".join(f"i64 %p{each.number}" for each in function.parameters)
        marks = "noinline nounwind optnone" if function.name.startswith(RARE) else "noinline nounwind"
        header = f"define {_convention(function.name)}i64 @{function.name}({parameters}) {marks} {{"
        return "\n".join([header, "start:", *self.allocations, *self.lines, "}"])

    def block(self, block: Block) -> None:
        for each in block:
            is_vector = self.lanes > 1 and any(arg in self.vectors for arg in each.args)
            write = self.pure if each.name in operations.PURE else getattr(self, f"write_{each.name}")
            name = write(each, self.lanes if is_vector else 1)
            if name is not None and each.result is not None:
                names = self.vectors if is_vector else self.names
                names[each.result] = name

    # Spelling

    def fresh(self) -> str:
        return f"b{next(self.numbers)}"

    def assign(self, text: str) -> str:
        name = f"%r{next(self.numbers)}"
        self.lines.append(f"{name} = {text}")
        return name

    def start(self, block: str) -> None:
        self.lines.append(f"{block}:")
        self.current = block

    def go_to(self, block: str, then_start: str) -> None:
        self.lines.append(f"br label %{block}")
        self.start(then_start)

    def operand(self, value: Value, lanes: int = 1) -> str:
        if isinstance(value, Constant):
            text = value.text
            if value.type.is_float:  # LLVM spells both sizes by the bits of a double.
                text = f"0x{struct.pack('>d', value.value).hex().upper()}"
            return text if lanes == 1 else f"splat ({value.type} {text})"
        if lanes == 1:
            return self.names[value]
        return self.vectors.get(value) or self.spread(self.names[value], value.type, lanes)

    def typed(self, value: Value, lanes: int = 1) -> str:
        return f"{_type(value.type, lanes)} {self.operand(value, lanes)}"

    def spread(self, name: str, kind: Type, lanes: int) -> str:
        vector = _type(kind, lanes)
        one = self.assign(f"insertelement {vector} poison, {kind} {name}, i32 0")
        return self.assign(f"shufflevector {vector} {one}, {vector} poison, <{lanes} x i32> zeroinitializer")

    def intrinsic(self, name: str, result: str, args: tuple[Value, ...], lanes: int) -> str:
        kind = args[0].type
        name += f".{_suffix(kind, lanes)}"
        self.shared[f"declare {result} @llvm.{name}({', '.join([_type(kind, lanes)] * len(args))})"] = None
        return self.assign(f"call {result} @llvm.{name}({', '.join(self.typed(arg, lanes) for arg in args)})")

    def any_lane(self, condition: str, lanes: int) -> str:
        if lanes == 1:
            return condition
        bits = self.assign(f"bitcast <{lanes} x i1> {condition} to i{lanes}")
        return self.assign(f"icmp ne i{lanes} {bits}, 0")

    def branch(self, condition: str, then: str, otherwise: str, is_rare: bool = False) -> None:
        line = f"br i1 {condition}, label %{then}, label %{otherwise}"
        self.lines.append(f"{line}, {_RARE}" if is_rare else line)

    @contextlib.contextmanager
    def if_any_lane(self, condition: str, lanes: int, is_rare: bool = False) -> Iterator[None]:
        then, end = self.fresh(), self.fresh()
        self.branch(self.any_lane(condition, lanes), then, end, is_rare)
        self.start(then)
        yield
        self.go_to(end, end)

    def pointer(self, base: Value, index: Value, scale: Value) -> str:
        start = self.assign(f"inttoptr {self.typed(base)} to ptr")
        if known(index) == 0:
            return start
        if (size := known(scale)) is not None and size > 0:
            return self.assign(f"getelementptr [{size} x i8], ptr {start}, {self.typed(index)}")
        offset = self.assign(f"mul {self.typed(index)}, {self.operand(scale)}")
        return self.assign(f"getelementptr i8, ptr {start}, i64 {offset}")

    # Instructions

    def pure(self, each: IRInstruction, lanes: int) -> str:
        assert each.result is not None
        name, args, result = each.name, each.args, _type(each.result.type, lanes)
        if name in _INTRINSICS:
            return self.intrinsic("trunc" if name == "ftrunc" else name, result, args, lanes)
        if name == "leading_zeros":
            return self.assign(f"call {result} @llvm.ctlz.{result}({self.typed(args[0])}, i1 0)")
        if name in operations.OVERFLOWS:
            pair = f"{{{_type(args[0].type, lanes)}, {result}}}"
            both = self.intrinsic(name.replace("_overflows", ".with.overflow"), pair, args, lanes)
            return self.assign(f"extractvalue {pair} {both}, 1")
        if name in operations.CONVERSIONS:
            converted = self.assign(f"{name} {self.typed(args[0], lanes)} to {result}")
            # Out of range these two give poison, which must not reach a branch.
            return self.assign(f"freeze {result} {converted}") if name in ("fptosi", "fptoui") else converted
        if name == "select":
            return self.assign(f"select {', '.join(self.typed(arg, lanes) for arg in args)}")
        if name in operations.TESTS:
            name = f"{'fcmp' if args[0].type.is_float else 'icmp'} {name}"
        elif name in ("add", "sub", "mul") and operations.cannot_wrap(name, args):
            name += " nsw"
        operands = ", ".join(self.operand(arg, lanes) for arg in args)
        return self.assign(f"{name} {_type(args[0].type, lanes)} {operands}")

    def write_load(self, each: IRInstruction, lanes: int) -> str:
        assert each.result is not None
        # LLVM is told that a note touches no memory that it knows of, though it writes to the call's.
        load = "load volatile" if each.args[0] is self.function.parameters[0] else "load"
        kind = _type(each.result.type, lanes)
        value = self.assign(f"{load} {kind}, ptr {self.pointer(*each.args)}, align 1")
        # Another thread may be writing there. Without this, LLVM could let a check and a use of an index see
        # different values.
        return value if each.result.type.is_float else self.assign(f"freeze {kind} {value}")

    def write_store(self, each: IRInstruction, lanes: int) -> None:
        base, index, scale, stored, *conditions = each.args
        value, pointer = self.typed(stored, lanes), self.pointer(base, index, scale)
        line = f"store {value}, ptr {pointer}, align 1"
        if not conditions:
            self.lines.append(line)
            return
        mask = self.operand(conditions[0], lanes)
        if lanes > 1:
            name, bits = f"@llvm.masked.store.{_suffix(stored.type, lanes)}.p0", _type(BOOL, lanes)
            self.shared[f"declare void {name}({_type(stored.type, lanes)}, ptr, i32, {bits})"] = None
            line = f"call void {name}({value}, ptr {pointer}, i32 1, {bits} {mask})"
        with self.if_any_lane(mask, lanes):  # Some processors take long over a masked store of no lanes.
            self.lines.append(line)

    def field(self, each: IRInstruction) -> str:
        """The end of a load or a store: its pointer, and the name that tells LLVM what it can't overlap."""
        offset, name = each.detail
        pointer = self.assign(f"inttoptr {self.typed(each.args[0])} to ptr")
        if offset:
            pointer = self.assign(f"getelementptr i8, ptr {pointer}, i64 {offset}")
        kind = f'!{{!"{name}", !{{!"fields"}}}}'
        return f"ptr {pointer}, align 1, !tbaa !{{{kind}, {kind}, i64 0}}"

    def write_read(self, each: IRInstruction, lanes: int) -> str:
        assert each.result is not None
        return self.assign(f"load {each.result.type}, {self.field(each)}")

    def write_write(self, each: IRInstruction, lanes: int) -> None:
        self.lines.append(f"store {self.typed(each.args[1])}, {self.field(each)}")

    def write_reserve(self, each: IRInstruction, lanes: int) -> str:
        pointer = self.assign(f"alloca i64, {self.typed(each.args[0])}")
        return self.assign(f"ptrtoint ptr {pointer} to i64")

    def write_stack_pointer(self, each: IRInstruction, lanes: int) -> str:
        self.allocations.append(f"%end{(number := next(self.numbers))} = alloca i64")
        return self.assign(f"ptrtoint ptr %end{number} to i64")

    def write_label(self, each: IRInstruction, lanes: int) -> None:
        if self.current:  # The section before has ended in a `return_if` that always returns.
            self.lines.append("unreachable")
        self.label_lines[each.detail] = len(self.lines)
        self.start(f"s{each.detail.number}")
        self.names |= {parameter: f"%p{parameter.number}" for parameter in each.detail.parameters}

    def write_jump(self, each: IRInstruction, lanes: int) -> None:
        self.arrivals.setdefault(each.detail, []).append((self.current, [*map(self.operand, each.args)]))
        self.lines.append(f"br label %s{each.detail.number}")
        self.current = ""

    def write_jump_if(self, each: IRInstruction, lanes: int) -> None:
        (target, is_rare), rest = each.detail, self.fresh()
        self.branch(self.operand(each.args[0]), f"s{target.number}", rest, is_rare)
        self.start(rest)

    def write_parameters(self) -> None:
        """Adds to each label the lines that pick its parameters, now that all the jumps to it are known."""
        for target, line in self.label_lines.items():
            for index, parameter in enumerate(target.parameters):
                choices = ", ".join(f"[{values[index]}, %{block}]" for block, values in self.arrivals[target])
                self.lines[line] += f"\n%p{parameter.number} = phi {parameter.type} {choices}"

    def write_fetch_and_add(self, each: IRInstruction, lanes: int) -> str:
        pointer = self.assign(f"inttoptr {self.typed(each.args[0])} to ptr")
        return self.assign(f"atomicrmw add ptr {pointer}, {self.typed(each.args[1])} monotonic")

    def write_scratch(self, each: IRInstruction, lanes: int) -> str:
        return self.assign(f"add {self.typed(self.function.parameters[1])}, {each.detail}")

    def write_get(self, each: IRInstruction, lanes: int) -> str:
        return self.assign(f"load {each.detail.type}, ptr %{each.detail}")

    def write_set(self, each: IRInstruction, lanes: int) -> None:
        self.lines.append(f"store {self.typed(each.args[0])}, ptr %{each.detail}")

    def write_accumulate(self, each: IRInstruction, lanes: int) -> None:
        """A vector loop keeps a total for each lane, and `passes` adds those up after it."""
        kind = _type(each.detail.type, self.lanes)
        pointer = f"%{each.detail}.lanes" if self.lanes > 1 else f"%{each.detail}"
        before = self.assign(f"load {kind}, ptr {pointer}")
        total = self.assign(f"add {kind} {before}, {self.operand(each.args[0], self.lanes)}")
        self.lines.append(f"store {kind} {total}, ptr {pointer}")

    def write_call(self, each: IRInstruction, lanes: int) -> str | None:
        address, *args = each.args
        function = self.assign(f"inttoptr {self.typed(address)} to ptr")
        call = f"{function}({', '.join(map(self.typed, args))})"
        if each.result is not None:
            return self.assign(f"call {each.result.type} {call}")
        self.lines.append(f"call void {call}")
        return None

    def write_invoke(self, each: IRInstruction, lanes: int) -> str:
        name = each.detail
        function = f"inttoptr (i64 {self.linked[name]} to ptr)" if name in self.linked else f"@{name}"
        return self.assign(f"call {_convention(name)}i64 {function}({', '.join(map(self.typed, each.args))})")

    def write_address_of(self, each: IRInstruction, lanes: int) -> str:
        return self.assign(f"ptrtoint ptr @{each.detail} to i64")

    def write_if(self, each: IRInstruction, lanes: int) -> None:
        then, otherwise, end = self.fresh(), self.fresh(), self.fresh()
        self.branch(self.operand(each.args[0]), then, otherwise, is_rare=each.detail)
        self.start(then)
        self.block(each.blocks[0])
        self.go_to(end, otherwise)
        self.block(each.blocks[1])
        self.go_to(end, end)

    def write_block(self, each: IRInstruction, lanes: int) -> None:
        first, end = self.fresh(), self.ends.setdefault(each.detail, self.fresh())
        self.go_to(first, first)
        self.block(each.blocks[0])
        self.go_to(first if each.name == "loop" else end, end)
        # A `break` goes straight to the end of the block around its loop, past what the loop itself hides.
        if each.name == "loop" or any(inner.name in ("for", "loop") for inner in each.blocks[0]):
            self.hide_results(each)

    write_loop = write_block

    def hide_results(self, loop: IRInstruction) -> None:
        """Passes each integer that a loop has set through an empty instruction, which LLVM can't see into.

        Otherwise it works out a formula for each loop in terms of all earlier ones. For a few dozen loops
        in a row, that takes minutes or overflows the C stack.
        """
        assigned = (each.detail for each in walk(loop.blocks[0]) if each.name in ("set", "accumulate"))
        for variable in dict.fromkeys(assigned):
            if not (kind := variable.type).is_float and kind is not BOOL:
                value = self.assign(f"load {kind}, ptr %{variable}")
                hidden = self.assign(f'call {kind} asm "", "=r,0"({kind} {value}) {_WITHOUT_EFFECTS}')
                self.lines.append(f"store {kind} {hidden}, ptr %{variable}")

    def write_break_if(self, each: IRInstruction, lanes: int) -> None:
        self.leave(each.args[0], lanes, self.ends[each.detail])

    def write_return_if(self, each: IRInstruction, lanes: int) -> None:
        condition, value = each.args
        key = self.operand(value)
        if key not in self.exits:
            self.exits[key] = self.fresh()
        self.leave(condition, lanes, self.exits[key])

    def leave(self, condition: Value, lanes: int, target: str) -> None:
        test, rest = self.any_lane(self.operand(condition, lanes), lanes), self.fresh()
        self.branch(test, target, rest, is_rare=True)
        self.start(rest)

    def write_inspect(self, each: IRInstruction, lanes: int) -> None:
        suspects, notes = each.args[: each.detail], each.args[each.detail :]
        failed = None
        for kind in dict.fromkeys(suspect.type for suspect in suspects):
            # A sum is finite only if all its terms are, and `x - x` is a number only if `x` is finite.
            first, *others = (self.operand(suspect, lanes) for suspect in suspects if suspect.type is kind)
            for other in others:
                first = self.assign(f"fadd {_type(kind, lanes)} {first}, {other}")
            zero = self.assign(f"fsub {_type(kind, lanes)} {first}, {first}")
            test = self.assign(f"fcmp uno {_type(kind, lanes)} {zero}, {zero}")
            failed = test if failed is None else self.assign(f"or {_type(BOOL, lanes)} {failed}, {test}")
        assert failed is not None
        with self.if_any_lane(failed, lanes, is_rare=True):
            for start in range(0, len(notes), NOTE_LENGTH):
                self.note(*notes[start : start + NOTE_LENGTH], lanes=lanes)

    def note(self, witness: Value, *floats: Value, lanes: int) -> None:
        kind = F64 if any(value.type is F64 for value in floats) else floats[0].type
        args = ", ".join(f"{_type(kind, lanes)} {self.widened(value, kind, lanes)}" for value in floats)
        function = f"inttoptr (i64 {self.note_address(kind, lanes)} to ptr)"
        memory = self.typed(self.function.parameters[0])
        self.lines.append(f"call void {function}({memory}, {self.typed(witness)}, {args}) {_ASIDE}")

    def widened(self, value: Value, kind: Type, lanes: int) -> str:
        if value.type is kind:
            return self.operand(value, lanes)
        return self.assign(f"fpext {self.typed(value, lanes)} to {_type(kind, lanes)}")

    def write_for(self, each: IRInstruction, lanes: int) -> None:
        low, high = map(self.operand, each.args)
        first, end = map(known, each.args)
        lanes = each.detail if each.detail > 1 and lanes_allowed(each) else 1
        is_short = first is not None and end is not None and (end - first) // lanes <= _MOST_UNROLLED
        if lanes > 1:
            last = self.assign(f"sub i64 {high}, {lanes - 1}")
            low = self.passes(each, low, last, lanes, may_unroll=is_short)
        self.passes(each, low, high, 1, may_unroll=is_short and lanes == 1)
        self.hide_results(each)

    def passes(self, loop: IRInstruction, low: str, high: str, lanes: int, may_unroll: bool) -> str:
        """Writes one loop, and returns the counter's last value."""
        assert loop.result is not None
        before, test, body, step, end = (self.fresh() for _ in range(5))
        totals = [each.detail for each in loop.blocks[0] if each.name == "accumulate" and lanes > 1]
        for total in totals:
            self.allocations.append(f"%{total}.lanes = alloca {_type(total.type, lanes)}")
            self.lines.append(f"store {_type(total.type, lanes)} zeroinitializer, ptr %{total}.lanes")
        self.go_to(before, before)
        self.go_to(test, test)
        counter = self.names[loop.result] = self.assign(
            f"phi i64 [{low}, %{before}], [%{step}.next, %{step}]"
        )
        self.branch(self.assign(f"icmp slt i64 {counter}, {high}"), body, end)
        self.start(body)
        if lanes > 1:
            offsets = ", ".join(f"i64 {lane}" for lane in range(lanes))
            spread = self.spread(counter, I64, lanes)
            self.vectors[loop.result] = self.assign(f"add {_type(I64, lanes)} {spread}, <{offsets}>")
        self.lanes = lanes
        self.block(loop.blocks[0])
        self.lanes, self.vectors = 1, {}
        self.go_to(step, step)
        self.lines.append(f"%{step}.next = add nsw i64 {counter}, {lanes}")
        number, unrolling = len(self.shared), _MAY_UNROLL if may_unroll else _NO_UNROLLING
        self.shared[f"!{number} = distinct !{{!{number}, {_VECTORISED}, {unrolling}}}"] = None
        self.lines.append(f"br label %{test}, !llvm.loop !{number}")
        self.start(end)
        for total in totals:
            kind, vector = total.type, _type(total.type, lanes)
            name = f"@llvm.vector.reduce.add.{_suffix(kind, lanes)}"
            self.shared[f"declare {kind} {name}({vector})"] = None
            by_lane = self.assign(f"load {vector}, ptr %{total}.lanes")
            part = self.assign(f"call {kind} {name}({vector} {by_lane})")
            earlier = self.assign(f"load {kind}, ptr %{total}")
            whole = self.assign(f"add {kind} {earlier}, {part}")
            self.lines.append(f"store {kind} {whole}, ptr %{total}")
        return counter


def _convention(name: str) -> str:
    return "preserve_mostcc " if name.startswith(SAVING) else ""


def _suffix(kind: Type, lanes: int) -> str:
    element = f"f{kind.bits}" if kind.is_float else f"i{kind.bits}"
    return element if lanes == 1 else f"v{lanes}{element}"


def _type(kind: Type, lanes: int) -> str:
    return kind if lanes == 1 else f"<{lanes} x {kind}>"
