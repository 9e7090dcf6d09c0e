"""Runs a function's bytecode on trackers, and turns the result into cached segments.

`interpreter.py` runs instructions, `capture.py` decides where a segment ends, and `runtime.py` keeps the
segments. docs/glossary.md explains the terms.
"""
