"""Rows that are too many to be copied, and margins worked out without the package."""

import numpy as np
from scipy import sparse

from benchmarks import harness
from rerm import Ball, Bounds, Frozen


def dense_rows(rows=30_000, features=40, seed=0):
    """Return rows in [0, 1], many of them on its ends, with noisy labels ±1 and a model."""
    random = np.random.default_rng(seed)
    X = random.uniform(-0.2, 1.2, (rows, features)).clip(0, 1)
    return labelled(X, random)


def sparse_rows(rows, features, entries, seed=0):
    random = np.random.default_rng(seed)
    columns = (features * random.random((rows, entries)) ** 3).astype(np.int32)
    starts = np.arange(0, columns.size + 1, entries)
    X = sparse.csr_array((random.random(columns.size), columns.ravel(), starts), (rows, features))
    X.sum_duplicates()
    X.data = np.minimum(X.data, 1)
    return labelled(X, random)


def labelled(X, random):
    w = random.normal(size=X.shape[1]) * (random.random(X.shape[1]) < 0.8)
    scores = X @ w
    b = -float(np.median(scores)) + 1e-3
    y = np.where(scores + b + 0.3 * scores.std() * random.normal(size=len(scores)) > 0, 1, -1)
    return X, y, (w, b)


def ball(radius, p):
    q = {1: np.inf, 2: 2, 3: 1.5, np.inf: 1}[p]
    return Ball(radius, p), lambda X, C: (X * C).sum(1) - radius * np.linalg.norm(C, q, axis=1)


def clipped(radius, scale=None, frozen=()):
    def least(X, C):
        steps = np.full(X.shape[1], radius) * (1 if scale is None else scale)
        steps[list(frozen)] = 0
        return (np.clip(X - steps * np.sign(C), 0, 1) * C).sum(1)

    threat = Ball(radius, np.inf, scale=scale) & Bounds(0, 1)
    return threat & Frozen(frozen) if frozen else threat, least


def margins(least, model, X, y):
    X = X.toarray() if sparse.issparse(X) else np.asarray(X, dtype=float)
    return least(X, np.outer(y, model[0])) + y * model[1]


def peak_memory(job):
    """Return what a job gives, and the most bytes that it held. A first run loads its modules."""
    job()
    return harness.peak_memory(job)
