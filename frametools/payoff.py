"""The figures that decide what pays. None of them can change a result. Times are in nanoseconds.

`dispatch/` makes most of the decisions. The figures stand here because the tracer and the back ends, which
come before it, weigh things too. A limit that keeps one piece of work from running away stands by that work,
and so does a size at which one rule picks another algorithm.
"""

_MICROSECOND, _MILLISECOND = 1_000, 1_000_000

# Whether a loop is unrolled, and whether a list is one value of the graph.
SHORT_LOOP = 8  # passes that are unrolled without trying a region
MOST_UNROLLED_WORK = 100  # array operations in a short loop, after which it is tried as a region too
MOST_PASSES = 256  # passes that are unrolled when a region is impossible
LONG_LIST = 32  # A list of more numbers is one value of the graph, and not a value for each item.
LONGEST_TABLE = 64  # items of a list or tuple, for data to pick one of them
ITEMS_A_READ = 20  # A longer list is copied on each call, which takes a read for so many items to repay.

# When tracing stops, so that what is new runs as plain Python.
MOST_RETRACES = 8  # segments that start at one entry
MOST_STEPS_IN_ALL = 100_000  # over all of a function's traces
MOST_CALLEES = 64  # that are compiled on their own, for one function

# What a graph would take in plain Python.
ON_A_NUMBER, ON_AN_ARRAY, ON_AN_ELEMENT = 50, 500, 1
USUAL_PASSES = 10_000  # of a loop whose length nothing hints at

# When code with breaks goes back to plain Python.
CROSSING = 30 * _MICROSECOND  # The work that makes up for crossing a break. It is ten times what that takes.
MOST_DEBT_OF_CROSSINGS = 200 * CROSSING

# Whether `auto` compiles a graph to machine code.
ENTERING_MACHINE_CODE = 30 * _MICROSECOND  # A graph that is quicker than this in Python can't gain.
COMPILED_AT_ONCE = 2 * _MILLISECOND  # A graph that is slower than this isn't timed first.
COMPILING = 200 * _MILLISECOND  # Any other is compiled when it has run for as long as compiling takes.
CALLS_ON_TRIAL = 7  # The times of so many calls in Python and in machine code are compared.
WAIT_AFTER_A_LOST_TRIAL = 10  # The next trial comes this many times as late.

# Whether a loop that calls out to Python stays in machine code.
SAVED_ON_A_NUMBER, SAVED_ON_AN_ARRAY, SAVED_ON_AN_ELEMENT = 40, 500, 0.2
CALLING_OUT, PASSING_A_NUMBER, PASSING_AN_ARRAY, ALLOCATING = 1200, 500, 1500, 2500
MARGIN = 1.5  # Both sides are rough, so the loop has to promise this much more than it costs.
USUAL_INNER_PASSES = 100  # of a loop inside it, if nothing hints at their number
MOST_DEBT_OF_CALL_OUTS = 300 * _MICROSECOND  # Those that are made only on some passes are counted as it runs.

# Whether array work is shared among threads, fused or remembered.
WORK_FOR_THREADS = 5_000_000  # Starting and joining a thread takes about a fifth of this.
# With less than this, NumPy's own temporaries stay in cache, and blocks don't repay the cost of starting.
SMALLEST_FUSED = 1 << 20  # bytes in the widest array
LEAST_FUSED_WORK = 30  # times the smallest, with each step counted by its cost
WORTH_A_SCHEDULE = 4  # times the smallest, for a chain whose shapes keep changing
SMALLEST_REPEAT = 1 << 16  # elements, for an operation that is repeated to be made only once
