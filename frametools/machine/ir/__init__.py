"""The loop IR: typed registers and structured control flow. It knows nothing of NumPy or of graphs."""
