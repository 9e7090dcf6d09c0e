"""The `llvm` back end: a graph as machine code with NumPy's exact results.

`grouping.py` divides the nodes into statements, `lowering/` writes those in the loop IR, `runtime/` is what
the code leaves to Python, and `runner.py` compiles and calls it. docs/speeding-up/machine-code.md
explains how it stays exact.
"""
