"""Functions of one array, each with a construct that people write.

PYTEST_DONT_REWRITE, so that their `assert` statements stay as they are written.
"""

import math

import numpy as np
import scipy.linalg
import scipy.special

CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


def data(size, seed=0, dtype=float):
    return np.random.default_rng(seed).uniform(-3, 9, size).astype(dtype)


# Exits


@case
def while_until_converged(x):
    passes = 0
    while np.abs(x).sum() > 1e-3:
        x = x * 0.5
        passes += 1
    return x, passes


@case
def while_true_with_a_break(x):
    total = x.sum() ** 2 + 1
    while True:
        total /= 3
        if total < 1e-9:
            break
    return total


@case
def while_a_chained_comparison_holds(x):
    total = 0
    for p in x:
        while 0 < p < 100:
            p = p * 2 + 0.5
        total += p
    return total


@case
def while_with_an_else(x):
    i = 0
    while i < len(x):
        if x[i] > 8.9:
            break
        i += 1
    else:
        i = -1
    return i


@case
def for_with_continue_break_and_else(x):
    total = 0.0
    for i in range(len(x)):
        if x[i] < 0:
            continue
        if total > 150:
            break
        total += x[i]
        x[i] = total
    else:
        total = -total
    return total


@case
def return_from_nested_loops(x):
    for i in range(len(x)):
        for j in range(i):
            if abs(x[i] - x[j]) < 1e-3:
                return i, j
    return -1, -1


def first_above(values, limit):
    for place in range(len(values)):
        if values[place] > limit:
            return place
    return None


@case
def return_from_a_helpers_loop(x):
    found = 0
    for limit in range(12):
        if first_above(x, limit) is not None:
            found += 1
    return found


@case
def raise_after_some_writes(x):
    for i in range(len(x)):
        if x[i] > 8.9:
            raise ValueError(f"too large at {i}")
        x[i] = 0


@case
def bound_only_by_a_while(x):
    low, high = 0.0, 16.0
    while high - low > 1e-9:
        middle = (low + high) / 2
        low, high = (middle, high) if middle * middle < abs(x[0]) else (low, middle)
    return middle


@case
def assertion_in_a_loop(x):
    for value in x:
        assert value < 8.9, "too large"


@case
def an_arm_that_is_invalid_on_the_example(x):
    total = 0.0
    for i in range(len(x) + 20):
        total += x[i] if i < len(x) else 1
    return total


# Branches outside loops


@case
def branch_on_a_reduction(x):
    if x.sum() > 200:
        x = x / 2
    elif x.sum() > 100:
        x += 1
    return x


@case
def early_return(x):
    if not (x > 8.9).any():
        return x + 1
    return np.sort(x)


@case
def operators_that_choose(x):
    a, b = x.sum(), x.mean() if len(x) else 0
    return a and b, a or b, min(a, 100), max(a, b, 3), a if 0 < b < 3 else -a


# Types that change


@case
def integer_that_becomes_float32(x):
    total = 0
    for value in x.astype(np.float32):
        if value > 8.9:
            total += value
    return total


@case
def best_starts_as_none(x):
    best = None
    for value in x:
        if best is None or value > best:
            best = value
    return best


# Iterators


@case
def enumerate_zip_and_reversed(x):
    out = np.zeros(len(x))
    for i, (a, b) in enumerate(zip(x, reversed(x[1:])), 1):
        out[i] = a * b + out[i - 1]
    return out


@case
def index_tuples_and_rows(x):
    grid = np.outer(x, np.arange(3.0))
    for i, j in np.ndindex(grid.shape):
        grid[i, j] += i - j
    total = 0
    for a, b, c in grid:
        total += a * b - c
    return total


@case
def sums_of_generator_expressions(x):
    squares = sum(value * value for value in x if value > 1)
    roots = sum((math.sqrt(abs(value)) for value in x), 0.5)
    return squares, roots, sum(i * j for i in range(len(x)) for j in range(i) if x[i] > x[j])


@case
def extremes_of_generator_expressions(x):
    best = np.zeros(len(x))
    for i in range(1, len(x)):
        best[i] = max(best[j] + x[i - j] for j in range(i))
    return best, min(value for value in x if value > 8.9) if len(x) else 0


@case
def searches_of_generator_expressions(x):
    peaks = sum(all(x[j] < x[i] for j in range(i)) for i in range(len(x)))
    is_close = any(abs(a - b) < 1e-3 for i, a in enumerate(x) for b in x[:i] if b > 0)
    return peaks, is_close, any(x.sum() > limit for limit in range(150, 153))


@case
def builtins_on_an_array(x):
    return sum(x), sum(x > 1), max(x), min(x[::-1].astype(np.int8))


MOVES = [(0, 1), (1, 0), (0, -1.5)]


@case
def items_picked_by_data(x):
    across = up = 0
    for value in x:
        step_across, step_up = MOVES[int(value) % 3]
        across, up = (
            across + step_across,
            up + step_up * (1, 2, value)[int(value > 8.9) * 3 - 1 - int(value < 0)],
        )
        up += [0, 1][int(value > 8.9) * 2]
    return across, up


@case
def exit_from_a_loop_over_a_table(x):
    found = 0
    for value in x:
        for low, high in ((0, 1), (2, 2.5), (7, 9)):
            if low < value < high:
                found += high
                break
    return found


# State


class Tank:
    def __init__(self):
        self.level, self.spills, self.history = 0.0, 0, []

    def pour(self, amount):
        self.level += amount
        if self.level > 20:
            self.level, self.spills = 0.0, self.spills + 1
        self.history.append(self.level)


@case
def attributes_of_a_new_object(x):
    tank = Tank()
    for amount in x:
        tank.pour(amount)
    return tank


@case
def cells_and_keys(x):
    calls, totals = 0, {"up": 0.0, "down": 0.0}

    def note(value):
        nonlocal calls
        calls += 1
        if value > 0:
            totals["up"] += value
        else:
            totals["down"] -= value

    for value in x:
        note(value)
    return calls, totals


@case
def array_of_appended_items(x):
    kept, pairs = [], [(0, 0.5)]
    for i, value in enumerate(x):
        if value > 0:
            kept.append(value * 2)
            pairs.append((i, math.sqrt(value)))
    return np.array(kept), len(kept), pairs


@case
def appended_items_beside_another_array(x):
    variances = [1.0]
    for value in x:
        variances.append(0.1 * value**2 + 0.8 * variances[-1])
    return x / np.array(variances)[1:]


@case
def ends_of_a_growing_list(x):
    path, large = [1.0], []
    for value in x:
        path.append(path[-1] * 0.5 + value)
        if value > 5 and len(large) < 9:
            large.append(value if not large else len(path))
    return path, large, path[-1], len(large)


@case
def print_in_a_rare_arm(x):
    for i in range(len(x)):
        if x[i] > 8.5:
            print("large:", i, x[i])
        x[i] *= 2


# Libraries


@case
def errstate_around_a_loop(x):
    with np.errstate(divide="ignore", invalid="ignore"):
        for _ in range(20):
            x = np.log(np.floor(x)) + 3
    return np.isnan(x).sum()


@case
def errstate_that_raises(x):
    y = x + 1
    with np.errstate(divide="raise"):
        return y / np.floor(x * 40)


@case
def scipy_functions(x):
    matrix = np.eye(3) + scipy.special.expit(x.sum())
    y = np.ones(3)
    for _ in range(20):
        y = scipy.linalg.solve(matrix, scipy.special.erf(y))
    return scipy.special.logsumexp(y), scipy.special.gammaln(x + 4)
