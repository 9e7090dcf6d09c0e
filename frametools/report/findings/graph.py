"""Works out, from who needs whom, which stacks can never go on. Each step takes time linear in the graph."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence

Group = frozenset[int]  # Any one of these stacks can do what is needed.
Node = int | Group
Needs = Mapping[int, Sequence[Group]]


def stuck(needs: Needs) -> dict[int, list[Group]]:
    """The stacks that can never go on, each with the groups that never will either.

    A stack can go on if it needs nothing, or if each of its groups has a member that can go on. The stuck
    ones are those left over when that rule has been applied as often as it can be.
    """
    crowds: dict[tuple[Group, ...], list[int]] = {}  # Thousands of stacks may need the same.
    for stack, groups in needs.items():
        crowds.setdefault(tuple(groups), []).append(stack)
    unmet = {groups: set(groups) for groups in crowds}
    # A `gather` may need thousands of groups, and their tuple would be hashed anew for each, as a key.
    dependants: dict[Group, list[tuple[set[Group], list[int]]]] = {}
    for rest, crowd in zip(unmet.values(), crowds.values(), strict=True):
        for group in rest:
            dependants.setdefault(group, []).append((rest, crowd))
    memberships: dict[int, list[Group]] = {}
    for group in dependants:
        for member in group:
            memberships.setdefault(member, []).append(group)
    free = [member for member in memberships if not needs.get(member)]
    while free:
        for group in memberships.get(free.pop(), ()):
            for rest, crowd in dependants.pop(group, ()):
                rest.remove(group)
                if not rest:
                    free += crowd
    left = {groups: [each for each in groups if each in rest] for groups, rest in unmet.items() if rest}
    return {stack: found for stack, groups in needs.items() if (found := left.get(tuple(groups)))}


def cycles(needs: Needs) -> list[list[int]]:
    """The sets of stacks in which each waits, in the end, for all the others and so for itself.

    This is Kosaraju's algorithm for strongly connected components.
    """
    forwards, backwards = _edges(needs)
    seen: set[Node] = set()
    finished = [node for start in needs for node in _postorder(start, forwards, seen)]
    seen = set()
    components = ([*_postorder(start, backwards, seen)] for start in reversed(finished))
    return [_stacks_among(nodes) for nodes in components if len(nodes) > 1]


def behind(needs: Needs, cycles: list[list[int]]) -> list[list[int]]:
    """For each cycle, the stacks outside all cycles that wait for it. No stack is counted twice."""
    _, backwards = _edges(needs)
    seen: set[Node] = {stack for cycle in cycles for stack in cycle}
    crowds = []
    for cycle in cycles:
        groups = (group for stack in cycle for group in backwards.get(stack, ()))
        crowds.append(_stacks_among(node for group in groups for node in _postorder(group, backwards, seen)))
    return crowds


def _edges(needs: Needs) -> tuple[dict[Node, Iterable[Node]], dict[Node, list[Node]]]:
    """The graph, and its reverse.

    A group is a node too, so that many waiters for many holders don't make an edge for each pair.
    """
    forwards: dict[Node, Iterable[Node]] = {group: group for groups in needs.values() for group in groups}
    forwards.update(needs.items())
    backwards: dict[Node, list[Node]] = {}
    for node, targets in forwards.items():
        for target in targets:
            backwards.setdefault(target, []).append(node)
    return forwards, backwards


def _stacks_among(nodes: Iterable[Node]) -> list[int]:
    return [node for node in nodes if isinstance(node, int)]


def _postorder(start: Node, edges: Mapping[Node, Iterable[Node]], seen: set[Node]) -> Iterator[Node]:
    """It uses no recursion, because a chain of waits may be thousands long."""
    path = [] if start in seen else [(start, iter(edges.get(start, ())))]
    seen.add(start)
    while path:
        following = next((node for node in path[-1][1] if node not in seen), None)
        if following is None:
            yield path.pop()[0]
        else:
            seen.add(following)
            path.append((following, iter(edges.get(following, ()))))
