"""`robust_margins` in a hinge programme, against the same programme with its dual by hand."""

from functools import partial

import cvxpy as cp
import numpy as np

import rerm
from benchmarks.data import breast_cancer, clipped_box, mnist
from benchmarks.harness import Job, Measure
from benchmarks.training import box_by_hand, solve_hinge, tabular_by_hand, tabular_threat


def generated(X, y, threat, solver, *, standardize=False):
    """Declare, dualise, compile and solve. The threat is in raw units, whatever w is in."""
    w, b = cp.Variable(X.shape[1]), cp.Variable()
    raw = w / X.std(axis=0) if standardize else w
    bias = b - X.mean(axis=0) @ raw if standardize else b
    margins, constraints = rerm.robust_margins(raw, bias, X, y, threat)
    return solve_hinge(margins, w, constraints, solver)


def job(name, ours, by_hand, solver):
    agree = partial(np.isclose, rtol=0, atol=1e-6)
    baselines = {f"the dual by hand, {solver}": by_hand}
    return Job(f"robust_margins, {name}", ours, baselines, 1.5, agree, Measure.TIME)


def jobs():
    X, y = mnist(3, 8)
    ours = partial(generated, X, y, clipped_box(0.05), cp.CLARABEL)
    yield job("MNIST 3 v 8, clipped ℓ∞", ours, partial(box_by_hand, X, y, 0.05), cp.CLARABEL)

    X, y = breast_cancer(standardised=False)
    for solver in (cp.CLARABEL, cp.ECOS):
        ours = partial(generated, X, y, tabular_threat(X), solver, standardize=True)
        by_hand = partial(tabular_by_hand, X, y, solver)
        yield job(f"breast cancer, tabular set, {solver}", ours, by_hand, solver)
