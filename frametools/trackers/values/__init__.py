"""The trackers of Python's own types, with one file for each family."""
