"""Machine code: how it is written, compiled and called. docs/speeding-up/machine-code.md explains it.

Each part imports only from those before it.

    workers/        the threads that share out large work
    ir/             the loop IR
    llvm/           from the loop IR to code that the processor runs
    values.py       numbers and objects as registers
    runtime/        a call's memory, and how values and requests cross between Python and machine code
    writer.py       what a rule can ask for: checks, checkpoints, requests and polls
    rules/          how each operation is written in the loop IR

Only `rules/arrays/` knows of NumPy or of graphs, so a front end that has neither can use all the rest.
"""
