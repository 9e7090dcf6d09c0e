"""Says which remedy applies when the kernel won't let us read a process."""

from __future__ import annotations

import os

from frametools.outside.kernel import files

_SCOPE = "/proc/sys/kernel/yama/ptrace_scope"
_CONTAINER = "start the container with --cap-add SYS_PTRACE"


def why_forbidden(pid: int, status: dict[str, str]) -> str:
    """`status` has the lines of the target's /proc/PID/status."""
    scope, user = int(files.read(_SCOPE) or 0), os.geteuid()  # A kernel without Yama has no such file.
    if scope >= 3:
        reason = "kernel.yama.ptrace_scope is 3, which forbids it for everyone until the machine restarts"
    elif user == 0:
        reason = f"root lacks the capability here, so {_CONTAINER}"
    elif set(status.get("Uid", "").split()) != {str(user)}:
        reason = "it belongs to another user, so use sudo"
    elif scope:
        reason = f"kernel.yama.ptrace_scope is {scope}, so use sudo, or set that to 0 with sysctl"
    else:
        reason = "it has changed its user or group, or has forbidden debugging, so use sudo"
    return f"no permission to read process {pid}: {reason}"


def why_hidden(pid: int) -> str:
    return f"/proc doesn't show process {pid}, perhaps because it is mounted with hidepid, so use sudo"
