"""The threads that share out large work, and how many of them there should be."""
