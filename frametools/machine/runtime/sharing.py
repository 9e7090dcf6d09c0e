"""Threads that machine code starts and joins by itself, to share a large loop.

No Python runs meanwhile, so no signal handler can come between a statement's first write and its last, and
the GIL may be held or not. The threads all use the call's memory, in which they write only witnesses.
"""

from __future__ import annotations

import functools

from frametools.machine.ir.builder import Builder
from frametools.machine.ir.model import I32, I64, TRUE, IRFunction, Value
from frametools.machine.llvm.assembly import to_assembly
from frametools.machine.llvm.jit import MachineCode
from frametools.machine.runtime.helpers import note_address
from frametools.native.system.foreign import c_function, has_c_function

CACHE_LINE = 64  # bytes, which is also enough for any vector
_PIECES_A_THREAD = 4
_LONG_PIECE = 1024  # passes
_MOST_NAPS = 10_000  # of about a tenth of a millisecond

# The words of a job. A record for each worker follows them.
_MEMORY, _FUNCTION, _COUNT, _STEP, _NEXT, _HAS_FAILED = range(6)
_ENVIRONMENT, _JOB_BYTES = 8, 128  # The rest has room for any `fenv_t`.
# The words of a worker's record. Its scratch memory starts on the next cache line.
_JOB, _HANDLE, _NATIVE_ID = range(3)


def _take_pieces(b: Builder, job: Value, scratch: Value) -> None:
    memory, function, count, step = (b.load(I64, job, word) for word in (_MEMORY, _FUNCTION, _COUNT, _STEP))
    with b.leavable(repeats=True) as pieces:
        low = b.fetch_and_add(b.add(job, 8 * _NEXT), step)
        b.break_if(b.le(count, low), pieces)
        status = b.call(function, memory, scratch, low, b.op("smin", b.add(low, step), count))
        b.fetch_and_add(b.add(job, 8 * _HAS_FAILED), status)


def _work() -> IRFunction:
    """What a worker's thread runs."""
    b = Builder()
    record = b.register(I64)
    job = b.load(I64, record, _JOB)
    b.perform(c_function("fesetenv"), b.add(job, 8 * _ENVIRONMENT))  # for the caller's rounding mode
    if has_c_function("gettid"):
        b.store(b.call(c_function("gettid"), gives=I32), record, _NATIVE_ID)
    _take_pieces(b, job, b.add(record, CACHE_LINE))
    return IRFunction("work", [record], b.block)


def _join(b: Builder, record: Value) -> None:
    b.perform(c_function("pthread_join"), b.load(I64, record, _HANDLE), 0)
    if has_c_function("gettid"):
        # Linux removes a thread a moment after it has ended, and `os.fork` warns if it counts one.
        with b.leavable() as waiting, b.count(0, _MOST_NAPS):
            policy = b.call(c_function("sched_getscheduler"), b.load(I32, record, _NATIVE_ID), gives=I32)
            b.break_if(b.lt(policy, 0), waiting)
            b.perform(c_function("usleep"), 1)


def _share() -> IRFunction:
    b = Builder()
    parameters = [b.register(I64) for _ in range(4)]
    function, count, most_threads, scratch_bytes = parameters
    threads = b.op("smin", most_threads, count)
    record_bytes = b.add(scratch_bytes, CACHE_LINE)
    with b.leavable() as shared:
        b.break_if(b.le(threads, 1), shared)
        workers = b.sub(threads, 1)
        job = b.call(c_function("aligned_alloc"), CACHE_LINE, b.add(b.mul(workers, record_bytes), _JOB_BYTES))
        b.break_if(b.eq(job, 0), shared)

        def record_of(worker: Value) -> Value:
            return b.add(b.add(job, _JOB_BYTES), b.mul(worker, record_bytes))

        step = b.add(b.op("udiv", b.sub(count, 1), b.mul(threads, _PIECES_A_THREAD)), 1)
        whole_lines = b.op("and", b.add(step, CACHE_LINE - 1), -CACHE_LINE)  # so that no two write to one
        step = b.select(b.lt(_LONG_PIECE, step), whole_lines, step)
        for word, value in (_MEMORY, b.memory), (_FUNCTION, function), (_COUNT, count), (_STEP, step):
            b.store(value, job, word)
        b.store(0, job, _NEXT)
        b.store(0, job, _HAS_FAILED)
        b.perform(c_function("fegetenv"), b.add(job, 8 * _ENVIRONMENT))

        started = b.variable(I64, 0)
        with b.leavable() as starting, b.count(0, workers) as worker:
            record = record_of(worker)
            b.store(job, record, _JOB)
            arguments = b.add(record, 8 * _HANDLE), 0, b.address_of("work"), record
            error = b.call(c_function("pthread_create"), *arguments, gives=I32)
            b.break_if(b.op("ne", error, 0), starting)  # The threads that there are will do its part.
            b.set(started, b.add(worker, 1))
        _take_pieces(b, job, b.scratch_base)
        with b.count(0, b.get(started)) as worker:
            _join(b, record_of(worker))
        status = b.load(I64, job, _HAS_FAILED)
        b.perform(c_function("free"), job)
        b.return_if(TRUE, status)
    b.return_if(TRUE, b.call(function, b.memory, b.scratch_base, 0, count))
    return IRFunction("share", [b.memory, b.scratch_base, *parameters], b.block)


_kept: list[MachineCode] = []  # Two threads may each fill the cache, and either one's code may be in use.


@functools.cache
def share_address() -> int:
    """That of `share(memory, scratch, function, count, threads, scratch_bytes)`.

    It has `function(memory, scratch, low, high)` called for pieces of `range(count)`, and returns zero if
    each of those calls did. `scratch_bytes` is a whole number of cache lines.
    """
    code = MachineCode(to_assembly([_share(), _work()], note_address), ["share"], level=1)
    _kept.append(code)
    return code.addresses["share"]
