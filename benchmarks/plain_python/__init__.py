"""Programs over Python's own data, as people write them, and not tuned for any compiler.

Each `case_name()` returns a function and fresh arguments for it, the same each time. They use only the
standard library and the syntax of Python 3.9, so that PyPy can run them too.
"""

from . import (
    backtracking,
    basics,
    board_game,
    containers,
    dynamic_programming,
    graphs,
    idioms,
    interpreter,
    numeric,
    ray_tracer,
    scheduler,
    sorts,
    text,
    unfavourable,
)

CASES = {
    name.removeprefix("case_"): case
    for module in (
        basics,
        dynamic_programming,
        graphs,
        sorts,
        text,
        backtracking,
        numeric,
        containers,
        ray_tracer,
        board_game,
        scheduler,
        interpreter,
        idioms,
        unfavourable,
    )
    for name, case in vars(module).items()
    if name.startswith("case_")
}

# Whole programs of many small classes and methods.
CLASS_HEAVY = ["matrix_class", "search_tree", "ray_tracer", "board_game", "scheduler", "interpreter"]
