"""rerm against itself: more rows, fewer solves, and more cores."""

from functools import cache, partial

import cvxpy as cp
import numpy as np
from joblib.externals.loky import get_reusable_executor
from sklearn.linear_model import LogisticRegression

import rerm
from benchmarks.certifying import smooth_ball
from benchmarks.data import mnist
from benchmarks.harness import Job, Measure
from benchmarks.separable import same_ink


def smooth_and_clipped(z, x):
    """Limit the steps between neighbours in ℓ2, which is not separable."""
    return [cp.norm(z - x, 2) <= 1, cp.norm(cp.diff(z - x), 2) <= 1, z >= 0, z <= 1]


# Each route's threat, and enough rows of 36 features for its fixed costs not to flatter it.
ROUTES = {
    "closed_form": (rerm.Ball(0.3, 2) & rerm.Bounds(0, 1), 100_000),
    "shift": (lambda z, x: smooth_ball(3 * z, 3 * x), 100_000),
    "separable": (same_ink, 30_000),
    "conic": (smooth_and_clipped, 1000),
    "rebuild": (lambda z, x: [cp.norm(z - x, 2) <= 0.3 * np.abs(x).max()], 100),
    "integer": (rerm.Integer(range(6)) & rerm.Ball(1.5, 1) & rerm.Bounds(0, 1), 10_000),
    "points": (rerm.ImageTransforms((6, 6), max_shift=1), 30_000),
    "union": (rerm.Ball(0.3, 2) | rerm.Ball(0.05, np.inf), 100_000),
    "callback": (rerm.SupportSet(lambda c, x: x - 0.05 * np.sign(c)), 5000),
}


def same_verdicts(ours, theirs):
    """The baseline's rows are the first of ours."""
    rows = len(theirs.robust)
    found = ours.robust[:rows], ours.attacked[:rows]
    return np.array_equal(found, (theirs.robust, theirs.attacked)) and not ours.unknown.any()


def ten_times(route, threat, rows):
    @cache
    def data():
        random = np.random.default_rng(0)
        X, w = random.random((10 * rows, 36)), random.normal(size=36)
        X[:, :6] = X[:, :6].round()
        return (w, -w.sum() / 2), X, np.where(X @ w > w.sum() / 2, 1, -1)

    def certify(count):
        model, X, y = data()
        return rerm.certify_model(model, X[:count], y[:count], threat)

    return Job(
        f"certify {10 * rows:,} rows, `{route}`",
        partial(certify, 10 * rows),
        {"rerm, a tenth of the rows": partial(certify, rows)},
        12,
        lambda ours, theirs: ours.route == route and same_verdicts(ours, theirs),
        Measure.TIME,
    )


def from_cold(run):
    """End the workers first, so that starting them counts."""
    get_reusable_executor().shutdown()
    return run()


def jobs():
    yield from (ten_times(route, *setting) for route, setting in ROUTES.items())
    X, y = mnist(3, 8)
    images = X.reshape(-1, 14, 2, 14, 2).mean(axis=(2, 4))
    X = images.reshape(len(X), -1)
    certify = partial(rerm.certify_model, LogisticRegression(max_iter=1000).fit(X, y))
    tight = partial(certify, X, y, smooth_and_clipped)
    name = "certify MNIST 3 v 8 at 14 × 14, `conic`, `tight=False`"
    yield Job(name, partial(tight, tight=False), {"rerm, `tight=True`": tight}, 2, same_verdicts)
    shifted = np.vstack([np.roll(images, step, axis=2).reshape(X.shape) for step in (0, 1, -1)])
    one = partial(certify, shifted, np.tile(y, 3), smooth_and_clipped)
    two = partial(from_cold, partial(one, n_jobs=2))
    name = "certify 3,000 MNIST images at 14 × 14, `conic`, two jobs"
    yield Job(name, two, {"rerm, one job": one}, 1.6, same_verdicts)
