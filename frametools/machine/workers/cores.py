"""How many cores this process can really use."""

from __future__ import annotations

import functools
import math
import os
import sys
from pathlib import Path, PurePosixPath

from frametools.guards.interrupts import reraise_interrupt


def usable_cores() -> int:
    """What the user has told Python, or else the cores that the process may run on, within its CPU quota."""
    told = sys._xoptions.get("cpu_count") or os.environ.get("PYTHON_CPU_COUNT")
    if isinstance(told, str) and told.isdecimal() and int(told) > 0:  # it may also be "default"
        return int(told)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, cgroup_quota() or cores)


@functools.cache
def cgroup_quota(root: str = "/") -> int | None:
    """The tightest CPU quota on the process's control groups, in whole cores, or None if there is none.

    A container with a quota still sees every core of its host, and is throttled if it uses them all.
    """
    quotas = []
    for line in _read(Path(root, "proc/self/cgroup")).splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers:  # version 2
            mount, files = "", ["cpu.max"]
        elif "cpu" in controllers.split(","):
            mount, files = controllers, ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        # A parent's quota binds too. In a container, the process's own group may be mounted as the root.
        for folder in (PurePosixPath(group), *PurePosixPath(group).parents):
            directory = Path(root, "sys/fs/cgroup", mount, *folder.parts[1:])
            words = " ".join(_read(directory / name) for name in files).split()
            if len(words) == 2 and words[0].isdecimal():  # no quota is "max" or "-1"
                quotas.append(math.ceil(int(words[0]) / int(words[1])))
    return min(quotas, default=None)


def _read(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        reraise_interrupt()
        return ""
