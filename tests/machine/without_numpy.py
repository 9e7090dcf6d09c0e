"""A tiny front end with no graph, run in a process that can't import NumPy or the parts that need it."""

import importlib
import math
import operator
import random
import sys
from pathlib import Path

# With None as its entry, importing a module raises.
REFUSED = ["graph", "trackers", "arrays", "backends", "machine.rules.arrays"]
sys.modules.update(dict.fromkeys(["numpy", *(f"frametools.{name}" for name in REFUSED)]))

from frametools import machine  # noqa: E402
from frametools.machine.ir.model import ONE  # noqa: E402
from frametools.machine.ir.verifying import verify  # noqa: E402
from frametools.machine.rules.numbers.conversions import as_index  # noqa: E402
from frametools.machine.rules.numbers.draws import PYTHON_DRAWS  # noqa: E402
from frametools.machine.rules.numbers.table import NUMBER_RULES  # noqa: E402
from frametools.machine.runtime.encodings import HandleEncoding, NumberEncoding  # noqa: E402
from frametools.machine.runtime.executable import Executable  # noqa: E402
from frametools.machine.runtime.layout import POOL_SIZE  # noqa: E402
from frametools.machine.runtime.memory import CallMemory  # noqa: E402
from frametools.machine.values import Scalar  # noqa: E402
from frametools.machine.writer import Checkpoint, CodeWriter  # noqa: E402

INT, INT_OR_FLOAT = NumberEncoding((int,)), NumberEncoding((int, float))


def compiled(body, **encodings):
    """A function that gives the result, or else the position and the variables at which the code left."""
    w = CodeWriter()
    w.live = {name: (w.fetch(name, encoding), encoding) for name, encoding in encodings.items()}
    w.checkpoint = Checkpoint("start", dict(w.live))
    value = body(w, *(value for value, _ in w.live.values()))
    (result,) = w.spill({"result": (value, NumberEncoding.of(value))}).values()
    function = w.function("main")
    verify(function)
    code = Executable([function], w.requests)

    def call(*inputs):
        memory = CallMemory(w.words, inputs)
        for index, (name, given) in enumerate(zip(encodings, inputs, strict=True), POOL_SIZE):
            w.slot(name, encodings[name]).write(memory, given, index)
        if status := code.run(memory):
            position, slots, *_ = w.exits[status - 1]
            return position, {name: slot.read(memory) for name, slot in slots.items()}
        return result.read(memory)

    return call


def imports():
    folder = Path(machine.__file__).parent
    for file in sorted(folder.rglob("*.py")):
        name = ".".join(file.relative_to(folder.parent).with_suffix("").parts).removesuffix(".__init__")
        if not name.startswith("machine.rules.arrays"):
            print(importlib.import_module(f"frametools.{name}").__name__)


def arithmetic():
    def body(w, x, n):
        square = NUMBER_RULES[operator.mul](w, x, x)
        return NUMBER_RULES[max](w, NUMBER_RULES[operator.ifloordiv](w, square, n), 1)

    function = compiled(body, x=INT_OR_FLOAT, n=INT)
    print([function(7, 2), function(7.5, 2), function(0.5, 2), function(7, 0), function(2**40, 2)])


def loop():
    def body(w, n):
        total = w.b.variable(ONE.type, 0)
        with w.b.count(0, as_index(w, n)) as index:
            w.count_work(1)
            w.poll()
            root = NUMBER_RULES[math.floor](w, NUMBER_RULES[math.sqrt](w, Scalar(int, (index,))))
            w.b.set(total, NUMBER_RULES[operator.add](w, Scalar(int, (w.b.get(total),)), root).value)
        return Scalar(int, (w.b.get(total),))

    print(compiled(body, n=INT)(1_100_000))  # That is long enough to poll.


def request():
    def body(w):
        return Scalar(int, (w.request(lambda memory: 42),))

    print(compiled(body)())


def draws():
    def body(w, generator):
        return PYTHON_DRAWS["randint"](w, generator.address, 1, 1000)

    function, generator = (
        compiled(body, generator=HandleEncoding("Random", is_private=True)),
        random.Random(3),
    )
    print([function(generator) for _ in range(5)])


if __name__ == "__main__":
    globals()[sys.argv[1]]()
