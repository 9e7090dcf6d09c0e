"""Sieves and simulations."""

# Python 3.9's zip has no `strict`.
# ruff: noqa: B905

import bisect
import itertools
import math
import random


def small_primes(limit):
    is_prime = [True] * (limit + 1)
    p = 2
    while p * p <= limit:
        if is_prime[p]:
            for multiple in range(p * p, limit + 1, p):
                is_prime[multiple] = False
        p += 1
    return [n for n in range(2, limit + 1) if is_prime[n]]


def primes_between(low, high):
    segment = bytearray([1]) * (high - low)
    for p in small_primes(math.isqrt(high)):
        first = max(p * p, (low + p - 1) // p * p)
        for multiple in range(first, high, p):
            segment[multiple - low] = 0
    return [low + i for i, flag in enumerate(segment) if flag]


def case_sieves():
    """One in a list finds the primes that another, in a bytearray, strikes out with."""
    return primes_between, (10**11, 10**11 + 130_000)


def life(grid, generations):
    height, width = len(grid), len(grid[0])
    for _ in range(generations):
        new = [[0] * width for _ in range(height)]
        for y in range(height):
            for x in range(width):
                neighbours = sum(
                    grid[(y + dy) % height][(x + dx) % width]
                    for dy in (-1, 0, 1)
                    for dx in (-1, 0, 1)
                    if dx or dy
                )
                if neighbours == 3 or (neighbours == 2 and grid[y][x]):
                    new[y][x] = 1
        grid = new
    return grid


def case_game_of_life():
    r = random.Random(0)
    return life, ([r.choices([0, 1], k=50) for _ in range(50)], 12)


def entry(i, j):
    return 1.0 / ((i + j) * (i + j + 1) // 2 + i + 1)


def times(vector):
    return [sum(entry(i, j) * x for j, x in enumerate(vector)) for i in range(len(vector))]


def transposed_times(vector):
    result = []
    for i in range(len(vector)):
        total = 0.0
        for j, x in enumerate(vector):
            total += entry(j, i) * x
        result.append(total)
    return result


def spectral_norm(n):
    u = [1.0] * n
    for _ in range(10):
        v = transposed_times(times(u))
        u = transposed_times(times(v))
    above = below = 0.0
    for a, b in zip(u, v):
        above += a * b
        below += b * b
    return math.sqrt(above / below)


def case_spectral_norm():
    return spectral_norm, (80,)


def simulate(bodies, dt, steps):
    pairs = list(itertools.combinations(bodies, 2))
    for _ in range(steps):
        for (place1, speed1, mass1), (place2, speed2, mass2) in pairs:
            x1, y1, z1 = place1
            x2, y2, z2 = place2
            dx, dy, dz = x2 - x1, y2 - y1, z2 - z1
            pull = dt / (dx**2 + dy**2 + dz**2) ** 1.5
            speed1[0] += dx * mass2 * pull
            speed1[1] += dy * mass2 * pull
            speed1[2] += dz * mass2 * pull
            speed2[0] -= dx * mass1 * pull
            speed2[1] -= dy * mass1 * pull
            speed2[2] -= dz * mass1 * pull
        for place, (vx, vy, vz), _mass in bodies:
            place[0] += vx * dt
            place[1] += vy * dt
            place[2] += vz * dt
    return sum(0.5 * mass * (vx * vx + vy * vy + vz * vz) for _, (vx, vy, vz), mass in bodies)


def case_n_body():
    sun = ([0.0, 0.0, 0.0], [0.0, 0.0, 0.0], 1.0)
    planets = [([far, 0.0, 0.01 * far], [0.0, far**-0.5, 0.0], 1e-4) for far in (1.0, 2.0, 3.5, 6.0)]
    return simulate, ([sun, *planets], 0.01, 6000)


def escape_time(c, limit):
    z = 0j
    for n in range(limit):
        if abs(z) > 2:
            return n
        z = z * z + c
    return limit


def mandelbrot(width, height, limit=60):
    return [
        [escape_time(complex(-2 + 3 * x / width, -1 + 2 * y / height), limit) for x in range(width)]
        for y in range(height)
    ]


def case_mandelbrot():
    return mandelbrot, (180, 120)


def risk_of_ruin(outcomes, chances, trials, seed):
    random.seed(seed)
    cumulative = list(itertools.accumulate(chances))
    ruined, total = 0, 0.0
    for _ in range(trials):
        wealth = 100.0
        for _ in range(50):
            outcome = outcomes[bisect.bisect(cumulative, random.random() * cumulative[-1])]
            wealth += outcome * random.uniform(0.5, 1.5)
            if wealth <= 0:
                ruined += 1
                break
        total += wealth
    return ruined / trials, total / trials


def case_monte_carlo():
    return risk_of_ruin, ([-40, -10, -2, 3, 12, 50], [2, 20, 30, 30, 16, 2], 3000, 0)
