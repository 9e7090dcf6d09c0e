"""Own a C `FILE *`: it is flushed and closed exactly once, however the program lets go of it."""

import ctypes
import tempfile
from pathlib import Path

from frametools import PtrWrapper

libc = ctypes.CDLL(None, use_errno=True)
libc.fopen.restype = ctypes.c_void_p


def open_log(path):
    log = PtrWrapper(libc.fopen(bytes(path), b"a"), libc.fclose)
    if not log.address:
        raise OSError(ctypes.get_errno(), "fopen failed", str(path))
    return log


with tempfile.TemporaryDirectory() as folder:
    path = Path(folder, "log.txt")

    with open_log(path) as log:
        libc.fputs(b"first ", log)  # the wrapper goes straight to ctypes
        print(f"while C buffers it: {path.read_text()!r}")
    print(f"after the with block: {path.read_text()!r}")

    libc.fputs(b"second", open_log(path))  # never closed by hand
    print(f"after collection: {path.read_text()!r}")

    try:
        libc.fputs(b"too late", log)
    except ctypes.ArgumentError as error:
        print(f"use after close: {error}")
