"""Robust hinge training against hand-derived programmes and RSOME."""

from functools import partial

import cvxpy as cp
import numpy as np
import rsome
from rsome import eco_solver, ro

import rerm
from benchmarks.conic import ellipsoid_in_box, whitening
from benchmarks.data import breast_cancer, clipped_box, mnist
from benchmarks.harness import Job, silence
from benchmarks.separating import box_margins

ALPHA = 0.01


def solve_hinge(margins, w, constraints, solver):
    risk = cp.sum(cp.pos(1 - margins)) / margins.size
    return cp.Problem(cp.Minimize(risk + ALPHA / 2 * cp.sum_squares(w)), constraints).solve(solver)


def box_by_hand(X, y, radius):
    """The sparse programme in (w⁺, w⁻). At the optimum one of each pair is 0."""
    features = X.shape[1]
    split, totals, b = cp.Variable(2 * features, nonneg=True), cp.Variable(2), cp.Variable(1)
    sums = cp.hstack([cp.sum(split[:features]), cp.sum(split[features:])])
    margins = box_margins(X, y, radius) @ cp.hstack([split, totals, b])
    return solve_hinge(margins, split, [totals == radius * sums], cp.CLARABEL)


def tabular_threat(X):
    threat = rerm.Relative(0.05) & rerm.Bounds(lower=0) & rerm.Frozen([0, 1, 2])
    return threat & rerm.IncreaseOnly([3]) & rerm.Ball(2, 1, scale=X.std(axis=0))


def tabular_rooms(X):
    """Return standardised rows, and how far their features may fall and rise in those units."""
    up = 0.05 * X / X.std(axis=0) * (np.arange(X.shape[1]) >= 3)
    return (X - X.mean(axis=0)) / X.std(axis=0), up * (np.arange(X.shape[1]) != 3), up


def tabular_by_hand(X, y, solver):
    """Dualise each row's knapsack: a price for the budget, and a surplus for each feature."""
    S, _, room = tabular_rooms(X)
    rows, features = S.shape
    w, b, sizes = cp.Variable(features), cp.Variable(), cp.Variable((1, features - 4))
    price = cp.Variable((rows, 1), nonneg=True)
    drop = 2 * price[:, 0] + cp.sum(cp.multiply(room[:, 4:], cp.pos(sizes - price)), axis=1)
    drop += cp.multiply(room[:, 3], cp.pos(-y * w[3] - price[:, 0]))
    return solve_hinge(cp.multiply(y, S @ w + b) - drop, w, [sizes[0] >= cp.abs(w[4:])], solver)


def with_rsome(X, y, moves_of):
    model = ro.Model()
    w, b, losses, penalty = model.dvar(X.shape[1]), model.dvar(), model.dvar(len(X)), model.dvar()
    move = model.rvar(X.shape[1])
    model.min(losses.sum() * (1 / len(X)) + ALPHA / 2 * penalty)
    model.st(losses >= 0, rsome.sumsqr(w) <= penalty)
    for row, (x, sign) in enumerate(zip(X, y.astype(float), strict=True)):
        model.st((sign * ((x + move) @ w + b) >= 1 - losses[row]).forall(moves_of(move, row)))
    with silence():
        model.solve(eco_solver, display=False)
    return model.get()


def job(name, X, y, threat, baselines, goal, **options):
    return Job(
        name,
        lambda: rerm.RobustClassifier(threat, alpha=ALPHA, tol=1e-3, **options).fit(X, y),
        baselines,
        goal,
        lambda ours, optimum: -1e-6 <= ours.objective_ - optimum <= ours.gap_ + 1e-6,
    )


def jobs():
    X, y = mnist(3, 8)
    by_hand = {"sparse CVXPY programme, CLARABEL": partial(box_by_hand, X, y, 0.05)}
    yield job("hinge, MNIST 3 v 8, clipped ℓ∞", X, y, clipped_box(0.05), by_hand, 8)

    X, y = breast_cancer(standardised=False)
    tabular = partial(
        job, "hinge, breast cancer, tabular set", X, y, tabular_threat(X), standardize=True
    )
    solvers = ("CLARABEL", "ECOS")
    yield tabular({f"CVXPY programme, {s}": partial(tabular_by_hand, X, y, s) for s in solvers}, 10)
    S, down, up = tabular_rooms(X)

    def knapsack(move, row):
        return move >= -down[row], move <= up[row], rsome.norm(move, 1) <= 2

    yield tabular({"RSOME, ECOS": partial(with_rsome, S, y, knapsack)}, 50)

    low, high, whiten = S.min(axis=0), S.max(axis=0), whitening(S)

    def balanced_ball(z, x):
        return [cp.norm(z - x, 2) <= 0.5, cp.sum(z) == cp.sum(x), z >= low, z <= high]

    def balanced(move, row):
        within = move >= low - S[row], move <= high - S[row]
        return rsome.norm(move) <= 0.5, move.sum() == 0, *within

    def ellipsoid(move, row):
        within = move >= np.maximum(low - S[row], -0.3), move <= np.minimum(high - S[row], 0.3)
        return rsome.norm(whiten @ move) <= 1, *within

    rival = {"RSOME, ECOS": partial(with_rsome, S, y, balanced)}
    yield job("hinge, breast cancer, `separable` set", S, y, balanced_ball, rival, 3)
    rival = {"RSOME, ECOS": partial(with_rsome, S, y, ellipsoid)}
    yield job("hinge, breast cancer, `conic` set", S, y, ellipsoid_in_box(S), rival, 3)
