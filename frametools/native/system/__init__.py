"""Calls on the operating system, and on the C libraries that machine code uses."""

DEPUTY_NAME = "frametools-file"  # A report from outside knows the thread of a `FileDeputy` by this.
