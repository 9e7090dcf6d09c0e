"""Look inside a paused generator and a crashed function, without changing either."""

import frametools


def running_mean(readings):
    total = 0
    for count, reading in enumerate(readings, start=1):
        total += reading
        yield total / count


def unit_price(order):
    cost, quantity = order
    return cost / quantity


means = running_mean([3, 5, 10, 2])
next(means), next(means)
print("paused:", frametools.get_locals(means))
(loop,) = frametools.snapshot(means).loops
print(f"at item {loop.position} of {loop.total}")

try:
    unit_price((12, 0))
except ZeroDivisionError as error:
    crashed = frametools.walk(error)[-1]
    print(f"{crashed.code.co_name} crashed with", crashed.locals)
