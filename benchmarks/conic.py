"""Certification on the `conic` route: a dense ellipsoid within a box, which is not separable."""

import cvxpy as cp
import numpy as np

from benchmarks.certifying import job
from benchmarks.data import breast_cancer


def whitening(X):
    variances, axes = np.linalg.eigh(np.cov(X.T))
    return axes / np.sqrt(variances) @ axes.T


def ellipsoid_in_box(X):
    """Allow a Mahalanobis distance of 1, and 0.3 in each feature, within the columns' ranges.

    The box is tight for every row, and differs near a range's ends.
    """
    whiten, low, high = whitening(X), X.min(axis=0), X.max(axis=0)
    return lambda z, x: [cp.norm(whiten @ (z - x)) <= 1, cp.abs(z - x) <= 0.3, z >= low, z <= high]


def jobs():
    X, y = breast_cancer(standardised=True)
    yield job("certify breast cancer, a dense ellipsoid within a box", X, y, ellipsoid_in_box(X), 8)
