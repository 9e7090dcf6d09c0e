"""How machine code works on Python's own objects. All of it deals in addresses, and knows no front end.

    routines.py     functions in the loop IR that all compiled code shares
    runs.py         the memory of one stay in machine code
    references.py   the commonest fields, and counting references
    dying.py        dropping references
    numbers.py      numbers out of their objects, and into them
    places.py       the words that hold a list's item, an attribute or a cell's contents
    comparing.py    hashing and ordering what has no Python code for that
    tables.py       dicts and sets
    sequences.py    lists, tuples, strings and heaps
    instances.py    attributes
    calling.py      calls of C and of Python, and the way in from Python and back
    facts.py        checking what compiled code assumes of globals, classes and functions

Work is *quiet* if no Python code can run in it: no method, no finalizer, no signal handler and no other
thread. A quiet routine that meets something which might run some gives zero, and has changed nothing.
"""
