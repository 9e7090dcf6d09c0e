"""Small loops that between them use all that the specialiser has fast forms for. Each takes a count."""

import array
import bisect
import cmath
import collections
import dataclasses
import functools
import heapq
import itertools
import math
import random
import typing

FORMS = []
MASK = 2**64 - 1


def form(function):
    FORMS.append(function)
    return function


# Numbers


@form
def integers(n):
    total = 0
    for i in range(n):
        total += (i * 7 - 20) // 3 + -i % 5 + (i << 2 ^ i >> 1 | 1) + abs(3 - i) + min(i, 4) + i**2
    return total


@form
def floats_and_bools(n):
    x, flag, count = 0.5, False, 0
    for i in range(n):
        x = x * 0.5 + i / 4 - float(i) % 1.5
        flag = (not flag) ^ (x > 2)
        count += flag + int(x) + round(x)
    return x, flag, count


@form
def complex_numbers(n):
    z, total = 0j, 0.0
    for i in range(n):
        z = z * z * 0.25 + complex(0.125, i / 64)
        z = cmath.exp(z) / (2 + 1j) + 0.5 / complex(1, i) + z / 8
        total += abs(z) + z.real - z.imag
    return z, total


@form
def math_functions(n):
    total = 0.0
    for i in range(1, n):
        total += math.sqrt(i) + math.sin(i) * math.pi + math.log(i) + math.exp(-i) + math.floor(i / 3)
    return total


@form
def math_on_integers(n):
    total = 0
    for i in range(1, n):
        total += math.gcd(i, 12) + math.isqrt(i)
    return total


GENERATOR = random.Random()


@form
def random_floats(n):
    total = 0.0
    for _ in range(n):
        total += random.random() + GENERATOR.random() + random.uniform(1, 2)
    return total


@form
def random_integers(n):
    total = 0
    for _ in range(n):
        total += random.randrange(10) + GENERATOR.randint(1, 6) + random.choice((3, 5, 7))
    return total


@form
def integer_that_outgrows_a_word(n):
    h = 0x345678
    for x in range(n):
        h = (h * 1000003 ^ x) & MASK
    return h


# Sequences


@form
def list_items(n):
    grid, total = [[1, 2, 3], [4, 5, 6]], 0
    for i in range(n):
        grid[1][i % 3] = grid[0][-1] + i
        a, b, c = grid[1]
        for x in grid[0][1:]:
            total += x + a - b + c
        total += (i in grid[1]) + (grid[0] == grid[1]) + len(grid)
    return grid, total


@form
def list_methods(n):
    items, total = [], 0
    for i in range(n):
        items.append(i)
        items.extend((1, i))
        items.insert(0, -i)
        items.reverse()
        total += items.pop() + items.index(i) + items.count(1)
    return items, total


@form
def list_slice_store(n):
    items = [0] * 6
    for i in range(n):
        items[1:3] = [i, items[1]]
        items[0], items[5] = items[5], items[2]
    return items


@form
def tuples(n):
    rows, total = [(1, 2, 3), (4, 5, 6)], 0
    for i in range(n):
        row = rows[i & 1]
        a, b, c = row
        for x in row[:2]:
            total += x + row[-1]
        total += (i in row) + (row < (i, b, c)) + ((a, b) == (1, i))
    return total


@form
def starred_unpacking(n):
    total, row = 0, [1, 2, 3]
    for _ in range(n):
        first, *rest = row
        total += first + len(rest)
    return total


@form
def strings(n):
    text, total, out = "naïve text", 0, ""
    for i in range(n):
        out += text[i % 10] + text[2:4]
        a, b = text[:2]
        for c in text:
            total += ord(c) + (c == a) + (c < b) + (c in "aeiou")
    return out, total


@form
def string_methods(n):
    text, out = " One two ", []
    for i in range(n):
        words = text.strip().lower().split()
        if words[i & 1].startswith("t") or text[i % 9].isalpha():
            out.append("-".join(words).replace("o", str(i)) + chr(66 + text.find("w")))
    return out


@form
def formatted_strings(n):
    out = []
    for i in range(n):
        out.append(f"{i}:{i / 2:.1f}")
    return out


@form
def bytes_items(n):
    data, total = b"some bytes", 0
    for i in range(n):
        part = data[1:3]
        a, b = part
        for x in data:
            total += x
        total += data[i % 10] + a - b + (100 + i in data) + (part == b"om") + data.find(b"y")
    return total


@form
def bytearray_items(n):
    data, total = bytearray(4), 0
    for i in range(n):
        data[i % 4] = data[-1] + 1 & 255
        data.append(i)
        data[1:2] = b"x"
        a, b = data[:2]
        for x in data:
            total += x
        total += a + b + (i + 1 in data) + (data == b"")
    return data, total


def _arrays():
    return array.array("i", [1, 2, 3]), array.array("d", [0.5] * 3)


INTEGERS, FLOATS = _arrays()
ITERATORS = [None]
QUEUE, COUNTER = collections.deque(), collections.Counter()
GROUPS, TALLY = collections.defaultdict(list), collections.defaultdict(int)


