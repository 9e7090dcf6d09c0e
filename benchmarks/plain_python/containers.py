"""Containers that are written as classes."""

# Python 3.9's zip has no `strict`.
# ruff: noqa: B905

import random


class Matrix:
    def __init__(self, rows, cols, fill=0.0):
        self.rows = rows
        self.cols = cols
        self.data = [fill] * (rows * cols)

    @classmethod
    def identity(cls, size):
        result = cls(size, size)
        for i in range(size):
            result[i, i] = 1.0
        return result

    @property
    def shape(self):
        return self.rows, self.cols

    def _offset(self, index):
        row, col = index
        if not (0 <= row < self.rows and 0 <= col < self.cols):
            raise IndexError(index)
        return row * self.cols + col

    def __getitem__(self, index):
        return self.data[self._offset(index)]

    def __setitem__(self, index, value):
        self.data[self._offset(index)] = value

    def __sub__(self, other):
        if self.shape != other.shape:
            raise ValueError("the shapes differ")
        result = Matrix(*self.shape)
        result.data = [a - b for a, b in zip(self.data, other.data)]
        return result

    def __matmul__(self, other):
        result = Matrix(self.rows, other.cols)
        for i in range(self.rows):
            for j in range(other.cols):
                for k in range(self.cols):
                    result[i, j] += self[i, k] * other[k, j]
        return result

    def copy(self):
        result = Matrix(*self.shape)
        result.data = list(self.data)
        return result

    def swap_rows(self, a, b):
        for j in range(self.cols):
            self[a, j], self[b, j] = self[b, j], self[a, j]

    def norm(self):
        return max(abs(x) for x in self.data)


class Solver:
    def __init__(self, matrix):
        self.left = matrix.copy()
        self.right = Matrix.identity(matrix.rows)

    def choose_pivot(self, col):
        best = max(range(col, self.left.rows), key=lambda row: abs(self.left[row, col]))
        self.left.swap_rows(col, best)
        self.right.swap_rows(col, best)
        return self.left[col, col]

    def scale_row(self, row, factor):
        for j in range(self.left.cols):
            self.left[row, j] *= factor
            self.right[row, j] *= factor

    def subtract_row(self, row, source, factor):
        for j in range(self.left.cols):
            self.left[row, j] -= factor * self.left[source, j]
            self.right[row, j] -= factor * self.right[source, j]

    def inverse(self):
        for col in range(self.left.cols):
            self.scale_row(col, 1 / self.choose_pivot(col))
            for row in range(self.left.rows):
                if row != col:
                    self.subtract_row(row, col, self.left[row, col])
        return self.right


def invert(matrix):
    inverse = Solver(matrix).inverse()
    return inverse.data, (matrix @ inverse - Matrix.identity(matrix.rows)).norm()


def case_matrix_class():
    r, matrix = random.Random(0), Matrix(26, 26)
    matrix.data = [r.random() for _ in matrix.data]
    return invert, (matrix,)


class Node:
    __slots__ = ("key", "left", "right", "value")

    def __init__(self, key, value):
        self.key = key
        self.value = value
        self.left = None
        self.right = None

    def smallest(self):
        node = self
        while node.left is not None:
            node = node.left
        return node

    def height(self):
        left = self.left.height() if self.left else 0
        right = self.right.height() if self.right else 0
        return 1 + max(left, right)


class SearchTree:
    __slots__ = ("root", "size")

    def __init__(self):
        self.root = None
        self.size = 0

    def __len__(self):
        return self.size

    def __contains__(self, key):
        return self._find(key) is not None

    def get(self, key, default=None):
        node = self._find(key)
        return default if node is None else node.value

    def put(self, key, value):
        self.root = self._put(self.root, key, value)

    def remove(self, key):
        self.root = self._remove(self.root, key)

    def items(self):
        yield from self._walk(self.root)

    def _find(self, key):
        node = self.root
        while node is not None and node.key != key:
            node = node.left if key < node.key else node.right
        return node

    def _put(self, node, key, value):
        if node is None:
            self.size += 1
            return Node(key, value)
        if key < node.key:
            node.left = self._put(node.left, key, value)
        elif key > node.key:
            node.right = self._put(node.right, key, value)
        else:
            node.value = value
        return node

    def _remove(self, node, key):
        if node is None:
            raise KeyError(key)
        if key < node.key:
            node.left = self._remove(node.left, key)
        elif key > node.key:
            node.right = self._remove(node.right, key)
        elif node.left is None or node.right is None:
            self.size -= 1
            return node.left or node.right
        else:
            heir = node.right.smallest()
            node.key, node.value = heir.key, heir.value
            node.right = self._remove(node.right, heir.key)
        return node

    def _walk(self, node):
        if node is not None:
            yield from self._walk(node.left)
            yield node.key, node.value
            yield from self._walk(node.right)


def tally(added, removed):
    tree = SearchTree()
    for key in added:
        tree.put(key, tree.get(key, 0) + 1)
    for key in removed:
        if key in tree:
            tree.remove(key)
    return len(tree), tree.root.height(), list(tree.items())


def case_search_tree():
    r = random.Random(0)
    return tally, (r.choices(range(10_000), k=14_000), r.choices(range(10_000), k=6000))


class Tree:
    def __init__(self, left, right):
        self.left = left
        self.right = right


def grow(depth):
    if depth == 0:
        return Tree(None, None)
    return Tree(grow(depth - 1), grow(depth - 1))


def count_nodes(tree):
    if tree.left is None:
        return 1
    return 1 + count_nodes(tree.left) + count_nodes(tree.right)


def churn(deepest):
    kept = grow(deepest)
    counts = []
    for depth in range(4, deepest + 1, 2):
        total = 0
        for _ in range(2 ** (deepest - depth + 2)):
            total += count_nodes(grow(depth))
        counts.append(total)
    return counts, count_nodes(kept)


def case_binary_trees():
    return churn, (12,)
