"""Stacks of C code on x86-64, unwound by the tables that binaries keep for exceptions.

The tables are read from the target's memory, which outlives a deleted file. pyelftools would read them too,
but only from a file, and importing it takes longer than all that is done here.
"""
