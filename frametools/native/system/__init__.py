"""Calls on the operating system, and on the C libraries that machine code uses."""
