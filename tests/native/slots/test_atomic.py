"""The claims of the safety argument, checked against the bytecode that this interpreter compiled."""

import dis
import sys

import pytest

from frametools.native.slots.atomic import capacity_for, copiers


def section(function):
    """The instructions that can run between suspending tracing and resuming it, exceptions aside."""
    instructions = list(dis.get_instructions(function))
    by_offset = {each.offset: index for index, each in enumerate(instructions)}
    pending = [next(i for i, each in enumerate(instructions) if each.argval == "enter")]
    seen = set()
    while pending:
        index = pending.pop()
        each = instructions[index]
        if index not in seen and each.argval != "leave":
            seen.add(index)
            if each.opcode in dis.hasjrel:
                pending.append(by_offset[each.argval])
            if each.opname != "JUMP_FORWARD":
                pending.append(index + 1)
    return {instructions[index].opname for index in seen}


@pytest.mark.parametrize("capacity", [32, 512])
def test_the_section_never_polls_or_starts_the_collector(capacity):
    names = section(copiers.references[capacity])
    assert "STORE_SUBSCR" in names
    forbidden = ["CALL", "BACKWARD", "RESUME", "RETURN", "FOR_ITER"] + ["BUILD"] * (
        sys.version_info < (3, 12)
    )
    assert not [name for name in names if any(word in name for word in forbidden)]


def test_a_few_capacities_serve_every_size():
    assert all(capacity_for(size) >= size for size in range(1100))
    assert {capacity_for(size) for size in range(1100)} == {32, 64, 128, 256, 512, 1024, 2048}
