"""Mapping a function over nested lists, tuples, named tuples and dicts: on real values, and on trackers."""

from __future__ import annotations

import collections
from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from frametools.trackers.core.protocol import AnyTx, TxOf

Path = tuple[Any, ...]
_BRANCHES = (list, tuple, dict, collections.OrderedDict, collections.defaultdict)


def is_branch(cls: type) -> bool:
    return any(cls is branch for branch in _BRANCHES) or (issubclass(cls, tuple) and hasattr(cls, "_fields"))


def mismatch(path: Path) -> str:
    return f"the trees differ in structure at {''.join(f'[{key!r}]' for key in path) or 'the root'}"


def tree_map(
    fn: Callable[..., Any], tree: Any, *rest: Any, is_leaf: Callable[[Any], Any] | None = None
) -> Any:
    """A tree of the same shape, with `fn(leaf, *matching parts of rest)` for each leaf."""
    return _map(fn, tree, rest, is_leaf, (), False)


def tree_map_with_path(
    fn: Callable[..., Any], tree: Any, *rest: Any, is_leaf: Callable[[Any], Any] | None = None
) -> Any:
    """As `tree_map`, but `fn` is first given the tuple of indices and keys that lead to the leaf."""
    return _map(fn, tree, rest, is_leaf, (), True)


def _map(fn: Any, tree: Any, rest: Sequence[Any], is_leaf: Any, path: Path, with_path: bool) -> Any:
    kind = type(tree)
    if (is_leaf is not None and is_leaf(tree)) or not is_branch(kind):
        return fn(path, tree, *rest) if with_path else fn(tree, *rest)
    keys = list(tree) if isinstance(tree, dict) else list(range(len(tree)))
    for other in rest:
        if type(other) is not kind or len(other) != len(keys):
            raise ValueError(mismatch(path))
        if isinstance(other, dict) and not all(key in other for key in keys):
            raise ValueError(mismatch(path))
    items = [
        _map(fn, tree[key], [other[key] for other in rest], is_leaf, (*path, key), with_path) for key in keys
    ]
    if not isinstance(tree, dict):
        return items if kind is list else tuple.__new__(kind, items)
    result = tree.copy()
    result.update(zip(keys, items, strict=True))
    return result


class _Walkable(Protocol):
    """The part of `VariableTracker` that a walk uses."""

    @property
    def call_tree_map_branch(self) -> Callable[..., Any]: ...
    @property
    def call_tree_map_with_path_branch(self) -> Callable[..., Any]: ...
    def call_function(self, tx: Any, args: Any, kwargs: Any) -> Any: ...
    def guard_as_python_constant(self) -> Any: ...


Tracker = TypeVar("Tracker", bound=_Walkable)


class TreeMapping(Generic[Tracker, AnyTx]):
    """The same walk on trackers, so that the tracer needn't run its bytecode."""

    def call_tree_map(
        self, tx: AnyTx, fn: Tracker, rest: Sequence[Tracker] = (), is_leaf: Tracker | None = None
    ) -> Tracker:
        return TreeWalk(fn, is_leaf, with_path=False).map(tx, self, rest, ())  # type: ignore[arg-type]

    def call_tree_map_with_path(
        self,
        tx: AnyTx,
        fn: Tracker,
        rest: Sequence[Tracker] = (),
        is_leaf: Tracker | None = None,
        path: Path = (),
    ) -> Tracker:
        return TreeWalk(fn, is_leaf, with_path=True).map(tx, self, rest, path)  # type: ignore[arg-type]

    def call_tree_map_branch(
        self, tx: AnyTx, walk: TreeWalk[Tracker], rest: Sequence[Tracker], path: Path
    ) -> Tracker | None:
        """A container maps `walk` over its items and returns a new container. A leaf returns None."""
        return None

    def call_tree_map_with_path_branch(
        self, tx: AnyTx, walk: TreeWalk[Tracker], rest: Sequence[Tracker], path: Path
    ) -> Tracker | None:
        return self.call_tree_map_branch(tx, walk, rest, path)


class TreeWalk(NamedTuple, Generic[Tracker]):
    fn: Tracker
    is_leaf: Tracker | None
    with_path: bool

    def map(self, tx: TxOf[Tracker, Any], tree: Tracker, rest: Sequence[Tracker], path: Path) -> Tracker:
        tx.budget.spend()
        verdict = None if self.is_leaf is None else self.is_leaf.call_function(tx, [tree], {})
        if verdict is None or not tx.native(bool, [verdict]).guard_as_python_constant():
            branch = tree.call_tree_map_with_path_branch if self.with_path else tree.call_tree_map_branch
            mapped: Tracker | None = branch(tx, self, rest, path)
            if mapped is not None:
                return mapped
        leading = [tx.wrap(path)] if self.with_path else []
        result: Tracker = self.fn.call_function(tx, [*leading, tree, *rest], {})
        return result