@form
def array_items(n):
    total = 0
    for i in range(n):
        INTEGERS[i % 3] = INTEGERS[-1] + i
        FLOATS[i % 3] += INTEGERS[0]
        FLOATS.append(i)
        a, b = INTEGERS[:2]
        for x in FLOATS:
            total += x
        total += a + b + (i in INTEGERS) + (INTEGERS == FLOATS)
    return total, INTEGERS.tolist()


@form
def deques(n):
    total = 0
    for i in range(n):
        QUEUE.append(i)
        QUEUE.appendleft(-i)
        QUEUE.append(2)
        QUEUE[0] = QUEUE[-1] + 1
        total += QUEUE.popleft() + QUEUE.pop() + len(QUEUE)
        for x in QUEUE:
            total += x
    return total


@form
def combinations(n):
    total = 0
    for a, b in ITERATORS[0]:
        total += a * b + n
    return total


@form
def deque_search(n):
    total = 0
    for i in range(n):
        QUEUE.append(i * 3)
        QUEUE.rotate(2)
        total += (i in QUEUE) + (QUEUE[0] in (i, i + 1))
    return total, QUEUE


@form
def heaps_and_bisection(n):
    heap, ordered, total = [], [], 0
    for i in range(n):
        heapq.heappush(heap, (i * 7 % 5, i))
        heapq.heappush(heap, (i % 3, -i))
        total += heapq.heappop(heap)[1] + heapq.heapreplace(heap, (i % 4, i))[0]
        total += heapq.heappushpop(heap, (i % 6, 0))[0]
        bisect.insort(ordered, i * 5 % 7)
        total += bisect.bisect_left(ordered, 3) + bisect.bisect_right(ordered, i)
    return heap, ordered, total


# Tables


@form
def dict_keys_of_each_kind(n):
    table = {"a": 0, "b": 1}
    for i in range(n):
        table[i % 4] = table.get(i % 4, 0) + 1
        table["ab"[i & 1]] += i
        table[i % 2, "x"] = table[i / 2] = ((i % 3, "x") in table) + 0
    return table


@form
def dict_methods(n):
    table, total = {}, 0
    for i in range(n):
        table[-1] = table[-2] = table.setdefault(i % 4, i)
        del table[-1]
        total += table.pop(-2)
        for key, value in table.items():
            total += key * value
        for key in table:
            total += key
        for value in table.values():
            total += value
    return table, total


@form
def sets(n):
    members, total = set(), 0
    for i in range(n):
        if (i % 3, i % 2) not in members:
            members.add((i % 3, i % 2))
        members.add(i)
        members.discard(i - 2)
        total += len(members) + ("a" in members) + (i in {1, 5})
        for _ in members:
            total += 1
    return members, total


@form
def default_dicts_and_counters(n):
    for i in range(n):
        GROUPS[i % 3].append(i)
        TALLY[i % 2, i % 3] += 1
        COUNTER["abc"[i % 3]] += 1
    return GROUPS, TALLY, COUNTER


# Objects


class Plain:
    scale = 3

    def __init__(self, x):
        self.x = x

    def grown(self, by):
        return self.x * self.scale + by

    @property
    def double(self):
        return self.x * 2

    @double.setter
    def double(self, value):
        self.x = value // 2


class Slotted:
    __slots__ = ("x",)

    def __init__(self, x):
        self.x = x

    def __add__(self, other):
        return Slotted(self.x + other.x)

    def __neg__(self):
        return Slotted(-self.x)

    def __lt__(self, other):
        return self.x < other.x

    def __getitem__(self, index):
        return self.x + index

    def __len__(self):
        return 2

    def grown(self, by):
        return self.x + by


class Derived(Plain):
    def __init__(self, x):
        super().__init__(x + 1)

    def grown(self, by):
        return super().grown(by) - 1


@dataclasses.dataclass
class Record:
    x: int
    y: float = 0.5


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    x: int


class Pair(typing.NamedTuple):
    left: int
    right: int


PLAIN, SLOTTED = Plain(0), Slotted(0)
SEVERAL = [Plain(1), Slotted(2), Derived(3)]


@form
def attributes_methods_and_properties(n):
    for i in range(n):
        PLAIN.x += i
        SLOTTED.x = SLOTTED.x + PLAIN.grown(i) + PLAIN.double
        PLAIN.double = i
    return PLAIN.x, SLOTTED.x


@form
def construction(n):
    made = []
    for i in range(n):
        made += [Plain(i), Slotted(i), Derived(i)]
    return [each.x for each in made]


@form
def data_classes(n):
    made = []
    for i in range(n):
        record = Record(i % 2)
        record.y += i
        if record == Record(1, y=1.5) or i > 3:
            made.append(record)
    return made


@form
def frozen_data_classes(n):
    made = []
    for i in range(n):
        made.append(Frozen(Frozen(i).x + 1))
    return made


@form
def named_tuples(n):
    made = [Pair(0, 1)]
    for i in range(n):
        left, right = made[-1]
        made.append(Pair(made[i].right + left, right=right + made[i][0]))
    return made


