"""A small table with features of different sizes, and labels that a linear model can learn."""

import numpy as np

_RANDOM = np.random.default_rng(0)
_UNIT = _RANDOM.normal(size=(60, 5))
_SCORES = _UNIT @ _RANDOM.normal(size=(5, 3)) + _RANDOM.normal(size=(60, 3)) / 2

NAMES = list("abcde")
X = _UNIT * [1, 3, 0.5, 2, 1] + [2, -1, 2, 4, 0]
X.flags.writeable = False


def labels(classes):
    return np.array(["ant", "bee", "cat"])[_SCORES[:, :classes].argmax(axis=1)]


def short(value):
    return "".join(str(value).split())[:50]
