"""Seeded damage to a saved image and to a core.

Each ends quickly, in bounded memory, with a report or a refusal.

The work is done in a child process with a limit on its memory. FRAMETOOLS_SOAK=1 makes it 25 times as much.
"""

import os
import random
import resource
import shutil
import struct
import subprocess
import sys
from unittest import mock

import pytest

from frametools import UnreadableProcessError
from frametools.frames.values import Unreadable
from frametools.outside.images import PAGE, Image
from frametools.outside.images.process import ProcessImage
from frametools.outside.program import OutsideProgram
from frametools.outside.reader import Reader
from frametools.outside.symbols import find_runtime
from frametools.report import output
from frametools.report.collect import report_on
from frametools.report.cores import report_on_core
from frametools.report.writers.terminal import uncoloured
from tests.processes import output_of
from tests.targets import is_asleep, running_small, script, until

SCALE = 25 if os.environ.get("FRAMETOOLS_SOAK") else 1
MOST_READS = 100_000  # A sound report on this program takes a few hundred.
PROGRAM = """
import array, asyncio, collections, datetime, decimal, queue
class Job:
    def __init__(self):
        self.when, self.cost = datetime.datetime.now(datetime.UTC), decimal.Decimal("1.5")
        self.tags = {"a", "é€"}
def work(first, second):
    job, backlog, counts = Job(), collections.deque([2**80, 1.5, b"x"]), array.array("i", [1])
    with first:
        for index, line in enumerate(open(__file__)):
            for pair in zip(range(9), (n for n in [1, 2])):
                barrier.wait()
                with second:
                    pass
async def serve():
    async with asyncio.Lock():
        await asyncio.gather(asyncio.sleep(600), asyncio.Queue().get())
a, b, barrier = threading.Lock(), threading.RLock(), threading.Barrier(3)
start(work, a, b), start(work, b, a), start(asyncio.run, serve())
barrier.wait()
print("ready", flush=True)
queue.SimpleQueue().get()
"""


class SavedImage(Image):
    """The pages that a report on the process reads."""

    can_move = False
    title = "the image"

    def __init__(self, process):
        self.pid, self.process, self.pages, self.reads = process.pid, process, {}, 0

    def read(self, address, size):
        self.reads += 1
        assert self.reads < MOST_READS
        pages = range(address - address % PAGE, address + size, PAGE)
        for page in (page for page in pages if page not in self.pages):
            if self.process is None:
                raise Unreadable
            self.pages[page] = self.process.read(page, PAGE)
        return b"".join(self.pages[page] for page in pages)[address % PAGE :][:size]

    def write(self, address, data):
        page, skip = address - address % PAGE, address % PAGE
        self.pages[page] = (self.pages[page][:skip] + data + self.pages[page][skip + len(data) :])[:PAGE]


def damage(chance, words, word):
    """New bytes for the word at an address: a cycle, a wild or wrong pointer, a huge length, or noise."""
    address, old = word
    number = chance.choice(
        [
            *(address, address - 8, address - 16, chance.choice(words)[1], chance.choice(words)[1], 0),
            *(2**63 - 1, 2**64 - 1, 2**31, 2**40, 10**6, chance.randrange(300), chance.getrandbits(47)),
            *(old ^ 1 << chance.randrange(64), old ^ chance.randrange(256) << 8 * chance.randrange(8)),
        ]
    )
    return struct.pack("Q", number)


def outcome(make_report):
    try:
        report = make_report()
    except UnreadableProcessError as refusal:
        assert "\n" not in str(refusal)
        return "refused"
    assert "\x1b" not in output.render([report], "text", False, uncoloured)
    assert output.render([report], "json", False, uncoloured) and output.render(
        [report], "html", True, uncoloured
    )
    return "reported"


def fuzz_image(pid, seeds):
    with (
        ProcessImage(pid) as process,
        mock.patch.object(Reader, "peek", autospec=True, side_effect=Reader.peek) as peek,
    ):
        runtime, image = find_runtime(process), SavedImage(process)
        program = OutsideProgram(image, runtime)
        assert report_on(program, True).findings[0].kind == "deadlock"
        routines = [frame.routine for thread in program.threads() for frame in thread.frames]
    bytecode = [
        each.bytecode + n for each in routines if "program.py" in each.filename for n in range(each.size)
    ]
    sound, image.process = dict(image.pages), None
    # Damage goes to the words that a sound report reads. One that is read often is hit more often.
    reads = [(start, layout.size) for (_, layout, start), _ in peek.call_args_list]
    addresses = [at for start, size in reads for at in range(start & ~7, start + min(size, 256), 8)]
    addresses = [at for at in addresses if at - at % PAGE in sound]
    words = [(at, struct.unpack_from("Q", sound[at - at % PAGE], at % PAGE)[0]) for at in addresses]
    for seed in seeds:
        chance = random.Random(seed)
        image.pages, image.reads = dict(sound), 0
        for word in chance.sample(words, chance.choice([3, 10, 30, 100])):
            image.write(word[0], damage(chance, words, word))
        if seed % 4 == 3:  # A few wrong bytes leave bytecode that still nearly makes sense.
            image.pages = dict(sound)
            for at in chance.sample(bytecode, 8):
                image.write(at, bytes([chance.randrange(chance.choice([8, 256]))]))
        if seed % 10 == 0:
            del image.pages[chance.choice(list(sound))]
        print(seed, outcome(lambda: report_on(OutsideProgram(image, runtime), True)), flush=True)


def fuzz_core(path, seeds):
    sound = open(path, "rb").read()
    count = struct.unpack_from("H", sound, 56)[0]
    headers = [struct.unpack_from("IIQQQQ", sound, 64 + 56 * n) for n in range(count)]
    notes = next(range(offset, offset + size) for kind, _, offset, _, _, size in headers if kind == 4)
    for seed in seeds:
        chance, data = random.Random(seed), bytearray(sound)
        region, count = chance.choice(
            [(range(64 + 56 * len(headers)), 4), (notes, 200), (range(len(sound)), 3000)]
        )
        places = [chance.choice(region[:-8]) & ~7 for _ in range(count)]
        words = [(at, struct.unpack_from("Q", sound, at)[0]) for at in places]
        for word in words:
            data[word[0] : word[0] + 8] = damage(chance, words, (word[0] + 16, word[1]))
        with open(path, "wb") as file:
            file.write(data[: chance.randrange(len(data))] if seed % 5 == 0 else data)
        print(seed, outcome(lambda: report_on_core(path, None, True)), flush=True)


def outcomes(function, subject, count):
    call = f"from tests.outside.test_fuzz import *; limit(); {function}({subject!r}, range({count}))"
    return [line.split()[1] for line in output_of("-c", call, timeout=120 * SCALE).splitlines()]


def limit():
    used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + 2**30, used + 2**30))


@pytest.fixture
def target(tmp_path):
    with running_small(sys.executable, script(tmp_path, PROGRAM)) as process:
        until(lambda: is_asleep(process.pid))
        yield process.pid


@pytest.mark.slow
def test_a_damaged_image(target):
    found = outcomes("fuzz_image", target, 80 * SCALE)
    assert len(found) == 80 * SCALE and found.count("reported") > len(found) / 4


@pytest.mark.portable
@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("gcore"), reason="needs gdb")
def test_a_damaged_core(target, tmp_path):
    subprocess.run(["gcore", "-o", tmp_path / "core", str(target)], check=True, capture_output=True)
    core = tmp_path / f"core.{target}"
    found = outcomes("fuzz_core", str(core), 20 * SCALE)
    core.unlink()
    assert len(found) == 20 * SCALE and set(found) == {"reported", "refused"}
