"""What one attempt keeps while it runs: its frames, its budget, and the graph so far."""
