"""Kernels as scientists write them, with seeded inputs. The tests and the benchmarks share this table."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Kernel(NamedTuple):
    function: Callable
    make: Callable  # (generator, size) -> arguments
    size: int  # for a run of some tens of milliseconds; every size from 4 up works

    def inputs(self, size=None, seed=0):
        """Fresh arguments, since many kernels work in place."""
        return self.make(np.random.default_rng(seed), size or self.size)


KERNELS = {}


def kernel(make, size):
    def register(function):
        KERNELS[function.__name__] = Kernel(function, make, size)
        return function

    return register


def positive_definite(rng, n):
    a = rng.random((n, n))
    return a @ a.T + n * np.eye(n)


def sparse_rows(rng, n):
    counts = rng.integers(0, 9, n)
    starts = np.concatenate([[0], np.cumsum(counts)]).astype(np.uint32)
    return starts, rng.integers(0, n, counts.sum()).astype(np.uint32), rng.random(counts.sum()), rng.random(n)


def single(rng, *shape):
    return rng.standard_normal(shape, np.float32)


# Stencils


@kernel(lambda rng, n: (100, rng.random(n), rng.random(n)), 50_000)
def jacobi_1d(steps, a, b):
    for _ in range(1, steps):
        b[1:-1] = 0.33333 * (a[:-2] + a[1:-1] + a[2:])
        a[1:-1] = 0.33333 * (b[:-2] + b[1:-1] + b[2:])


@kernel(lambda rng, n: (40, rng.random((n, n)), rng.random((n, n))), 300)
def jacobi_2d(steps, a, b):
    for _ in range(1, steps):
        b[1:-1, 1:-1] = 0.2 * (a[1:-1, 1:-1] + a[1:-1, :-2] + a[1:-1, 2:] + a[2:, 1:-1] + a[:-2, 1:-1])
        a[1:-1, 1:-1] = 0.2 * (b[1:-1, 1:-1] + b[1:-1, :-2] + b[1:-1, 2:] + b[2:, 1:-1] + b[:-2, 1:-1])


@kernel(lambda rng, n: (30, rng.random((n, n, n))), 48)
def heat_3d(steps, u):
    for _ in range(steps):
        centre = u[1:-1, 1:-1, 1:-1]
        u[1:-1, 1:-1, 1:-1] = centre + 0.125 * (
            (u[2:, 1:-1, 1:-1] - 2.0 * centre + u[:-2, 1:-1, 1:-1])
            + (u[1:-1, 2:, 1:-1] - 2.0 * centre + u[1:-1, :-2, 1:-1])
            + (u[1:-1, 1:-1, 2:] - 2.0 * centre + u[1:-1, 1:-1, :-2])
        )
    return u


@kernel(lambda rng, n: (4, rng.random((n, n))), 100)
def seidel_2d(steps, a):
    n = a.shape[0]
    for _ in range(steps):
        for i in range(1, n - 1):
            a[i, 1:-1] += a[i - 1, 1:-1] + a[i, 2:] + a[i + 1, 1:-1]
            for j in range(1, n - 1):
                a[i, j] += a[i, j - 1]
                a[i, j] /= 5.0


@kernel(lambda rng, n: (*rng.random((3, n, n + 1)), rng.random(50)), 250)
def fdtd_2d(ex, ey, hz, source):
    for t in range(len(source)):
        ey[0, :] = source[t]
        ey[1:, :] -= 0.5 * (hz[1:, :] - hz[:-1, :])
        ex[:, 1:] -= 0.5 * (hz[:, 1:] - hz[:, :-1])
        hz[:-1, :-1] -= 0.7 * (ex[:-1, 1:] - ex[:-1, :-1] + ey[1:, :-1] - ey[:-1, :-1])


@kernel(lambda rng, n: (rng.random((n, n)), 60, 0.1), 200)
def periodic_wave(u, steps, courant):
    previous = u.copy()
    for _ in range(steps):
        laplacian = np.roll(u, 1, 0) + np.roll(u, -1, 0) + np.roll(u, 1, 1) + np.roll(u, -1, 1) - 4 * u
        previous, u = u, 2 * u - previous + courant**2 * laplacian
    return u


# Triangular solves and factorisations


@kernel(lambda rng, n: (np.tril(positive_definite(rng, n)), rng.random(n)), 3000)
def triangular_solve(lower, b):
    x = np.empty_like(b)
    for i in range(x.shape[0]):
        x[i] = (b[i] - lower[i, :i] @ x[:i]) / lower[i, i]
    return x


@kernel(lambda rng, n: (positive_definite(rng, n),), 160)
def cholesky(a):
    a[0, 0] = np.sqrt(a[0, 0])
    for i in range(1, a.shape[0]):
        for j in range(i):
            a[i, j] -= np.dot(a[i, :j], a[j, :j])
            a[i, j] /= a[j, j]
        a[i, i] -= np.dot(a[i, :i], a[i, :i])
        a[i, i] = np.sqrt(a[i, i])


@kernel(lambda rng, n: (positive_definite(rng, n),), 120)
def lu(a):
    n = len(a)
    for i in range(n):
        for j in range(i):
            a[i, j] -= a[i, :j] @ a[:j, j]
            a[i, j] /= a[j, j]
        for j in range(i, n):
            a[i, j] -= a[i, :i] @ a[:i, j]


@kernel(lambda rng, n: (rng.random((n + 5, n)),), 100)
def gram_schmidt(a):
    q = np.zeros_like(a)
    r = np.zeros((a.shape[1], a.shape[1]), dtype=a.dtype)
    for k in range(a.shape[1]):
        r[k, k] = np.linalg.norm(a[:, k])
        q[:, k] = a[:, k] / r[k, k]
        for j in range(k + 1, a.shape[1]):
            r[k, j] = np.dot(q[:, k], a[:, j])
            a[:, j] -= q[:, k] * r[k, j]
    return q, r


@kernel(lambda rng, n: (rng.random(n) / n,), 2000)
def durbin(r):
    y = np.empty_like(r)
    alpha, beta = -r[0], 1.0
    y[0] = -r[0]
    for k in range(1, r.shape[0]):
        beta *= 1.0 - alpha * alpha
        alpha = -(r[k] + np.dot(np.flip(r[:k]), y[:k])) / beta
        y[:k] += alpha * np.flip(y[:k])
        y[k] = alpha
    return y


@kernel(lambda rng, n: (rng.random(n), 4 + rng.random(n), rng.random(n), rng.random(n)), 20_000)
def tridiagonal_solve(below, diagonal, above, d):
    n = d.size
    for i in range(1, n):
        w = below[i] / diagonal[i - 1]
        diagonal[i] -= w * above[i - 1]
        d[i] -= w * d[i - 1]
    x = np.zeros(n)
    x[-1] = d[-1] / diagonal[-1]
    for i in range(n - 2, -1, -1):
        x[i] = (d[i] - above[i] * x[i + 1]) / diagonal[i]
    return x


@kernel(lambda rng, n: (positive_definite(rng, n), rng.random(n), min(n // 2, 40)), 800)
def conjugate_gradient(a, b, steps):
    x = np.zeros_like(b)
    residual = b - a @ x
    direction = residual.copy()
    norm = residual @ residual
    for _ in range(steps):
        pushed = a @ direction
        alpha = norm / (direction @ pushed)
        x += alpha * direction
        residual -= alpha * pushed
        norm, old_norm = residual @ residual, norm
        direction = residual + (norm / old_norm) * direction
    return x, norm


# Particles, graphs and sparse matrices


def accelerations(position, mass, softening):
    dx, dy, dz = (position[:, k : k + 1].T - position[:, k : k + 1] for k in range(3))
    inverse_cube = dx**2 + dy**2 + dz**2 + softening**2
    inverse_cube[inverse_cube > 0] = inverse_cube[inverse_cube > 0] ** -1.5
    return np.hstack([(d * inverse_cube) @ mass for d in (dx, dy, dz)])


@kernel(lambda rng, n: (rng.random((n, 1)), *rng.standard_normal((2, n, 3)), 30, 0.01), 200)
def n_body(mass, position, velocity, steps, dt):
    velocity -= np.mean(mass * velocity, axis=0) / np.mean(mass)
    acceleration = accelerations(position, mass, 0.1)
    energy = np.ndarray(steps, dtype=np.float64)
    for step in range(steps):
        velocity += acceleration * dt / 2.0
        position += velocity * dt
        acceleration = accelerations(position, mass, 0.1)
        velocity += acceleration * dt / 2.0
        energy[step] = 0.5 * np.sum(mass * velocity**2)
    return energy


@kernel(sparse_rows, 10_000)
def sparse_product(starts, columns, values, x):
    y = np.empty(starts.size - 1, values.dtype)
    for i in range(starts.size - 1):
        row = slice(starts[i], starts[i + 1])
        y[i] = values[row] @ x[columns[row]]
    return y


@kernel(lambda rng, n: (rng.integers(1, 999, (n, n), np.int32),), 300)
def floyd_warshall(path):
    for k in range(path.shape[0]):
        path[:] = np.minimum(path, np.add.outer(path[:, k], path[k, :]))


# Statistics


@kernel(lambda rng, n: (rng.random(n), rng.random(n), 4), 500_000)
def radial_histogram(data, radius, bins):
    counts = np.histogram(radius, bins)[0]
    totals = np.histogram(radius, bins, weights=data)[0]
    return totals / np.maximum(counts, 1)


@kernel(lambda rng, n: (rng.random((n + 20, n)),), 500)
def correlation(data):
    rows, columns = data.shape
    deviation = np.std(data, axis=0)
    deviation[deviation <= 0.1] = 1.0
    data -= np.mean(data, axis=0)
    data /= np.sqrt(rows) * deviation
    result = np.eye(columns, dtype=data.dtype)
    for i in range(columns - 1):
        result[i + 1 :, i] = result[i, i + 1 :] = data[:, i] @ data[:, i + 1 :]
    return result


@kernel(lambda rng, n: (rng.random((n, 2)), 3, 20), 10_000)
def k_means(points, k, steps):
    centres = points[:k].copy()
    for _ in range(steps):
        labels = ((points[:, None, :] - centres[None, :, :]) ** 2).sum(axis=2).argmin(axis=1)
        totals = np.zeros_like(centres)
        np.add.at(totals, labels, points)
        centres = totals / np.maximum(np.bincount(labels, minlength=k), 1)[:, None]
    return centres


# Fourier transforms


@kernel(lambda rng, n: (rng.random(1 << n.bit_length()) + 0j, n.bit_length()), 100_000)
def stockham_fft(x, stages):
    n = 2**stages
    rows, columns = np.mgrid[0:2, 0:2]
    butterfly = np.exp(-2.0j * np.pi * rows * columns / 2)
    y = x.copy()
    for stage in range(stages):
        done, left = 2**stage, 2 ** (stages - stage - 1)
        permuted = np.transpose(np.reshape(y, (done, 2, left)), axes=(1, 0, 2))
        i, j = np.mgrid[0:2, 0:done]
        twiddles = np.exp(-2.0j * np.pi * i * j / (2 * done))
        twiddled = np.reshape(permuted, (n,)) * np.repeat(twiddles.reshape(2 * done), left)
        y[:] = np.reshape(butterfly @ np.reshape(twiddled, (2, n // 2)), (n,))
    return y


@kernel(lambda rng, n: (rng.random(n), 50, 1e-3), 16_384)
def spectral_diffusion(u, steps, dt):
    k = 2 * np.pi * np.fft.rfftfreq(u.size)
    for _ in range(steps):
        u = np.fft.irfft(np.fft.rfft(u + dt * u * (1 - u)) * np.exp(-dt * k**2), n=u.size)
    return u


# Neural networks


def relu(x):
    return np.maximum(x, 0)


def softmax(x):
    exponentials = np.exp(x - np.max(x, axis=-1, keepdims=True))
    return exponentials / np.sum(exponentials, axis=-1, keepdims=True)


@kernel(lambda rng, n: (single(rng, 4, n, n, 3), single(rng, 3, 3, 3, 8), single(rng, 8)), 40)
def convolution(images, weights, bias):
    k = weights.shape[0]
    batch, height, width, _ = images.shape
    output = np.empty((batch, height - k + 1, width - k + 1, weights.shape[3]), dtype=np.float32)
    for i in range(height - k + 1):
        for j in range(width - k + 1):
            window = images[:, i : i + k, j : j + k, :, np.newaxis]
            output[:, i, j, :] = np.sum(window * weights[np.newaxis], axis=(1, 2, 3))
    return relu(output + bias)


@kernel(lambda rng, n: (single(rng, n, n), [(single(rng, n, n) / n, single(rng, n)) for _ in range(3)]), 700)
def dense_layers(x, layers):
    for weights, bias in layers[:-1]:
        x = relu(x @ weights + bias)
    weights, bias = layers[-1]
    return softmax(x @ weights + bias)


@kernel(lambda rng, n: tuple(single(rng, 3, 4, n, 16)), 400)
def attention(queries, keys, values):
    scores = np.einsum("hqd,hkd->hqk", queries, keys) / queries.shape[-1] ** 0.5
    is_visible = np.tril(np.ones(scores.shape[1:], dtype=bool))
    return softmax(np.where(is_visible, scores, -np.inf)) @ values


# Iterations under masks


@kernel(lambda rng, n: (n, 60), 250)
def mandelbrot(n, steps):
    c = np.linspace(-2.25, 0.75, n) + np.linspace(-1.25, 1.25, n)[:, None] * 1j
    counts = np.zeros(c.shape, dtype=np.int64)
    z = np.zeros(c.shape, dtype=np.complex128)
    for step in range(steps):
        inside = np.less(abs(z), 2.0)
        counts[inside] = step
        z[inside] = z[inside] ** 2 + c[inside]
    counts[counts == steps - 1] = 0
    return z, counts


@kernel(lambda rng, n: (rng.random(n) * 6, rng.random(n) * 0.9, 25), 50_000)
def kepler(mean_anomaly, eccentricity, steps):
    anomaly = mean_anomaly.copy()
    for _ in range(steps):
        error = anomaly - eccentricity * np.sin(anomaly) - mean_anomaly
        active = np.abs(error) > 1e-12
        anomaly[active] -= error[active] / (1 - eccentricity[active] * np.cos(anomaly[active]))
    return anomaly


# Only BLAS


@kernel(lambda rng, n: tuple(rng.random((3, n, n))), 800)
def matrix_product(a, b, c):
    c[:] = 1.5 * a @ b + 1.2 * c


@kernel(lambda rng, n: (rng.random((n, n)), rng.random(n)), 3500)
def normal_equations(a, x):
    return (a @ x) @ a


@kernel(lambda rng, n: (positive_definite(rng, n), rng.random((n, n))), 600)
def linear_solve(a, b):
    return np.linalg.solve(a, b)


# Rows of matrices


@kernel(lambda rng, n: tuple(rng.random((2, n, n))), 110)
def symmetric_update(c, a):
    for i in range(a.shape[0]):
        c[i, : i + 1] *= 1.2
        for k in range(a.shape[1]):
            c[i, : i + 1] += 1.5 * a[i, k] * a[: i + 1, k]


@kernel(lambda rng, n: (positive_definite(rng, n),), 400)
def elimination(a):
    for k in range(len(a) - 1):
        a[k + 1 :, k] /= a[k, k]
        a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])


@kernel(lambda rng, n: (rng.random((n, n)), 5), 300)
def alternating_sweeps(u, steps):
    n = len(u)
    p, q = np.zeros((n, n)), np.ones((n, n))
    for _ in range(steps):
        for j in range(1, n - 1):
            p[1:-1, j] = 0.4 / (1.8 - 0.4 * p[1:-1, j - 1])
            q[1:-1, j] = (0.2 * u[j, :-2] + 0.6 * u[j, 1:-1] + 0.4 * q[1:-1, j - 1]) / (
                1.8 - 0.4 * p[1:-1, j - 1]
            )
        for j in range(n - 2, 0, -1):
            u[j, 1:-1] = p[1:-1, j] * u[j + 1, 1:-1] + q[1:-1, j]


# Distances, images and chains


@kernel(lambda rng, n: (rng.random((n, 3)),), 900)
def pairwise_distances(points):
    return np.sqrt(((points[:, None, :] - points[None, :, :]) ** 2).sum(axis=-1))


@kernel(lambda rng, n: (rng.integers(0, 256, (n, n), np.uint8),), 1600)
def edge_detection(image):
    f = image.astype(np.float32)
    across = f[:-2, 2:] + 2 * f[1:-1, 2:] + f[2:, 2:] - f[:-2, :-2] - 2 * f[1:-1, :-2] - f[2:, :-2]
    down = f[2:, :-2] + 2 * f[2:, 1:-1] + f[2:, 2:] - f[:-2, :-2] - 2 * f[:-2, 1:-1] - f[:-2, 2:]
    return np.minimum(np.sqrt(across * across + down * down), 255).astype(np.uint8)


@kernel(lambda rng, n: (rng.integers(0, 2, (n, n), np.uint8), 60), 400)
def game_of_life(cells, steps):
    for _ in range(steps):
        rows = cells[:-2] + cells[1:-1] + cells[2:]
        near = rows[:, :-2] + rows[:, 1:-1] + rows[:, 2:] - cells[1:-1, 1:-1]
        cells[1:-1, 1:-1] = (near == 3) | ((near == 2) & (cells[1:-1, 1:-1] == 1))


@kernel(lambda rng, n: tuple(rng.random((4, n))), 1_000_000)
def arc_distance(theta1, phi1, theta2, phi2):
    h = np.sin((theta2 - theta1) / 2) ** 2 + np.cos(theta1) * np.cos(theta2) * np.sin((phi2 - phi1) / 2) ** 2
    return 2 * np.arctan2(np.sqrt(h), np.sqrt(1 - h))


@kernel(lambda rng, n: (single(rng, n, n), single(rng, n)), 2000)
def layer_norm(x, gain):
    centred = x - x.mean(axis=-1, keepdims=True)
    return gain * centred / np.sqrt((centred * centred).mean(axis=-1, keepdims=True) + 1e-5)


# Scalar loops


@kernel(lambda rng, n: (rng.random((n, 3)),), 200)
def pair_energy(points):
    energy = 0.0
    for i in range(len(points)):
        for j in range(i):
            r2 = 0.01
            for axis in range(3):
                r2 += (points[i, axis] - points[j, axis]) ** 2
            s6 = (0.01 / r2) ** 3
            energy += 4 * (s6 * s6 - s6)
    return energy


@kernel(lambda rng, n: (rng.random((n, n)), rng.random((3, 3))), 110)
def scalar_filter(image, weights):
    out = np.zeros((image.shape[0] - 2, image.shape[1] - 2))
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            for di in range(3):
                for dj in range(3):
                    out[i, j] += weights[di, dj] * image[i + di, j + dj]
    return out


@kernel(lambda rng, n: tuple(rng.random((2, n, n))), 50)
def scalar_matrix_product(a, b):
    c = np.zeros_like(a)
    for i in range(len(a)):
        for k in range(len(a)):
            for j in range(len(a)):
                c[i, j] += a[i, k] * b[k, j]
    return c


# Dynamic programming, and other branches on data


@kernel(lambda rng, n: (rng.integers(1, 30, n), rng.integers(1, 99, n), 5 * n), 150)
def knapsack(weights, values, room):
    best = np.zeros(room + 1, np.int64)
    for item in range(len(weights)):
        for size in range(room, weights[item] - 1, -1):
            best[size] = max(best[size], best[size - weights[item]] + values[item])
    return best[room]


@kernel(lambda rng, n: (rng.integers(0, 4, n), rng.integers(0, 4, n)), 150)
def common_subsequence(a, b):
    table = np.zeros((len(a) + 1, len(b) + 1), np.int32)
    for i in range(len(a)):
        for j in range(len(b)):
            if a[i] == b[j]:
                table[i + 1, j + 1] = table[i, j] + 1
            else:
                table[i + 1, j + 1] = max(table[i, j + 1], table[i + 1, j])
    return table[-1, -1]


@kernel(lambda rng, n: (positive_definite(rng, n), 1e-12), 1000)
def power_iteration(a, tolerance):
    v, change = np.ones(len(a)), 1.0
    while change > tolerance:
        w = a @ v
        w /= np.linalg.norm(w)
        change, v = np.abs(w - v).max(), w
    return v
