"""Programs as people write them, with seeded inputs. The tests and the benchmarks share this table."""

import math
import random
from collections.abc import Callable
from decimal import Decimal
from typing import NamedTuple

import numpy as np
import scipy.linalg
import scipy.special


class Program(NamedTuple):
    function: Callable
    make: Callable  # generator -> arguments
    is_captured: bool = True

    def inputs(self):
        random.seed(0)
        np.random.seed(0)
        return self.make(np.random.default_rng(0))


PROGRAMS = {}


def program(make, is_captured=True):
    def register(function):
        PROGRAMS[function.__name__] = Program(function, make, is_captured)
        return function

    return register


def lorenz(t, y, sigma=10.0, rho=28.0, beta=8 / 3):
    return np.array([sigma * (y[1] - y[0]), y[0] * (rho - y[2]) - y[1], y[0] * y[1] - beta * y[2]])


def rk4_step(f, t, y, h):
    k1 = f(t, y)
    k2 = f(t + h / 2, y + h / 2 * k1)
    k3 = f(t + h / 2, y + h / 2 * k2)
    k4 = f(t + h, y + h * k3)
    return y + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)


@program(lambda rng: (np.array([1.0, 1.0, 1.0]), 10.0, 1e-8))
def integrate(y0, t_end, tol):
    t, h, y = 0.0, 0.01, y0.copy()
    ts = [t]
    while t < t_end:
        h = min(h, t_end - t)
        big = rk4_step(lorenz, t, y, h)
        small = rk4_step(lorenz, t + h / 2, rk4_step(lorenz, t, y, h / 2), h / 2)
        err = np.max(np.abs(big - small))
        if err < tol:
            t += h
            y = small
            ts.append(t)
        h *= min(2.0, max(0.2, 0.9 * (tol / (err + 1e-300)) ** 0.2))
    return np.array(ts), y


def laplace(p):
    q = 2.01 * p
    q[1:] -= p[:-1]
    q[:-1] -= p[1:]
    return q


@program(lambda rng: (rng.normal(size=2000),))
def cg(b, tol=1e-10, maxiter=2000):
    x = np.zeros_like(b)
    r = b - laplace(x)
    p = r.copy()
    rs = r @ r
    for i in range(maxiter):  # noqa: B007  (it is returned)
        Ap = laplace(p)
        alpha = rs / (p @ Ap)
        x += alpha * p
        r -= alpha * Ap
        rs_new = r @ r
        if np.sqrt(rs_new) < tol:
            break
        p = r + (rs_new / rs) * p
        rs = rs_new
    return x, i


@program(lambda rng: (rng.choice([-1, 1], (32, 32)), 0.4, 15000, 1))
def ising(spins, beta, steps, seed):
    rng = np.random.default_rng(seed)
    n = spins.shape[0]
    accepted = 0
    for _ in range(steps):
        i = rng.integers(0, n)
        j = rng.integers(0, n)
        nb = spins[(i + 1) % n, j] + spins[i - 1, j] + spins[i, (j + 1) % n] + spins[i, j - 1]
        dE = 2 * spins[i, j] * nb
        if dE <= 0 or rng.random() < np.exp(-beta * dE):
            spins[i, j] *= -1
            accepted += 1
    return accepted / steps


@program(lambda rng: (rng.normal(size=300), rng.normal(size=300)))
def dtw(a, b):
    n, m = len(a), len(b)
    D = np.full((n + 1, m + 1), np.inf)
    D[0, 0] = 0
    for i in range(1, n + 1):
        for j in range(1, m + 1):
            cost = abs(a[i - 1] - b[j - 1])
            D[i, j] = cost + min(D[i - 1, j], D[i, j - 1], D[i - 1, j - 1])
    return D[n, m]


def market(rng):
    prices = 100 * np.exp(rng.normal(0, 0.001, 60000).cumsum())
    prices[50::97] = np.nan
    return prices, rng.normal(size=60000)


