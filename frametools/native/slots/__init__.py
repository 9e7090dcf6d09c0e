"""Reads the slots and value stacks of this process's frames. `atomic.py` argues why that is safe.

This module has the markers for an empty slot, and the states that a frame can be in. They need no layout.
"""


class Null:
    """The type of `NULL`, which stands for an empty slot or stack entry."""

    __slots__ = ()

    def __repr__(self) -> str:
        return "NULL"

    def __reduce__(self) -> str:
        return "NULL"


NULL = Null()
EMPTY = Null()  # the reader's private marker, since a program's own variable may hold NULL

# What a frame is doing.
RUNNING, SUSPENDED, RETURNED, CLEARED = "running", "suspended", "returned", "cleared"
