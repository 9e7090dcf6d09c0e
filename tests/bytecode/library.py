"""The standard library, as code to analyse."""

import ast
import os
import sysconfig
import types
import warnings
from pathlib import Path

# Every file takes a minute or so. FRAMETOOLS_STDLIB_STEP=1 analyses them all.
STEP = int(os.environ.get("FRAMETOOLS_STDLIB_STEP", "12"))


def nested(code):
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from nested(constant)


def library():
    root = Path(sysconfig.get_path("stdlib"))
    paths = []
    for folder, folders, names in os.walk(root):
        folders[:] = set(folders) - {"site-packages", "test"}
        paths += [Path(folder, name) for name in names if name.endswith(".py")]
    for path in sorted(paths)[::STEP]:
        with warnings.catch_warnings(action="ignore"):
            try:
                tree = ast.parse(path.read_bytes())
            except SyntaxError:  # a sample of bad source
                continue
            yield tree, compile(tree, str(path), "exec", dont_inherit=True)
