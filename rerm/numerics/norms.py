"""ℓp norms that neither overflow nor underflow."""

import numpy as np

from rerm.numerics.arrays import Floats


def dual_exponent(p: float) -> float:
    """Return q with 1/p + 1/q = 1."""
    if p == 1:
        return np.inf
    return 1.0 if p == np.inf else p / (p - 1)


def norm(values: Floats, p: float = 2) -> Floats:
    """Return the ℓp norm along the last axis, to within `length + 8` roundings."""
    if p == 2:
        squares = np.einsum("...i,...i->...", values, values)
        if ((squares > 1e-250) & (squares < 1e250)).all():
            return np.asarray(np.sqrt(squares))
    sizes = np.abs(values)
    if p == 1:
        return np.asarray(sizes.sum(axis=-1))
    largest = np.asarray(sizes.max(axis=-1, initial=0.0))
    if p == np.inf:
        return largest
    unit = np.where((largest > 0) & np.isfinite(largest), largest, 1.0)
    return np.asarray(unit * ((sizes / unit[..., None]) ** p).sum(axis=-1) ** (1 / p))
