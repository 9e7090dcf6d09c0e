"""Works out, from who needs whom, which stacks can never go on. Each step takes time linear in the graph."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence

Group = frozenset[int]  # Any one of these stacks can do what is needed.
Needs = Mapping[int, Sequence[Group]]


def stuck(needs: Needs) -> dict[int, list[Group]]:
    """The stacks that can never go on, each with the groups that never will either.

    A stack that needs nothing can go on. So can one that has a member who can in each of its groups. The
    stuck ones are those left over when that has been followed to its end.
    """
    unmet = {stack: set(groups) for stack, groups in needs.items() if groups}
    dependants: dict[Group, list[int]] = {}
    for stack, groups in unmet.items():
        for group in groups:
            dependants.setdefault(group, []).append(stack)
    memberships: dict[int, list[Group]] = {}
    for group in dependants:
        for member in group:
            memberships.setdefault(member, []).append(group)
    free = [member for member in memberships if member not in unmet]
    while free:
        for group in memberships.get(free.pop(), ()):
            for stack in dependants.pop(group, ()):
                unmet[stack].remove(group)
                free += [stack] * (not unmet[stack])
    return {
        stack: [group for group in needs[stack] if group in groups]
        for stack, groups in unmet.items()
        if groups
    }


def cycles(needs: Needs) -> list[list[int]]:
    """The sets of stacks in which each waits, in the end, for all the others and so for itself.

    A group is a node too, so that many waiters for many holders don't make an edge for each pair. This is
    Kosaraju's algorithm for strongly connected components.
    """
    edges: dict[int | Group, Iterable[int | Group]] = {
        group: group for groups in needs.values() for group in groups
    }
    edges.update(needs.items())
    backwards = reverse(edges)
    seen: set[int | Group] = set()
    finished = [node for start in needs for node in _postorder(start, edges, seen)]
    seen = set()
    components = ([*_postorder(start, backwards, seen)] for start in reversed(finished))
    return [[node for node in each if isinstance(node, int)] for each in components if len(each) > 1]


def reverse(edges: Mapping[int | Group, Iterable[int | Group]]) -> dict[int | Group, list[int | Group]]:
    backwards: dict[int | Group, list[int | Group]] = {}
    for node, targets in edges.items():
        for target in targets:
            backwards.setdefault(target, []).append(node)
    return backwards


def behind(needs: Needs, knots: list[list[int]]) -> list[list[int]]:
    """For each knot of stacks, those outside all knots that wait for it. Each is counted once."""
    edges: dict[int | Group, Iterable[int | Group]] = {
        group: group for groups in needs.values() for group in groups
    }
    edges.update(needs.items())
    backwards = reverse(edges)
    seen: set[int | Group] = {stack for knot in knots for stack in knot}
    starts = ([start for stack in knot for start in backwards.get(stack, ())] for knot in knots)
    return [
        [n for start in each for n in _postorder(start, backwards, seen) if isinstance(n, int)]
        for each in starts
    ]


def _postorder(
    start: int | Group, edges: Mapping[int | Group, Iterable[int | Group]], seen: set[int | Group]
) -> Iterator[int | Group]:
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
