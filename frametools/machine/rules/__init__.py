"""How each operation is written in the loop IR: `numbers/` for Python's own numbers, `arrays/` for NumPy."""