@program(market)
def backtest(prices, signals, stop=0.02):
    cash, pos, entry, trades = 1000.0, 0.0, 0.0, 0
    equity = np.zeros(len(prices))
    for i, (p, s) in enumerate(zip(prices, signals, strict=False)):
        if np.isnan(p):
            continue
        if pos == 0 and s > 1:
            pos, entry, cash = cash / p, p, 0.0
            trades += 1
        elif pos > 0 and (s < -1 or p < entry * (1 - stop)):
            cash, pos = pos * p, 0.0
        equity[i] = cash + pos * p
        if equity[i] < 10:
            break
    return equity, trades


@program(lambda rng: (rng.integers(0, 256, (2000, 2000), dtype=np.uint8),))
def unsharp(img, amount=1.5):
    f = img.astype(np.float32)
    p = np.pad(f, 1, mode="edge")
    blur = (p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:] + 4 * f) / 8
    return np.clip(f + amount * (f - blur), 0, 255).astype(np.uint8)


class Particles:
    def __init__(self, n):
        rng = np.random.default_rng(0)
        self.pos, self.vel = rng.random((n, 3)), np.zeros((n, 3))
        self.mass, self.dt, self.time = rng.random(n), 1e-4, 0.0

    def accelerations(self):
        d = self.pos[None, :, :] - self.pos[:, None, :]
        r2 = (d**2).sum(axis=-1) + 0.01
        return (d * (self.mass / r2**1.5)[:, :, None]).sum(axis=1)

    def step(self):
        self.vel += self.dt * self.accelerations()
        self.pos = self.pos + self.dt * self.vel
        self.time += self.dt

    def run(self, steps):
        for _ in range(steps):
            self.step()
        return self.pos, self.time


PROGRAMS["particles"] = Program(Particles.run, lambda rng: (Particles(20), 2000))


@program(lambda rng: (rng.normal(size=200_000),))
def positive_total(x):
    total = 0.0
    for i in range(len(x)):
        if x[i] >= 0:
            total += x[i]
    return total


@program(lambda rng: (np.sin(np.linspace(0, 9, 40_002)), np.zeros(40_000)))
def ripple(height, speed):
    for _ in range(60):
        slope = height[2:] - height[:-2]
        bend = height[2:] + height[:-2] - 2 * height[1:-1]
        drag = speed * speed * speed
        speed += 0.1 * bend - 0.01 * drag + 0.001 * slope
        height[1:-1] += 0.1 * speed


@program(lambda rng: (90, 100))
def escape_times(size, limit):
    counts = np.zeros((size, size), int)
    for i, j in np.ndindex(size, size):
        c = complex(-2 + 3 * j / size, -1.5 + 3 * i / size)
        z, n = 0j, 0
        while abs(z) <= 2 and n < limit:
            z = z * z + c
            n += 1
        counts[i, j] = n
    return counts


@program(lambda rng: (rng, 20_000, 0.3, 0.1))
def epidemic(rng, people, infection, recovery):
    s, i, t = people - 20, 20, 0.0
    history = []
    while i > 0:
        catching, healing = infection * s * i / people, recovery * i
        t += rng.exponential(1 / (catching + healing))
        if rng.random() < catching / (catching + healing):
            s, i = s - 1, i + 1
        else:
            i -= 1
        history.append((t, i))
    return history


@program(lambda rng: (300_000,))
def monte_carlo_pi(samples):
    inside = 0
    for _ in range(samples):
        x, y = random.random(), random.random()
        if x * x + y * y < 1:
            inside += 1
    return 4 * inside / samples


@program(lambda rng: (500, 100))
def barrier_option(paths, steps):
    payoffs = []
    for _ in range(paths):
        price = 100.0
        for _ in range(steps):
            price *= math.exp(0.0001 + 0.02 * np.random.randn())
            if price < 70:
                payoffs.append(0.0)
                break
        else:
            payoffs.append(max(price - 100, 0.0))
    return np.mean(payoffs)


@program(lambda rng: (10_000,))
def longest_collatz(limit):
    best, best_start = 0, None
    for start in range(1, limit):
        n, steps = start, 0
        while n != 1:
            n = n // 2 if n % 2 == 0 else 3 * n + 1
            steps += 1
        if steps > best:
            best, best_start = steps, start
    return best_start, best


