"""A bug that the traceback alone doesn't explain. See the values with:

frametools run examples/crash.py
"""

RATES = {"EUR": 1.08, "GBP": 1.27}


class Order:
    def __init__(self, amount, currency, api_key):
        self.amount, self.currency, self.api_key = amount, currency, api_key

    def in_dollars(self):
        return self.amount * RATES[self.currency]


def revenue(orders):
    total = 0
    for order in orders:
        total += order.in_dollars()
    return total


revenue([Order(20, "EUR", "k-20391-a"), Order(35, "gbp", "k-88112-c")])
