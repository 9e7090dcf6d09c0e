"""Runs a function's bytecode on trackers, and turns the result into cached segments."""
