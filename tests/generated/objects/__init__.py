"""Random programs over Python's own objects, which prove the specialiser. Nothing here imports NumPy."""
