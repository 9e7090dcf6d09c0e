"""Where an interrupt has to wait, and until where."""

import pytest

from frametools.bytecode.gaps import gap_at
from frametools.bytecode.lowering import lower


def sample(job, lock):
    job.is_busy = True
    depth = 1
    try:
        job.work(depth)
        job.is_done = True
    finally:
        job.release()
        job.is_busy = False
    job.report()
    with lock:
        job.work(2)
    job.wait()


def lines_that_wait(line):
    """From the line's first instruction. Lines are counted from the `def`."""
    code = sample.__code__
    instructions = lower(code).instructions
    lines = {
        at: each.position[0] - code.co_firstlineno for at, each in instructions.items() if each.position[0]
    }
    start = min(at for at in lines if lines[at] == line)
    return {lines[at] for at in gap_at(code, start) if instructions[at].ops}


@pytest.mark.parametrize(
    ("line", "waiting"),
    [(2, {2, 4}), (4, {4}), (5, set()), (7, {7, 8, 9}), (8, {8, 9}), (9, set()), (11, {11}), (12, set())],
)
def test_an_interrupt_waits_for_a_try_to_begin_and_for_a_finally_to_end(line, waiting):
    assert lines_that_wait(line) == waiting


def test_no_pass_of_a_loop_is_part_of_a_blocks_start():
    def spin(job):
        try:
            job.steps = 0
            while True:
                job.steps += 1
        finally:
            job.steps = None

    code = spin.__code__
    waiting = [each for each in lower(code).instructions.values() if each.ops and gap_at(code, each.offset)]
    assert {each.position[0] - code.co_firstlineno for each in waiting if each.position[0]} & {2, 4} == {2}


def test_it_waits_for_the_call_of_an_exit_and_for_no_other():
    code = sample.__code__
    calls = [each for each in lower(code).instructions.values() if [op.name for op in each.ops] == ["call"]]
    waiting = [each.position[0] - code.co_firstlineno for each in calls if gap_at(code, each.offset)]
    assert waiting == [7, 10]
