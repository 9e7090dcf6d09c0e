"""How much work the tracer may do. Past a budget, the code runs as plain Python."""

MOST_STEPS = 20_000  # instructions and iterator steps in one segment
MOST_STEPS_WHOLE = 80_000  # the same, where a break would be an error
MOST_STEPS_IN_ALL = 100_000  # over all of a function's traces, after which what is new runs as plain Python
STEPS_TO_START = 50  # what setting up and compiling a trace counts for
MOST_NODES = 10_000
DEEPEST_INLINING = 40
SHORT_LOOP = 8  # passes that are unrolled without trying a region
MOST_UNROLLED_WORK = 100  # array operations in a short loop, after which it is tried as a region too
MOST_PASSES = 256  # passes that are unrolled when a region is impossible
MOST_ATTEMPTS = 500  # attempts at tracing one segment
MOST_RETRACES = 8  # segments that start at one place
