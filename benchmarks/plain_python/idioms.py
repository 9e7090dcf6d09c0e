"""Dynamic idioms: tables of methods, decorators, names made at run time, and generators that are kept."""

import cmath
import random
from collections import OrderedDict


def fft(values):
    n = len(values)
    if n == 1:
        return values
    even, odd = fft(values[0::2]), fft(values[1::2])
    turned = [cmath.exp(-2j * cmath.pi * k / n) * odd[k] for k in range(n // 2)]
    return [even[k] + turned[k] for k in range(n // 2)] + [even[k] - turned[k] for k in range(n // 2)]


def spectrum(samples):
    return [abs(each) for each in fft(samples)]


def case_fft():
    return spectrum, ([i * i % 17 / 3 for i in range(16384)],)


class Processor:
    def __init__(self, memory):
        self.memory, self.is_running = memory, True
        self.a = self.x = self.y = self.counter = 0
        self.opcodes = [self.halt, self.load_x, self.load_y, self.add, self.rotate, self.mix, self.store]
        self.opcodes += [self.tick, self.down_x, self.down_y, self.jump_if_x, self.jump_if_y]

    def fetch(self):
        self.counter += 1
        return self.memory[self.counter - 1]

    def halt(self):
        self.is_running = False

    def load_x(self):
        self.x = self.fetch()

    def load_y(self):
        self.y = self.fetch()

    def add(self):
        self.a = (self.a + self.fetch()) & 255

    def rotate(self):
        self.a = (self.a << 1 | self.a >> 7) & 255

    def mix(self):
        self.a ^= self.memory[256 + self.y]

    def store(self):
        self.memory[256 + self.x] = self.a

    def tick(self):
        self.memory[255] = (self.memory[255] + 1) & 255

    def down_x(self):
        self.x -= 1

    def down_y(self):
        self.y -= 1

    def jump_if_x(self):
        target = self.fetch()
        if self.x:
            self.counter = target

    def jump_if_y(self):
        target = self.fetch()
        if self.y:
            self.counter = target


def emulate(memory):
    processor = Processor(memory)
    while processor.is_running:
        processor.opcodes[processor.fetch()]()
    return processor.a


def case_emulator():
    program = [2, 140, 1, 250, 3, 7, 4, 5, 6, 7, 8, 10, 4, 9, 11, 2, 0]
    return emulate, (bytearray(program).ljust(512, b"\0"),)


def counted(function):
    def wrapper(*args, **kwargs):
        CALLS[0] += 1
        return function(*args, **kwargs)

    return wrapper


CALLS = [0]


@counted
def binomial(n, k):
    return 1 if k in (0, n) else binomial(n - 1, k - 1) + binomial(n - 1, k)


def pascal_row(n):
    return [binomial(n, k) for k in range(n + 1)]


def case_decorated_recursion():
    return pascal_row, (17,)


class Literal:
    def __init__(self, value):
        self.value = value


class Sum:
    def __init__(self, left, right):
        self.left, self.right = left, right


class Difference(Sum):
    pass


class Evaluator:
    def visit(self, node):
        return getattr(self, "visit_" + type(node).__name__.lower())(node)

    def visit_literal(self, node):
        return node.value

    def visit_sum(self, node):
        return self.visit(node.left) + self.visit(node.right)

    def visit_difference(self, node):
        return self.visit(node.left) - self.visit(node.right)


def random_tree(rng, depth):
    if not depth:
        return Literal(rng.randrange(100))
    return rng.choice((Sum, Difference))(random_tree(rng, depth - 1), random_tree(rng, depth - 1))


def evaluate_often(tree, times):
    return [Evaluator().visit(tree) for _ in range(times)]


def case_visitor():
    return evaluate_often, (random_tree(random.Random(1), 10), 70)


def leaves(node):
    if isinstance(node, Literal):
        yield node.value
    else:
        yield from leaves(node.left)
        yield from leaves(node.right)


def count_rises(tree, times):
    rises = last = 0
    for _ in range(times):
        for value in leaves(tree):
            rises += value > last
            last = value
    return rises


def case_recursive_generator():
    return count_rises, (random_tree(random.Random(2), 10), 60)


def count_hits(keys, size):
    cache, hits = OrderedDict(), 0
    for key in keys:
        if key in cache:
            cache.move_to_end(key)
            hits += 1
        else:
            cache[key] = 2 * key
            if len(cache) > size:
                cache.popitem(last=False)
    return hits


def case_ordered_cache():
    return count_hits, (random.Random(3).choices(range(900), k=200_000), 500)
