"""Searches of grids and graphs."""

import random
from collections import defaultdict, deque

DIRECTIONS = [(0, 1), (1, 0), (0, -1), (-1, 0)]
INF = float("inf")


def shortest_way(grid, start, goal):
    rows, cols = len(grid), len(grid[0])
    queue = deque([(start, 0)])
    seen = {start}
    while queue:
        (r, c), steps = queue.popleft()
        if (r, c) == goal:
            return steps, len(seen)
        for dr, dc in DIRECTIONS:
            nr, nc = r + dr, c + dc
            if 0 <= nr < rows and 0 <= nc < cols and grid[nr][nc] != "#" and (nr, nc) not in seen:
                seen.add((nr, nc))
                queue.append(((nr, nc), steps + 1))
    return -1, len(seen)


def case_grid_search():
    r, size = random.Random(0), 300
    grid = ["".join(r.choices(".#", [4, 1], k=size - 1)) + "." for _ in range(size)]
    return shortest_way, (grid, (0, size - 1), (size - 1, size - 1))


def islands(grid):
    rows, cols = len(grid), len(grid[0])
    area = 0

    def sink(r, c):
        nonlocal area
        if r < 0 or c < 0 or r >= rows or c >= cols or grid[r][c] != 1:
            return
        grid[r][c] = 0
        area += 1
        sink(r + 1, c)
        sink(r - 1, c)
        sink(r, c + 1)
        sink(r, c - 1)

    areas = []
    for r in range(rows):
        for c in range(cols):
            if grid[r][c] == 1:
                area = 0
                sink(r, c)
                areas.append(area)
    return len(areas), max(areas)


def case_islands():
    r = random.Random(0)
    return islands, ([[int(r.random() < 0.45) for _ in range(400)] for _ in range(400)],)


def floyd_warshall(n, edges):
    dist = [[INF] * n for _ in range(n)]
    for i in range(n):
        dist[i][i] = 0
    for u, v, weight in edges:
        dist[u][v] = min(dist[u][v], weight)
    for k in range(n):
        for i in range(n):
            for j in range(n):
                if dist[i][k] + dist[k][j] < dist[i][j]:
                    dist[i][j] = dist[i][k] + dist[k][j]
    return dist


def case_floyd_warshall():
    r, n = random.Random(0), 85
    return floyd_warshall, (n, [(r.randrange(n), r.randrange(n), r.randint(1, 99)) for _ in range(700)])


def build_order(names, dependencies):
    graph = defaultdict(list)
    indegree = defaultdict(int)
    for before, after in dependencies:
        graph[before].append(after)
        indegree[after] += 1
    ready = deque(name for name in names if indegree[name] == 0)
    order = []
    while ready:
        name = ready.popleft()
        order.append(name)
        for other in graph[name]:
            indegree[other] -= 1
            if indegree[other] == 0:
                ready.append(other)
    if len(order) != len(names):
        raise ValueError("the graph has a cycle")
    return order


def case_topological_sort():
    r = random.Random(0)
    names = [f"package{n}" for n in range(8000)]
    pairs = [(names[r.randrange(n)], names[n]) for n in range(1, len(names)) for _ in range(14)]
    return build_order, (names, pairs)
