import faulthandler
import sys

from tests.dispatch.beside_others import blocks, changes, harness, interrupts, threads  # noqa: F401

if __name__ == "__main__":
    harness.backend = sys.argv[1]
    for name, function in harness.CHECKS.items():
        faulthandler.dump_traceback_later(100, exit=True)
        function()
        print(name, flush=True)
