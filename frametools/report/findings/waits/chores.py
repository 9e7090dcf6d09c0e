"""The threads and workers of libraries that have nothing to do."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from frametools.frames.views import Frame
from frametools.report.findings.scene import Scene
from frametools.report.findings.wait import Wait
from frametools.report.findings.waits.table import called_by, rewording
from frametools.report.listing import StackView

_SELECTORS = ("_PollLikeSelector.select", "EpollSelector.select", "SelectSelector.select")
# Each function is idle while it is in a call of one of those, or with "", in a call into C. A forked worker
# has its parent's frames beneath its own, so it isn't enough that the function is on the stack.
_IDLE = {
    ("multiprocessing.pool", "Pool._handle_tasks"): ("",),
    ("multiprocessing.pool", "Pool._handle_results"): ("_ConnectionBase.recv", ""),
    ("multiprocessing.pool", "Pool._handle_workers"): (
        "Pool._wait_for_updates",
        "ThreadPool._wait_for_updates",
    ),
    ("concurrent.futures.process", "_process_worker"): ("Queue.get",),
    ("concurrent.futures.process", "_ExecutorManagerThread.wait_result_broken_or_wakeup"): ("wait",),
    ("torch.utils.data._utils.worker", "_worker_loop"): ("Queue.get",),
    ("trio._core._thread_cache", "WorkerThread._work"): ("",),
    ("gevent.threadpool", "_WorkerGreenlet.run"): ("Queue.get",),
    ("logging.handlers", "QueueListener.dequeue"): ("Queue.get", ""),
}
# These wake by themselves, or when a stranger calls, and still never touch the program's locks and pipes.
_BYSTANDERS = {
    ("multiprocessing.resource_tracker", "main"): ("",),
    ("multiprocessing.forkserver", "main"): _SELECTORS,
    ("tqdm._monitor", "TMonitor.run"): ("Event.wait",),
}


def _idle(
    callees: tuple[str, ...], is_bystander: bool, scene: Scene, stack: StackView, frame: Frame, inner: Wait
) -> Wait:
    if called_by(frame, stack) not in callees:
        return inner
    return replace(inner, what="work", is_idle=True, is_bystander=is_bystander, is_in_c=False)


for _table in (_IDLE, _BYSTANDERS):
    for (_module, _name), _callees in _table.items():
        rewording(_module, _name)(partial(_idle, _callees, _table is _BYSTANDERS))