@program(lambda rng: (rng.normal(size=(3000, 2)).cumsum(axis=0),))
def kalman_filter(readings):
    f, q, r = np.array([[1.0, 0.1], [0.0, 1.0]]), 0.01 * np.eye(2), np.eye(2)
    x, p = np.zeros(2), np.eye(2)
    track = np.empty_like(readings)
    for step, z in enumerate(readings):
        x, p = f @ x, f @ p @ f.T + q
        gain = p @ np.linalg.inv(p + r)
        x, p = x + gain @ (z - x), (np.eye(2) - gain) @ p
        track[step] = x
    return track


class Neuron:
    def __init__(self):
        self.voltage, self.resting, self.spikes = -65.0, 0, []

    def step(self, time, current):
        if self.resting > 0:
            self.resting -= 1
            return
        self.voltage += 0.1 * (-(self.voltage + 65) + 10 * current) / 10
        if self.voltage > -50:
            self.voltage, self.resting = -70.0, 20
            self.spikes.append(time)


@program(lambda rng: (Neuron(), rng.normal(2, 1, 100_000)))
def integrate_and_fire(neuron, currents):
    for time, current in enumerate(currents):
        neuron.step(time, current)
    return len(neuron.spikes)


def implied_volatility(price, strike):
    low, high = 0.01, 2.0
    while high - low > 1e-9:
        sigma = (low + high) / 2
        d = (math.log(100 / strike) + sigma**2 / 2) / sigma
        if 100 * scipy.special.ndtr(d) - strike * scipy.special.ndtr(d - sigma) > price:
            high = sigma
        else:
            low = sigma
    return sigma


@program(lambda rng: (rng.uniform(12, 20, 1000), rng.uniform(90, 110, 1000)))
def volatility_smile(prices, strikes):
    return np.array(
        [implied_volatility(price, strike) for price, strike in zip(prices, strikes, strict=False)]
    )


@program(lambda rng: (rng.normal(size=(400, 5)), rng.integers(0, 2, 400)))
def logistic_regression(x, labels):
    weights, losses = np.zeros(x.shape[1]), []
    for _ in range(3000):
        p = 1 / (1 + np.exp(-x @ weights))
        with np.errstate(divide="ignore"):
            losses.append(-np.mean(labels * np.log(p) + (1 - labels) * np.log(1 - p)))
        gradient = x.T @ (p - labels) / len(labels)
        if np.linalg.norm(gradient) < 1e-9:
            break
        weights -= 0.01 * gradient
    return weights, losses


@program(lambda rng: (rng.random(700),))
def insertion_sort(values):
    for i in range(1, len(values)):
        value, j = values[i], i - 1
        while j >= 0 and values[j] > value:
            values[j + 1] = values[j]
            j -= 1
        values[j + 1] = value
    return values


@program(lambda rng: (rng.gamma(0.5, 8, 100_000).tolist(), {"storage": 50.0, "spilled": 0.0}))
def reservoir(rainfall, state):
    flows = []
    for rain in rainfall:
        state["storage"] += rain
        if state["storage"] > 120:
            state["spilled"] += state["storage"] - 120
            state["storage"] = 120.0
        outflow = 0.01 * state["storage"] ** 1.3
        state["storage"] -= outflow
        flows.append(outflow)
    return np.array(flows)


@program(lambda rng: (np.sin(np.linspace(0, 3, 200)), 1500))
def implicit_diffusion(u, steps):
    bands = np.array([[-0.5], [2.0], [-0.5]]) * np.ones(len(u))
    for _ in range(steps):
        u = scipy.linalg.solve_banded((1, 1), bands, u + 0.01 * u * (1 - u))
    return u


# These can't be captured, and should cost no more than they do in plain Python.


@program(lambda rng: (rng.integers(0, 1000, 100_000),), is_captured=False)
def count_distinct(values):
    counts = {}
    for value in values:
        counts[value] = counts.get(value, 0) + 1
    return len(counts)


@program(lambda rng: (rng.random(30_000),), is_captured=False)
def exact_total(amounts):
    total = Decimal(0)
    for i in range(len(amounts)):
        total += Decimal(float(amounts[i] * 100))
    return total


@program(lambda rng: (24,), is_captured=False)
def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)
