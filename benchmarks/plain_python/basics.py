"""Short loops, one for each basic use of Python's own data."""

import array
import dataclasses
import heapq
import math
import random


def case_edit_distance():
    def distance(a, b):
        above = list(range(len(b) + 1))
        for i, x in enumerate(a):
            row = [i + 1] + [0] * len(b)
            for j, y in enumerate(b):
                row[j + 1] = min(row[j] + 1, above[j + 1] + 1, above[j] + (x != y))
            above = row
        return above[-1]

    r = random.Random(0)
    return distance, tuple("".join(r.choices("abcdef", k=500)) for _ in "ab")


def case_nested_lists():
    def product(a, b):
        out = [[0.0] * len(b[0]) for _ in a]
        for i in range(len(a)):
            for j in range(len(b[0])):
                for k in range(len(b)):
                    out[i][j] += a[i][k] * b[k][j]
        return out

    r = random.Random(0)
    return product, tuple([[r.random() for _ in range(90)] for _ in range(90)] for _ in "ab")


def case_memo_in_a_list():
    def collatz_lengths(n):
        out = [0] * n
        for i in range(1, n):
            x, steps = i, 0
            while x >= i and x > 1:
                x = x // 2 if x % 2 == 0 else 3 * x + 1
                steps += 1
            out[i] = steps + out[x]
        return out

    return collatz_lengths, (60_000,)


def case_totals_in_a_dict():
    def weigh(keys, members, weights):
        totals = {}
        for key in keys:
            for member in members[key]:
                totals[member] = totals.get(member, 0) + weights[key]
        return totals

    r = random.Random(0)
    keys = [(f"a{n}", str(n % 7)) for n in range(3000)]
    return weigh, (
        keys,
        {k: [r.randrange(500) for _ in range(150)] for k in keys},
        {k: r.randrange(9) for k in keys},
    )


def case_heap_of_tuples():
    def shortest(roads):
        best, heap = {0: 0.0}, [(0.0, 0)]
        while heap:
            far, town = heapq.heappop(heap)
            if far > best[town]:
                continue
            for other, length in roads[town]:
                if far + length < best.get(other, math.inf):
                    best[other] = far + length
                    heapq.heappush(heap, (far + length, other))
        return best

    r = random.Random(0)
    return shortest, ([[(r.randrange(10_000), r.random()) for _ in range(8)] for _ in range(10_000)],)


def find_root(parent, node):
    if parent[node] != node:
        parent[node] = find_root(parent, parent[node])
    return parent[node]


def case_recursive_helper():
    def groups(pairs, size):
        parent = list(range(size))
        for a, b in pairs:
            a, b = find_root(parent, a), find_root(parent, b)
            parent[max(a, b)] = min(a, b)
        return parent

    r = random.Random(0)
    return groups, ([(r.randrange(20_000), r.randrange(20_000)) for _ in range(80_000)], 20_000)


def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def case_recursion():
    return fibonacci, (28,)


@dataclasses.dataclass
class Body:
    x: float
    y: float
    vx: float = 0.0
    vy: float = 0.0

    def pull(self, other):
        dx, dy = other.x - self.x, other.y - self.y
        force = 1e-4 / math.sqrt(dx * dx + dy * dy + 0.1)
        self.vx += dx * force
        self.vy += dy * force


def case_list_of_objects():
    def step(bodies):
        for body in bodies:
            for other in bodies:
                if other is not body:
                    body.pull(other)
        for body in bodies:
            body.x += body.vx
            body.y += body.vy

    r = random.Random(0)
    return step, ([Body(r.random(), r.random()) for _ in range(500)],)


@dataclasses.dataclass
class Vector:
    x: float
    y: float

    def __add__(self, other):
        return Vector(self.x + other.x, self.y + other.y)

    def scaled(self, by):
        return Vector(self.x * by, self.y * by)


def case_short_lived_objects():
    def orbit(place, speed, steps):
        path = []
        for n in range(steps):
            speed = speed + place.scaled(-0.01)
            place = place + speed.scaled(0.01)
            if n % 1000 == 0:
                path.append(place)
        return path

    return orbit, (Vector(1.0, 0.0), Vector(0.0, 1.0), 50_000)


@dataclasses.dataclass
class Ring:
    items: array.array
    at: int = 0

    def next(self):
        self.at = (self.at + 1) % len(self.items)
        return self.items[self.at]


def case_array_behind_a_method():
    def total(ring, n):
        result = 0.0
        for _ in range(n):
            result += ring.next()
        return result

    return total, (Ring(array.array("d", range(16))), 400_000)


def case_bytes_and_bits():
    def checksum(data):
        crc = 0xFFFFFFFF
        for byte in data:
            crc ^= byte
            for _ in range(8):
                crc = (crc >> 1) ^ (0xEDB88320 if crc & 1 else 0)
        return crc ^ 0xFFFFFFFF, bin(crc).count("1")

    return checksum, (random.Random(0).randbytes(60_000),)


def case_search_that_ends_early():
    """Its time must not depend on the length of the list."""

    def first_above(values, limit):
        for place, value in enumerate(values):
            if value > limit:
                return place

    return first_above, ([float(n) for n in range(1_000_000)], 3000.5)
