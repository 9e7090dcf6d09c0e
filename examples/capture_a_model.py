"""Captures a model that dataclasses and dicts drive. The graph keeps the array work, and guards the rest."""

from dataclasses import dataclass

import numpy as np

import frametools

ACTIVATIONS = {"tanh": np.tanh, "relu": lambda x: np.maximum(x, 0)}


@dataclass
class Layer:
    name: str
    activation: str
    residual: bool = False


def forward(layers, weights, x):
    for layer in layers:
        y = ACTIVATIONS[layer.activation](x @ weights[layer.name])
        x = x + y if layer.residual else y
    return x


layers = [Layer("embed", "relu"), Layer("mix", "tanh", residual=True)]
weights = {"embed": np.ones((3, 4)), "mix": np.eye(4)}
x = np.ones((2, 3))

traced = frametools.trace(forward, layers, weights, x)
print(traced.graph)
print(f"\nwhile {len(traced.guards)} guards hold, among them:")
print(*(guard for guard in traced.guards if " == " in str(guard)), sep="\n")

model = frametools.compile(forward)
model(layers, weights, x)
layers[1].residual = False
(retrace,) = frametools.explain(model, layers, weights, x).retraces
print("\ntraced again because", *retrace.reasons)
