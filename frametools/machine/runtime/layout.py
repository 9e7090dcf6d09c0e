"""The numbers that machine code and Python agree on: where things are in a call's memory, and statuses."""

# The first words.
HANDLER = 0  # the Python callable that serves requests
SITE = 1  # which request is being made
ANSWER = 2
STATUS = 3  # what the code has returned
OBJECTS = 4  # the call's list of them
NEEDED = 5  # the mask of the pool's entries that are still needed
PINNED = 6  # the mask of those that waiting stores need
WITHHELD = 7  # how many entries have been stored to Python objects since the last was added
POOL_USED = 8
HAS_WITNESS = 9  # some operation would have given a floating-point warning
MOST_THREADS = 10  # that may share a large loop, the caller's included
COVERED = 11  # nanoseconds that plain Python would have taken, at least
# These are for pausing.py.
THREAD = 12  # the thread's state while the GIL is released, and otherwise zero
STAYS_RELEASED = 13  # The code needs the GIL only for requests.
POLL_INTERVAL, NEXT_POLL = 14, 15  # in nanoseconds
HAS_CHANGED = 16  # something that the code relies on
PUBLISH = 17  # the function that carries out the waiting stores, or zero
FINGERPRINT, FIRST_FINGERPRINT = (
    18,
    19,
)  # a function of what must not change in the inputs, or zero; its result
DATA, GETTERS, SETTERS, OWNERS, KEYS, HELD = range(20, 26)  # how many data the watch has, and its lists
LOCKS, LOCKS_HELD, LOCK_METHODS = range(26, 29)  # The list has an `acquire` and a `release` for each.
EXCLUSIVE, IS_IN_SECTION, SECTION = range(29, 32)  # an object, and four words for a critical section on it
ARGUMENTS = 35  # three words, for the C functions that take or fill an array
POOL = 38  # for each entry: the address, the capacity, and the key that a request must have
POOL_SIZE, POOL_WORDS = 63, 3
INDEX_BITS = (1 << 32) - 1  # of the word that names an array's owner
FIRST_FREE_WORD = POOL + POOL_SIZE * POOL_WORDS

# Compiled code returns zero at its end, and otherwise the number of an exit.
NOT_STARTED = -1  # the status until it does
FAILED = -1  # the answer of a request that has left a Python exception set
POLL = -1  # the site of a request that has nothing else to do

# A request takes a buffer that has its key and is big enough. An odd key stands for one dtype and shape. The
# others are for temporaries: any small one, and those of medium size whose sizes vary in a loop.
SMALL, EXACT, MEDIUM = 0, 1, 2
LARGEST_SMALL = 1 << 15  # bytes
LARGEST_KEPT = 1 << 19  # A bigger dead array is freed before anything else is allocated.
