"""The fast forms. Each takes the writer and its operation's argument, and works on the top of the stack.

One that raises `Unsupported` leaves the whole instruction to its general form. Importing a module of them
adds them to the table.
"""

from frametools.specialiser.operations import (  # noqa: F401
    attributes,
    builtin_calls,
    builtin_containers,
    builtin_numbers,
    calls,
    containers,
    handlers,
    loops,
    operators,
    patterns,
    text,
    variables,
)
