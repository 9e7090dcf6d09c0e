"""A slow job that knows nothing of frametools. Watch its progress from outside:

python examples/slow_loop.py & frametools watch $! --every 0.5
"""

import time


def import_orders(orders):
    revenue = 0
    for order in orders:
        revenue += order["price"]
        if order["id"] % 100 == 0:
            time.sleep(0.02)  # commit a batch
    return revenue


print("revenue:", import_orders([{"id": n, "price": n % 7} for n in range(10_000)]))
