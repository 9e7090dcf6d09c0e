"""Loops in each kind of place that a call has to be able to leave from. `log` shows what handlers found."""

import contextlib
import functools

import numpy as np

CASES = {}


def case(innermost="", comes_back=True):
    """`innermost` names the frame that the loop is in, if that is another function's."""

    def register(function):
        CASES[function.__name__] = function, innermost or function.__name__, comes_back
        return function

    return register


@case()
def in_try(x, log):
    total = 0.0
    try:
        for i in range(len(x)):
            total += x[i]
            x[i] = total
    except TimeoutError:
        return "stopped", total
    finally:
        log.append(total)
    return total


@case()
def while_in_try(x, log):
    steps = 0
    try:
        while x[0] < 13:
            x += 1
            steps += 1
    finally:
        log.append(steps)


@case()
def changes_objects_in_try(x, log):
    try:
        for i in range(len(x)):
            log.append(x[i] * 2)
            x[i] = 0
    except TimeoutError:
        return len(log)


@case()
def after_a_search(x, log):
    generator = np.random.default_rng(0)
    try:
        for i in range(len(x)):
            if any(each > generator.random() for each in x):
                print(i)
    except TimeoutError:
        return "stopped"


@case()
def after_a_sum_in_an_errstate(x, log):
    count = 2
    try:
        for i in range(len(x)):
            with np.errstate(all="ignore"):
                x[0] += 1
                total = sum(k * 2 for k in range(count % 5)) % 97
            count = (i * int(x[2]) + 1) % 97
    except TimeoutError:
        return count
    return total


@case()
def bound_by_the_last_pass(x, log):
    try:
        for i in range(1, len(x)):
            x[i] += 1
            loss = x[i] * 2
    except TimeoutError:
        log.append(i)
        log.append(loss)
    return loss


@case()
def nested(x, log):
    total = 0
    try:
        for i in range(10):
            for j in range(i // 4):
                total += i * j
            x[i] = total
    finally:
        log.append(total)


@case()
def over_several_iterators(x, log):
    for number, (a, b, c) in enumerate(zip(x, reversed(x), range(100, 0, -3), strict=False), 5):
        log.append(number * a - b + c)


@case()
def over_a_list(x, log):
    total = 0.0
    for index, (item, other) in enumerate(zip(NUMBERS, reversed(NUMBERS), strict=True)):
        total += item / other * x[1]
        if index == 11:
            break
    return total


NUMBERS = [n + 0.5 for n in range(40)]


@case(comes_back=False)
def over_indices(x, log):
    for i, j, k in np.ndindex(2, 3, 2):
        log.append(i * 100 + j * 10 + k + x[0])


def _running_total(x):
    for i in range(1, len(x)):
        x[i] += x[i - 1]
    return x[-1]


@case("_running_total")
def in_the_last_call_of_a_try(x, log):
    try:
        return _running_total(x)
    except TimeoutError:
        return "stopped"


@case()
def in_a_comprehension(x, log):
    value = "outer"
    return value, [value * 2 for value in x if value > 1]


@case()
def with_a_closure_and_a_new_object(x, log):
    count, totals = 0, {"sum": 0.0}

    def add(value):
        nonlocal count
        count += 1
        totals["sum"] += value

    try:
        for value in x:
            add(value)
    finally:
        log.append((count, totals))


def _fill(x, log, start=0):
    try:
        for i in range(start, len(x)):
            x[i] = x[i - 1] + 2
        return i
    finally:
        log.append(x.sum())


@case("_fill")
def in_a_helper(x, log):
    try:
        return [1, 2 * _fill(x, log, start=1)]
    except TimeoutError:
        return "caught by the caller"


class Filler:
    def __init__(self, x):
        self.total = 0.0
        for value in x:
            self.total += value

    def __call__(self, x):
        for i in range(len(x)):
            x[i] += self.total
        return self.total


@case("__init__")
def in_a_constructor(x, log):
    return Filler(x).total


@case("__call__")
def behind_a_partial_and_a_callable(x, log):
    return functools.partial(Filler([1.0]), x)() + 1


@case()
def in_an_errstate(x, log):
    with np.errstate(divide="ignore"):
        for i in range(len(x)):
            x[i] = 1 / (x[i] * 0)
        log.append(x[0] / 0.0)
    return x.max()


@case()
def in_a_with_block(x, log):
    with contextlib.suppress(TimeoutError):
        for i in range(len(x)):
            x[i] = -i
    return x.sum()


@case(comes_back=False)
def in_an_except_block(x, log):
    try:
        {}["missing"]
    except KeyError as error:
        for i in range(len(x)):
            x[i] += 1
        return error.args, x[0]


@case("<genexpr>", comes_back=False)
def in_a_sum(x, log):
    return 1 + sum(value * value for value in x)


@case("<genexpr>", comes_back=False)
def in_a_compensated_sum(x, log):
    return sum((float(value) * 1e16 if i % 3 == 0 else 0.1) * (-1) ** (i % 2) for i, value in enumerate(x))


@case("<genexpr>", comes_back=False)
def in_an_extreme(x, log):
    return max(abs(value - 4) for value in x), min(abs(value - 4) for value in x)


@case("<genexpr>", comes_back=False)
def in_a_search(x, log):
    return any(value > 10 for value in x), all(value < 20 for value in x)


def _rounds(x):
    for number in range(2):
        for i in range(10):
            x[i] += number + 1
        yield number


@case("_rounds", comes_back=False)
def in_a_generator(x, log):
    total = 0
    for number in _rounds(x):
        total += number + x[0]
    return total


@case()
def beside_a_suspended_generator(x, log):
    for factor in (each * 2 for each in (1, 2)):
        for i in range(len(x)):
            x[i] *= factor
