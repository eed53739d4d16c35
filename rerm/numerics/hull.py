"""The point of a convex hull that is nearest to the origin."""

import numpy as np
from scipy import linalg, optimize

from rerm.numerics.arrays import Floats
from rerm.numerics.norms import norm

# Nearer than this share of the points' size, the nearest point has lost half its digits.
_CANCELLED = 1e-3


def nearest_to_origin(points: Floats) -> tuple[Floats, Floats]:
    """Return the nearest point's convex weights, and the unit vector towards it (or zero).

    That vector maximises the least inner product with the rows of `points`: this is the dual of a
    hard-margin SVM, solved as nonnegative least squares (Lawson and Hanson, chapter 23).
    """
    used = points.any(axis=0)
    size = float(norm(points).max()) or 1.0
    reduced = points[:, used] / size
    system = np.vstack([reduced.T, np.ones(len(points))])
    target = np.eye(1, len(system), len(system) - 1)[0]
    weights = optimize.nnls(system, target, maxiter=30 * sum(system.shape))[0]
    weights /= weights.sum()
    nearest = weights @ reduced
    if 0 < norm(nearest) < _CANCELLED:
        # The supporting points all have one inner product with it, which has no cancellation.
        support = reduced[weights > 0]
        nearest = linalg.lstsq(support, np.ones(len(support)), lapack_driver="gelsy")[0]
    direction = np.zeros(points.shape[1])
    direction[used] = nearest / (norm(nearest) or 1.0)
    return weights, direction
