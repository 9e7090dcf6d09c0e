"""The numbers that machine code and Python agree on: where things are in a call's memory, and statuses."""

# The first words.
HANDLER = 0  # the Python callable that serves requests
THREAD = 1  # the thread's state while the GIL is released, and otherwise zero
SITE = 2  # which request is being made
NEEDED = 3  # the mask of the pool's entries that are still needed
ANSWER = 4
HAS_WITNESS = 5  # some operation would have given a floating-point warning
LAST_POLL = 6  # when signals were last looked for, in nanoseconds
CLOCK = 7  # two words, for `clock_gettime` to fill
HAS_EFFECTS = 9  # writes to Python objects are waiting
PINNED = 10  # the mask of the entries that those need
POOL_USED = 11
MOST_THREADS = 12  # that may share a large loop, the caller's included
POOL = 13  # for each entry: the address, the capacity, and the key that a request must have
POOL_SIZE, POOL_WORDS = 63, 3
INDEX_BITS = (1 << 32) - 1  # of the word that names an array's owner
FIRST_FREE_WORD = POOL + POOL_SIZE * POOL_WORDS

# What compiled code returns, besides zero for the end and a positive number for a checkpoint.
RAISED = -1  # a Python exception is set
LEFT = -2  # a request has set `CallMemory.leaving`

# A request takes a buffer that has its key and is big enough. An odd key stands for one dtype and shape. The
# others are for temporaries: any small one, and those of medium size whose sizes vary in a loop.
SMALL, EXACT, MEDIUM = 0, 1, 2
LARGEST_SMALL = 1 << 15  # bytes
LARGEST_KEPT = 1 << 19  # A bigger dead array is freed before anything else is allocated.
