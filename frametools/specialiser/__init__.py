"""The second front end: from hot bytecode to machine code that works on Python's own objects.

docs/architecture.md explains it. Each part imports only from those before it.

    recording.py, profiles.py, observing.py   which instructions run, and on what types
    items.py, state.py     what stands for values and frames while code is being written
    passing_on.py          which variables had better keep their numbers' objects
    shapes.py              what is known of those where paths meet
    assumptions.py         the facts that the code relies on
    lessons.py             what one try at compiling teaches the next
    writer.py              guards, exits and forks
    holding.py             who owns each reference, and when an object gets made
    narrowing.py           from an object of any type to the type that was seen
    control.py, conforming.py   branches and polls; items as the words of a shape
    general.py             the form of an instruction that works on anything
    prelude.py             Python that stands in for some builtins
    operations/            the fast forms
    merging.py, units.py   where paths meet, and whole functions
    finishing_importlib_bootstrap.py   finishes the calls that were under way at an exit
    entering.py, rebuilding.py    from a state of real bytecode into machine code, and back
    drafting.py, program.py       all the units of a function, in the loop IR and as machine code
"""
