"""The `llvm` back end: machine code with NumPy's exact results. docs/machine-code.md explains it."""
