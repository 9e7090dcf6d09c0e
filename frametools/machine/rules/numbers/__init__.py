"""The rules for Python's numbers, its builtins on them, `math` and `random`. They need no NumPy.

Importing a module of rules adds them to the table.
"""

from frametools.machine.rules.numbers import maths, operators  # noqa: F401
