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
ITEMS_A_READ = 20  # A guard may go through a longer list, which takes a read for so many items to repay.

# When tracing stops, so that what is new runs as plain Python.
MOST_RETRACES = 8  # segments that start at one entry
MOST_STEPS_IN_ALL = 100_000  # over all of a function's traces
MOST_CALLEES = 64  # that are compiled on their own, for one function

# What a graph would take in plain Python.
ON_A_NUMBER, ON_AN_ARRAY, ON_AN_ELEMENT = 50, 500, 1

# The least that machine code stands in for, as it counts while it runs.
COVERS_A_NUMBER, COVERS_A_SCALAR, COVERS_AN_ARRAY, ELEMENTS_A_NANOSECOND = 12, 40, 300, 4

# When code with breaks goes back to plain Python.
CROSSING = 30 * _MICROSECOND  # The work that makes up for crossing a break. It is ten times what that takes.
MOST_DEBT_OF_CROSSINGS = 200 * CROSSING

# What `auto` may spend on tracing and compiling one function: this, a share of its time, and its gains.
FIRST_ALLOWANCE, SHARE_OF_ITS_TIME = 290 * _MILLISECOND, 0.1
NOT_FOR_TRACING = 90 * _MILLISECOND  # A trace that runs out of time takes a while to end.
TRACKING_AN_ITEM = 6 * _MICROSECOND  # of a container that a trace loads
TRYING_AN_ELEMENT = 5  # what an array operation may take on a trace's examples
COPYING_A_BYTE = 0.5  # of an array that the traced code writes to
COMPILING_A_GRAPH, COMPILING_A_NODE = 25 * _MILLISECOND, 300 * _MICROSECOND
COMPILING_A_SMALL_ARRAY, COMPILING_A_LARGE_ARRAY = 1200 * _MICROSECOND, 4 * _MILLISECOND  # beyond the node
LOADING_LLVM = 140 * _MILLISECOND

# Whether `auto` compiles a graph to machine code, and keeps to it.
ENTERING_MACHINE_CODE = 20 * _MICROSECOND  # Work that is quicker than this in Python can't gain.
EARNS_MACHINE_CODE = 2 * _MILLISECOND  # of such work, done or foreseen
EARNS_A_SECOND_ENTRY = 20 * _MILLISECOND  # The way into the middle of a loop has to be compiled too.
# A loop runs for so long as real bytecode, so that the time of the change doesn't show.
BEFORE_CHANGING_OVER = 500 * _MICROSECOND
A_BATCH = 1 * _MILLISECOND  # of calls, whose mean time is taken
BATCHES_COMPARED = 3  # The best of so many stands for each way.
BETWEEN_TRIALS = 30  # The slower way gets a turn when the faster has run for this many times as long.
SURE_GAIN = 4  # The COVERS figures are too high for a fast machine, so short calls that gain less are timed.
OTHER_WORK = 8  # Calls that take this many times as long or as short as the last have other work to do.
MOST_CALLS_UNSEEN = 1000  # short ones that count towards a long one's batch

# When plain Python is specialised.
STEPS_WITHOUT_ARRAYS = 1_500  # A trace that meets no array gives way to the specialiser after so many.
LOADING_WITHOUT_ARRAYS = 10 * _MILLISECOND  # or if it would take this long to load a container
EARNS_OBSERVING = 2 * _MILLISECOND  # in real bytecode
IN_VAIN_BEFORE_OBSERVING = 20 * _MILLISECOND  # in segments that have no machine code
AN_EXIT, DEAREST_EXIT = 40 * _MICROSECOND, 500 * _MICROSECOND  # from machine code to real bytecode
LONGEST_SPELL = 90 * _MILLISECOND  # of observing, if no call is seen from its start to its end by then
BETWEEN_LOOKS = 15 * _MILLISECOND  # at the instructions that have been seen enough
HOT_INSTRUCTION = 100  # Unless some instruction is seen so often, the time goes elsewhere.
LOST_SHARE = 0.15  # of its time that compiled code may spend in real bytecode, before it is observed again
WAITING_FOR_AN_END = 0.5  # of the time to compile, before a call is compiled half way
MOST_COMPILATIONS = 12
STARTING_TO_OBSERVE = 30 * _MILLISECOND
SPECIALISING_AN_INSTRUCTION, COMPILING_AN_IR_INSTRUCTION = 800 * _MICROSECOND, 50 * _MICROSECOND
# Calls from real bytecode are followed so deep, and into so many functions, to find the work that is hot.
DEEPEST_FOLLOWED, MOST_FOLLOWED = 24, 32
LOOKING_AT_A_CALLEE = 2 * _MICROSECOND
DEAREST_CROSSING = 150 * _MICROSECOND  # of a call that is followed, if its arguments have to be noted
WORTH_FOLLOWING = 100 * _MICROSECOND  # After a shorter call, the next few of that function aren't.

# What the specialiser inlines. Sizes count the instructions that have been seen to run.
ALWAYS_INLINED, MOST_INLINED = 24, 160  # of a callee, and of all its copies together
DEEPEST_INLINED, MOST_YIELDS = 8, 3
LONG_PROGRAM = 3_000  # After so many, only comprehensions are inlined.
SHORT_LOOP_BODY = 60  # Such a loop may be written more than once,
LONGEST_REPEATED = 600  # until the code is so long.
COVERS_AN_INSTRUCTION = 2  # the least that plain Python takes for one
USUAL_COVER = 2  # It mostly takes at least so many times that.
COVERS_A_CALL, COVERS_AN_INSTANCE = 20, 50
CALLING_A_STUB, CATCHING = 30, 250  # what these take beyond plain Python, for each frame
MOST_DEBT_OF_STUBS = 30 * _MICROSECOND  # Machine code is left once those outweigh the rest by so much.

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
