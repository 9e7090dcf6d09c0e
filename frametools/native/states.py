"""The words in which the reader reports on a frame."""


class Null:
    """The type of `NULL`, which stands for an empty slot or stack entry."""

    __slots__ = ()

    def __repr__(self) -> str:
        return "NULL"

    def __reduce__(self) -> str:
        return "NULL"


NULL = Null()
EMPTY = Null()  # what the reader itself uses, as a program's variable may hold NULL

# What a frame is doing.
RUNNING, SUSPENDED, RETURNED, CLEARED = "running", "suspended", "returned", "cleared"
