"""Follows a path as a process with another root directory would."""

from __future__ import annotations

import os

_MOST_LINKS = 40  # This is Linux's limit too.


def resolve(path: str, root: str, directory: str) -> str:
    """A path without links, by which we reach the same file. OSError if there is none.

    `root` and `directory` lead to the process's root and working directory. The kernel would start an
    absolute link from our own root, and let `..` climb out of the process's.
    """
    here, left, links = root if os.path.isabs(path) else directory, path.split("/")[::-1], 0
    while left:
        step = left.pop()
        if step in ("", ".") or (step == ".." and os.path.samefile(here, root)):
            continue
        if not os.path.islink(there := f"{here}/{step}"):
            here = there
            continue
        if (links := links + 1) > _MOST_LINKS:
            raise OSError(f"{path!r} leads through too many links")
        target = os.readlink(there)
        here = root if os.path.isabs(target) else here
        left += target.split("/")[::-1]
    return here
