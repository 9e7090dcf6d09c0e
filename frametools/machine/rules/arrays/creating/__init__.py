"""New arrays, and NumPy's random numbers."""
