"""Raw access to the interpreter: the only part that imports cffi or ctypes."""
