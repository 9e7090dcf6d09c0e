"""Long runs, and life beside other tools. Quick by default, and full size with FRAMETOOLS_SOAK=1."""

import os


def size(quick, full):
    return full if os.environ.get("FRAMETOOLS_SOAK") == "1" else quick