@form
def operators(n):
    total, count = Slotted(0), 0
    for i in range(n):
        total = total + -Slotted(i - 4)
        count += (total < Slotted(i)) + total[i] + len(total)
    return total.x, count


@form
def a_few_classes_at_one_place(n):
    total = 0
    for i in range(n):
        each = SEVERAL[i % 3]
        total += each.grown(i) + each.x + isinstance(each, Plain) + isinstance(each, (Slotted, int))
    return total


# Calls


def scaled(x, by=2, *, plus=0):
    return x * by + plus


def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


@functools.cache
def cached(n):
    return n if n < 2 else cached(n - 1) + cached(n - 2)


@form
def helpers_defaults_and_keywords(n):
    total = 0
    for i in range(n):
        total += scaled(i) + scaled(i, 3) + scaled(by=i, x=2, plus=1)
    return total


def accumulator(scale):
    total = 0

    def add(x):
        nonlocal total
        total += x * scale
        return total

    return add


ADD = accumulator(3)


@form
def closures(n):
    start = ADD(0)
    for i in range(n):
        ADD((lambda x: x + n)(i))
    return ADD(0) - start


@form
def recursion(n):
    total = 0
    for i in range(n):
        total += fibonacci(i % 7)
    return total


@form
def cached_calls(n):
    total = 0
    for i in range(n):
        total += cached(i + 2)
    return total


# Control


@form
def loops(n):
    total = 0
    while n:
        n -= 1
        if n % 4 == 0:
            continue
        for i in range(n, 0, -2):
            if i == 5:
                break
            total += i
        else:
            total += 100
    return total


@form
def loops_over_builtin_iterators(n):
    items, total = [3, 1, 2], 0
    for _ in range(n):
        for i, (a, b) in enumerate(zip(items, "abc")):
            total += i * a + ord(b)
        for a in reversed(items):
            total = total * 2 % 1001 + a
    return total


@form
def comprehensions(n):
    out = []
    for i in range(n):
        out.append(([x * i for x in range(4) if x != i], {x % 2 for x in range(i)}, {x: i for x in "ab"}))
    return out


@form
def generator_expressions(n):
    total = 0
    for i in range(n):
        total += sum(x * i for x in range(4)) + any(x == i for x in (2, 3)) + max(x ^ i for x in range(3))
    return total


def evens(n):
    for i in range(n):
        if i % 2 == 0:
            yield i


@form
def generators(n):
    total = 0
    for i in range(n):
        for x in evens(i):
            total += x
    return total


@form
def try_that_raises_nothing(n):
    total = 0
    for i in range(n):
        try:
            total += 12 // (i + 1)
        except ZeroDivisionError:
            total = 0
        finally:
            total += 1
    return total


class Counting:
    def __init__(self):
        self.entered = self.left = 0

    def __enter__(self):
        self.entered += 1
        return self.entered

    def __exit__(self, kind, value, traceback):
        self.left += 1


@form
def with_blocks(n):
    manager, total = Counting(), 0
    for _ in range(n):
        with manager as count:
            total += count
    return total, manager.left


@dataclasses.dataclass
class Leaf:
    value: int = 0


@dataclasses.dataclass(slots=True)
class Fork:
    left: object
    right: object


SUBJECTS = [Leaf(3), Fork(Leaf(1), 2), 7, (1, 2), [4, 5], {"a": 6}, {"b": 1}, "text", None]


@form
def patterns(n):
    total = 0
    for i in range(n):
        match SUBJECTS[i % len(SUBJECTS)]:
            case Leaf(a) | Fork(Leaf(), right=a) | int(a) | {"a": a}:
                total += a
            case (a, b):
                total += a * b
            case _:
                total *= 2
    return total


OPCODES = [eval(f"lambda x: x * 3 % 1009 + {k}") for k in range(30)]


@form
def many_callees(n):
    total = 0
    for i in range(3 * n):
        total = OPCODES[i % len(OPCODES)](total)
    return total


def add(a, b):
    return a + b


def decorated(function):
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


@decorated
def triangle(k, total):
    return triangle(k - 1, total + k) if k else total


@form
def calls_with_a_star(n):
    total = 0
    for i in range(n):
        pair = SUBJECTS[3]
        total += triangle(i, 1) + Fork(*pair).right + add(*pair)
    return total


def endless():
    k = 1
    while True:
        yield (k := k * 5 % 23)


@form
def next_items(n):
    total, stream = 0, endless()
    for i in range(n):
        total += next((x for x in range(9) if x > i), -1) + next(stream) + next(iter({i + 1}))
    return total


@form
def truth_of_yielded_objects(n):
    return [(all(x for x in SUBJECTS[:i]), any(x for x in SUBJECTS[-i:])) for i in range(n)]


def reset():
    """Puts back all that the loops change."""
    random.seed(1)
    GENERATOR.seed(2)
    INTEGERS[:], FLOATS[:] = _arrays()
    PLAIN.x = SLOTTED.x = 0
    ITERATORS[0] = itertools.combinations(range(5), 2)
    cached.cache_clear()
    for each in (QUEUE, COUNTER, GROUPS, TALLY):
        each.clear()
