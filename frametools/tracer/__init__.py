"""Bytecode to a graph: runs a function's instructions on trackers, and gives one segment.

`planning/` says how to make each attempt, and `state/` holds what an attempt has found so far.
`interpreter.py` runs instructions, with `handlers/` for each operation and `regions/` for loops and branches.
`capture.py` makes the attempts. docs/glossary.md explains the terms.
"""
