"""The loop IR: what two small functions are lowered to, and what the verifier refuses."""

from pathlib import Path

import numpy as np
import pytest

from frametools.machine.ir.model import BOOL, F64, I64, IRFunction, IRInstruction, Label, Register, constant
from frametools.machine.ir.verifying import InvalidIR, verify
from frametools.machine.rules.arrays.loops import nests
from tests.backends.llvm.harness import check, from_source
from tests.machine.ir.printing import to_text

GOLDEN = {
    "running_total": "for i in range(1, 40): a[i] += a[i - 1]",
    "fused_store": "a[:] = a * 3 + 1",
}


@pytest.mark.parametrize("name", GOLDEN)
def test_golden(name, monkeypatch):
    """After a deliberate change, delete the file. The next run fails and writes it anew, for review."""
    monkeypatch.setattr(nests, "vector_bytes", lambda: 16)
    (runner,) = check(from_source("a", GOLDEN[name]), (np.arange(40),)).runners
    text, path = "\n".join(map(to_text, runner.variants[0].functions)), Path(__file__).with_name(f"{name}.ir")
    expected = path.read_text() if path.exists() else path.write_text(text + "\n")
    assert text + "\n" == expected


NUMBER, REAL, TRUTH = (Register(kind, number, (0, 1)) for number, kind in enumerate([I64, F64, BOOL]))
NEW, LATER = Register(I64, 3, (0, 1)), Register(I64, 4, (0, 1))
DEFINES = IRInstruction("add", NEW, (NUMBER, constant(1)))
USES = IRInstruction("add", LATER, (NEW, NUMBER))
FAULTS = {
    "is not defined there": [
        [USES, DEFINES],
        [IRInstruction("if", None, (TRUTH,), False, ([DEFINES], [])), USES],
        [IRInstruction("break_if", None, (TRUTH,), Label(9))],
    ],
    "is assigned twice": [[DEFINES, DEFINES]],
    "can't take": [
        [IRInstruction("add", NEW, (NUMBER, REAL))],
        [IRInstruction("fadd", NEW, (NUMBER, NUMBER))],
        [IRInstruction("if", None, (NUMBER,), False, ([], []))],
        [IRInstruction("store", None, (NUMBER, NUMBER, NUMBER, TRUTH))],
    ],
}


@pytest.mark.parametrize(("message", "body"), [(key, body) for key in FAULTS for body in FAULTS[key]])
def test_the_verifier_refuses(message, body):
    verify(IRFunction("right", [NUMBER, REAL, TRUTH], [DEFINES, USES]))
    with pytest.raises(InvalidIR, match=message):
        verify(IRFunction("wrong", [NUMBER, REAL, TRUTH], body))
