"""The parts of a compiled graph that run in Python: call-outs, effects, and the rest after a failed check."""
