"""Functions for a test to inline from another file."""

import numpy as np


def logarithm(a):
    return np.log(a) * 2


def store(a, index):
    a[index] = 1
    a /= 0
