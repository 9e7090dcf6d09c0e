"""Work on each element by itself: casts, ufuncs, operators, stores, and NumPy's scalars."""
