"""Follows a small training loop, and prints which variables changed between steps."""

from dataclasses import dataclass

import frametools


@dataclass
class Config:
    lr: float = 0.125
    decay_after: int = 2


def train(samples, cfg):
    """Fits y = weight * x + bias. It knows nothing of frametools."""
    model = {"weight": 0.0, "bias": 0.0}
    losses = []
    yield
    for step in range(1, 4):
        errors = [(model["weight"] * x + model["bias"] - y, x) for x, y in samples]
        losses.append(round(sum(error**2 for error, _ in errors), 3))
        model["weight"] -= cfg.lr * sum(error * x for error, x in errors)
        model["bias"] -= cfg.lr * sum(error for error, _ in errors)
        if step == cfg.decay_after:
            cfg.lr /= 2
        del errors
        yield


training = train([(0, 1), (1, 3), (2, 5)], Config())
next(training)
tracked = frametools.track(training)
for number, _ in enumerate(training, 1):
    print(f"step {number}")
    for change in tracked.changes(training):
        print(f"  {change}")
    tracked = frametools.track(training)
