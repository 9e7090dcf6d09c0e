"""Follows a wait for the result of a process pool's job to the workers that have the job."""

from __future__ import annotations

from dataclasses import replace

from frametools.frames.values import Value
from frametools.report.findings.following.table import Waiter, follows
from frametools.report.findings.resources import Channels, PoolJob
from frametools.report.findings.wait import Trouble, Wait
from frametools.report.listing import StackView
from frametools.report.wording import joined

_LOST = "and the job is lost: it isn't queued, and no live worker has it"
_REMEDY = (
    "A worker died in the job, often killed for want of memory. Pool doesn't notice that, "
    "and ProcessPoolExecutor does."
)


@follows(PoolJob)
def _job(waiter: Waiter, job: PoolJob) -> Wait:
    family, wait, own = waiter.family, waiter.wait, waiter.family.base_of(waiter.stack)
    pids = (waiter.view.child(each) for each in job.workers)
    bases = [family.admit(pid) if pid else None for pid in pids]
    mains = [
        base + each.id for base in bases if base is not None for each in family.members[base].threads[:1]
    ]
    idle = [each for each in mains if each in family.waits and family.waits[each].is_idle]
    jobs = {each: _job_of(family.stacks[each]) for each in mains if each not in idle}
    if busy := [each for each, number in jobs.items() if number is not None and number == job.number]:
        who = joined(waiter.titles(tuple(family.member_of(each).pid for each in busy)))
        # One result may be enough, as for `imap`.
        return replace(wait, what=f"{wait.what}, in {who}", needs=[frozenset(busy)])
    handlers = [own + each for each in job.handlers]
    at_work = [each for each in handlers if each not in family.waits or not family.waits[each].is_idle]
    # A worker that is blocked in reading the pool's pipe proves that no job is in it.
    readers = [each for each in idle if isinstance(family.waits[each].resource, Channels)]
    if handlers and readers and not at_work and len(mains) == len(bases) and None not in jobs.values():
        trouble = Trouble("abandoned", _LOST, (*handlers, *idle))
        return replace(wait, trouble=trouble, remedy=_REMEDY)
    leads = frozenset([*mains, *(each for each in at_work if each in family.stacks)])
    return replace(wait, leads=[leads] if leads else [])


def _job_of(worker: StackView) -> int | None:
    """None unless it has taken a job and knows which."""
    for frame in reversed(worker.frames):
        number: Value | None = None
        if frame.runs("multiprocessing.pool", "worker"):
            number = frame.variable("job")
        elif frame.runs("concurrent.futures.process", "_process_worker"):
            number = item.get("work_id") if (item := frame.variable("call_item")) else None
        else:
            continue
        return number.as_a(int) if number and number.get() else None
    return None
