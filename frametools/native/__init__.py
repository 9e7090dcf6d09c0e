"""Raw access to the interpreter: the only part that imports cffi or ctypes.

`layouts/` knows where each version keeps its fields, `slots/` reads the frames of this process, `system/`
calls the operating system and C libraries, and `pointer.py` owns a pointer for the user.
"""
