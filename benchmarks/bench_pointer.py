"""Making and dropping a PtrWrapper, against bare ffi.gc doing the same job."""

import cffi
from timing import best_times, show

from frametools import PtrWrapper


def main():
    ffi = cffi.FFI()
    ffi.cdef("void *malloc(size_t); void free(void *);")
    libc = ffi.dlopen(None)
    gc, cast, malloc, free, void_p = ffi.gc, ffi.cast, libc.malloc, libc.free, ffi.typeof("void *")
    pointer = cast(void_p, 4096)

    def forget(pointer):
        pass

    cases = {
        "malloc and free": (lambda: PtrWrapper(malloc(8), free), lambda: gc(malloc(8), free)),
        "cffi pointer, Python destructor": (lambda: PtrWrapper(pointer, forget), lambda: gc(pointer, forget)),
        "int, Python destructor": (lambda: PtrWrapper(4096, forget), lambda: gc(cast(void_p, 4096), forget)),
    }
    for label, calls in cases.items():
        ours, bare = best_times(*calls)
        show(f"PtrWrapper / ffi.gc: {label}", ours / bare, "at most 3.5x")


if __name__ == "__main__":
    main()
