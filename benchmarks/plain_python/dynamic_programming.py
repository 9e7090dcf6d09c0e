"""Dynamic programming, in tables and in a cache."""

import functools
import random


def knapsack(items, capacity):
    n = len(items)
    dp = [[0] * (capacity + 1) for _ in range(n + 1)]
    for i in range(1, n + 1):
        weight, value = items[i - 1]
        for w in range(capacity + 1):
            if weight <= w:
                dp[i][w] = max(dp[i - 1][w], dp[i - 1][w - weight] + value)
            else:
                dp[i][w] = dp[i - 1][w]
    chosen, w = [], capacity
    for i in range(n, 0, -1):
        if dp[i][w] != dp[i - 1][w]:
            chosen.append(i - 1)
            w -= items[i - 1][0]
    return dp[n][capacity], chosen[::-1]


def case_knapsack():
    r = random.Random(0)
    return knapsack, ([(r.randint(5, 90), r.randint(10, 500)) for _ in range(120)], 2000)


def longest_common_subsequence(a, b):
    m, n = len(a), len(b)
    table = [[0 for _ in range(n + 1)] for _ in range(m + 1)]
    for i in range(1, m + 1):
        for j in range(1, n + 1):
            if a[i - 1] == b[j - 1]:
                table[i][j] = table[i - 1][j - 1] + 1
            else:
                table[i][j] = max(table[i - 1][j], table[i][j - 1])
    result = ""
    while m > 0 and n > 0:
        if a[m - 1] == b[n - 1]:
            result = a[m - 1] + result
            m -= 1
            n -= 1
        elif table[m - 1][n] >= table[m][n - 1]:
            m -= 1
        else:
            n -= 1
    return result


def case_common_subsequence():
    r = random.Random(0)
    return longest_common_subsequence, tuple("".join(r.choices("ACGT", k=520)) for _ in "ab")


def ways_to_pay(coins, amounts):
    @functools.cache
    def count(index, remaining):
        if remaining == 0:
            return 1
        if remaining < 0 or index == len(coins):
            return 0
        return count(index, remaining - coins[index]) + count(index + 1, remaining)

    return [count(0, amount) for amount in amounts]


def case_cached_coin_change():
    return ways_to_pay, ([200, 100, 50, 20, 10, 5, 2, 1], list(range(15_000)))
