"""Conjugate gradients for many systems at once, which SciPy would solve one by one."""

from collections.abc import Callable

import numpy as np

from rerm.numerics.arrays import Floats


def conjugate_gradients(apply: Callable[[Floats], Floats], sides: Floats, steps: int) -> Floats:
    """Solve `apply(X) = sides` roughly, where each row has a semidefinite matrix of its own."""
    X, residual, direction = np.zeros_like(sides), sides, sides
    squared = _products(residual, residual)
    for _ in range(min(steps, sides.shape[1])):
        image = apply(direction)
        step = _ratio(squared, _products(direction, image))
        X, residual, previous = X + step * direction, residual - step * image, squared
        squared = _products(residual, residual)
        direction = residual + _ratio(squared, previous) * direction
    return X


def _products(left: Floats, right: Floats) -> Floats:
    return np.asarray((left * right).sum(axis=1, keepdims=True))


def _ratio(top: Floats, bottom: Floats) -> Floats:
    return np.asarray(np.divide(top, bottom, out=np.zeros_like(top), where=bottom > 0))
