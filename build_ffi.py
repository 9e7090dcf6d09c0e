"""Turns cdefs/3.*.h into the cffi layout modules frametools/native/_layout_*.py.

They are out-of-line ABI-mode modules: no compiler makes them, and no C parser is needed to import them.
Every build runs this. To refresh a checkout after editing cdefs/, run `python build_ffi.py`.
"""

import re
from pathlib import Path

from cffi import FFI
from setuptools.command.build_py import build_py

ROOT = Path(__file__).resolve().parent
HEADERS = sorted((ROOT / "cdefs").glob("3.*.h"))


def declarations(header: Path) -> str:
    """The header's text with its includes filled in, which cffi doesn't do."""
    text = header.read_text(encoding="utf-8")
    return re.sub(r'^#include "(.+)"$', lambda m: declarations(header.parent / m[1]), text, flags=re.M)


def generate(root: Path) -> None:
    """Writes every layout module into the package under `root`."""
    for header in HEADERS:
        name = "_layout_" + header.stem.replace(".", "")
        ffi = FFI()
        ffi.cdef(declarations(header))
        ffi.set_source(f"frametools.native.{name}", None)
        ffi.emit_python_code(str(root / "frametools" / "native" / f"{name}.py"))


class BuildPy(build_py):
    """Adds the layout modules to the build, or to the checkout for an editable install."""

    def run(self) -> None:
        super().run()
        generate(ROOT if self.editable_mode else Path(self.build_lib))


if __name__ == "__main__":
    generate(ROOT)
