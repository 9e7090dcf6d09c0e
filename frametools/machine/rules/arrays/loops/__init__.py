"""Loops over the elements of arrays: our own nests, and NumPy's inner loops."""
