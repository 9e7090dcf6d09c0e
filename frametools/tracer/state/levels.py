"""Which nodes a back end has to ask for. docs/speeding-up/backends.md lists those of each level."""

from __future__ import annotations

from frametools.errors import GraphBreak
from frametools.graph import Node
from frametools.trackers.core import BreakKind

_GENERATORS = ("Generator", "RandomState", "Random")
_OF_LEVEL_2 = {
    "branch": (BreakKind.UNSUPPORTED_SYNTAX, "a branch outside a loop"),
    "while": (BreakKind.UNSUPPORTED_SYNTAX, "a `while`"),
    "exit": (BreakKind.UNSUPPORTED_SYNTAX, "an exit from a loop"),
    "raise": (BreakKind.UNSUPPORTED_SYNTAX, "a `raise`"),
    "errstate": (BreakKind.NUMPY_SETTINGS, "errstate()"),
    "effect": (BreakKind.SIDE_EFFECT_IN_A_REGION, "an effect"),
    "list": (BreakKind.UNSUPPORTED_ARGUMENT, "a list as one value"),
    "random": (BreakKind.RANDOM_NUMBERS, "a random generator"),
}


def refusal(node: Node, level: int, is_in_region: bool) -> GraphBreak | None:
    """The break for a node that a back end of this level hasn't asked for."""
    if level >= 2 or (found := _OF_LEVEL_2.get(_kind_of(node, is_in_region))) is None:
        return None
    kind, what = found
    explanation = "The back end asks only for the nodes of level 1."
    hint = "If it can run those of level 2, set its `graph_level` to 2."
    return GraphBreak(kind, f"{what}, which the back end doesn't take", explanation, [hint])


def _kind_of(node: Node, is_in_region: bool) -> str:
    if node.is_effect:
        return "effect"
    if node.op == "loop" and node.args[1] is None:
        return "while"
    if node.op == "branch" and is_in_region:  # If that is another branch, the outer one is refused.
        return "branch in a loop"
    if node.op == "input" and node.info is not None and node.info.type is list:
        return "list"
    if any(each.info is not None and each.info.type.__name__ in _GENERATORS for each in (node, *node.writes)):
        return "random"
    return node.op
