"""The rules for NumPy's arrays and scalars. Importing a module of rules adds them to the table.

Each folder imports only from those before it: base, loops, elementwise, indexing, creating, reducing.
"""

from frametools.machine.rules.arrays.creating import constructors  # noqa: F401
from frametools.machine.rules.arrays.elementwise import operators  # noqa: F401
from frametools.machine.rules.arrays.indexing import subscripts, views  # noqa: F401
from frametools.machine.rules.arrays.reducing import products, reductions, scans, solving  # noqa: F401
