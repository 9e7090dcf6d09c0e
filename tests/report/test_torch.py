"""Tensors and data loaders, from inside and from outside. PyTorch is too large for CI to install."""

import importlib.util
import json
import shutil
import subprocess
import sys

import pytest

from frametools.frames.progress import Clues
from frametools.frames.progress.lengths import length
from frametools.frames.values import attempt
from frametools.frames.values.live import look_at
from frametools.report.cores import report_on_core
from frametools.report.live import LiveProgram
from tests.targets import frame_of, report_on, running_small, script, stacks_of

needs_torch = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="PyTorch is not installed")
TENSORS = [
    "torch.zeros(2, 3)",
    "torch.tensor(1)",
    "torch.zeros(0, 4, dtype=torch.bool)",
    "torch.zeros(1, 2, 3, 1, 2, 3, 2, dtype=torch.bfloat16)",
    "torch.zeros(4, 6)[1:, ::2].t()",
    "torch.zeros(1).expand(10**6, 10**6)",
    "torch.zeros(2, 3, 4, 5).to(memory_format=torch.channels_last)",
    "torch.empty(8, 512, device='meta')",
    "torch.nn.Linear(3, 5).weight",
    "torch.eye(3).to_sparse()",
    "torch.zeros(3).as_subclass(Nosy)",
]
UNDESCRIBED = ["torch.nested.nested_tensor([torch.zeros(2), torch.zeros(3)])", "fake"]
# Each loop stops in its second pass.
LOADERS = {
    "DataLoader(range(10), batch_size=3)": 4,
    "enumerate(DataLoader([0] * 10, batch_size=3, drop_last=True, shuffle=True))": 3,
    "enumerate(DataLoader(Plain(), batch_size=2, num_workers=2), 1)": 5,
    "DataLoader(TensorDataset(torch.zeros(7, 2)), batch_size=None)": 7,
    "DataLoader(Subset(Opaque(), [1, 2, 3]) + Plain())": 13,
    "DataLoader(Plain(), sampler=DistributedSampler(Plain(), 2, 0))": 5,
    "DataLoader(Opaque(), batch_size=4)": 25,
    "DataLoader(Opaque(), batch_size=8, shuffle=True, num_workers=1)": 13,
    "DataLoader(Plain(), batch_sampler=([n] for n in range(9)))": None,
    "DataLoader(Stream(), batch_size=2)": None,
    "DataLoader(SizedStream(), batch_size=4)": 3,
    "DataLoader(SizedStream(), batch_size=4, num_workers=2)": None,
}
PROGRAM = f"""
import json, torch, warnings
from torch.utils.data import *
from torch._subclasses.fake_tensor import FakeTensorMode
warnings.simplefilter("ignore")
class Plain(Dataset):
    rows = torch.zeros(10)
    def __len__(self): return self.rows.shape[0]
    def __getitem__(self, index): return index
class Opaque(Plain):
    def __len__(self): return int("100")
class Stream(IterableDataset):
    def __iter__(self): return iter(range(10))
class SizedStream(Stream):
    def __len__(self): return 10
class Nosy(torch.Tensor):
    @classmethod
    def __torch_function__(cls, *arguments, **named):
        calls.append(arguments)
        return super().__torch_function__(*arguments, **named)
def hold(value):
    arrived.release()
    time.sleep(600)
def train(batches):
    passes = 0
    for batch in batches:
        if (passes := passes + 1) == 2:
            hold(None)
def begin(function, argument, name):
    start(function, argument, name=name)
    arrived.acquire()
calls, arrived, truth = [], threading.Semaphore(0), {{}}
fake = FakeTensorMode().from_tensor(torch.zeros(2))
for source in {[*LOADERS]}:
    begin(train, eval(source), source)
dtypes = "uint8 int8 int16 int32 int64 float16 float64 complex64".split()
dtypes += ["complex128", "uint16", "uint64", "float8_e4m3fn"]
for source in {TENSORS} + [f"torch.empty(2, dtype=torch.{{n}})" for n in dtypes if hasattr(torch, n)]:
    each = eval(source)
    facts = f"dtype={{str(each.dtype)[6:]}}, shape={{tuple(each.shape)}}, device={{each.device}}"
    truth[source] = f"{{type(each).__name__}}({{facts}})"
    begin(hold, each, source)
for source in {UNDESCRIBED}:
    begin(hold, eval(source), source)
calls.clear()
import frametools, io
frametools.dump(own := io.StringIO(), "json")
print(json.dumps([truth, json.loads(own.getvalue()), len(calls)]), flush=True)
time.sleep(600)
"""


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    with running_small(sys.executable, script(tmp_path_factory.mktemp("torch"), PROGRAM)) as process:
        truth, own, calls = json.loads(process.first_line)
        assert not calls
        yield process.pid, truth, [stacks_of(own), stacks_of(report_on(process.pid))]


@needs_torch
@pytest.mark.slow
def test_tensors(program):
    _, truth, reports = program
    for stacks in reports:
        found = {
            name: frame_of(stacks[name], "hold")["variables"]["value"] for name in [*truth, *UNDESCRIBED]
        }
        assert not any("shape=" in found.pop(name) for name in UNDESCRIBED)
        assert found == truth


@needs_torch
@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("gcore"), reason="needs gdb")
def test_tensors_in_a_core(program, tmp_path):
    pid, truth, _ = program
    subprocess.run(["gcore", "-o", tmp_path / "core", str(pid)], check=True, capture_output=True)
    report = report_on_core(str(core := tmp_path / f"core.{pid}"), None, mask=True)
    core.unlink()
    assert {
        each.name: each.frames[-1].variables["value"] for each in report.stacks if each.name in truth
    } == truth


@needs_torch
@pytest.mark.slow
def test_loaders(program):
    for stacks in program[2]:
        loops = {name: frame_of(stacks[name], "train")["loops"][0] for name in LOADERS}
        assert {name: each["total"] for name, each in loops.items()} == LOADERS
        assert {each["position"] for each in loops.values()} == {2}


@pytest.mark.parametrize(
    "body, expected",
    [
        ("return len(self.rows)", 5),
        ("return self.ends[-1]", 9),
        ("return (len(self.rows) - 1) * 3 // self.ends[0]", 6),
        ("return len(self.rows) // 0", None),
        ("return len(self)", None),
        ("return self.computed", None),
        ("return sum(self.ends)", None),
        ("self.rows.append(1); return len(self.rows)", None),
        ("return 1 if self.rows else 2", None),
    ],
)
def test_a_length_is_worked_out_only_from_attributes(body, expected):
    names = {}
    exec(f"class Data:\n computed = property(lambda self: 1 / 0)\n def __len__(self): {body}", names)
    data = names["Data"]()
    data.rows, data.ends = [0] * 5, (2, 9)
    assert attempt(length, look_at(data), Clues(None, None, LiveProgram())) == expected
