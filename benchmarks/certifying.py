"""Certification against the loop that one would write in CVXPY."""

import warnings
from functools import partial

import cvxpy as cp
import numpy as np
from sklearn.linear_model import LogisticRegression

import rerm
from benchmarks.data import clipped_box, mnist
from benchmarks.harness import Job, Measure, best_times

_SOLVERS = ("CLARABEL", "ECOS", "SCS", "HIGHS")


def clipped_ball(z, x):
    return [cp.norm(z - x, 2) <= 1, z >= 0, z <= 1]


def clipped_box_with_budget(z, x):
    return [cp.norm(z - x, 1) <= 5, cp.abs(z - x) <= 0.1, z >= 0, z <= 1]


def smooth_ball(z, x):
    return [cp.norm(z - x, 2) <= 1, cp.norm(cp.diff(z - x), 1) <= 5]


def cvxpy_loop(model, X, y, threat, solver, backup=None):
    """Compile once with x and the direction as parameters, and solve for each row.

    A row on which the solver fails goes to the `backup` solver, if there is one.
    """
    z, x, c = cp.Variable(X.shape[1]), cp.Parameter(X.shape[1]), cp.Parameter(X.shape[1])
    problem = cp.Problem(cp.Minimize(c @ z), threat(z, x))
    margins = np.empty(len(X))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for row, sign in enumerate(y):
            x.value, c.value = X[row], sign * model.coef_[0]
            try:
                least = problem.solve(solver=solver)
            except cp.SolverError:
                if backup is None:
                    raise
                least = problem.solve(solver=backup)
            margins[row] = least + sign * model.intercept_[0]
    return margins


def best_loop(model, X, y, threat):
    """Race the solvers on a few rows of one class, so that only the winner needs a full run."""
    times = {}
    for solver in _SOLVERS:
        try:
            runs = {n: partial(cvxpy_loop, model, X[:n], y[:n], threat, solver) for n in (1, 9)}
            (few, _), (more, _) = best_times(runs).values()
        except cp.SolverError:
            continue
        times[solver] = more - few
    winner = min(times, key=times.get)
    return f"CVXPY loop, {winner}", partial(cvxpy_loop, model, X, y, threat, winner, "CLARABEL")


def job(name, X, y, threat, goal):
    model = LogisticRegression(max_iter=1000).fit(X, y)
    return Job(
        name,
        lambda: rerm.certify_model(model, X, y, threat),
        lambda: dict([best_loop(model, X, y, threat)]),
        goal,
        # SCS, at CVXPY's tolerance, is the loosest baseline.
        lambda ours, margins: (
            not ours.unknown.any() and np.allclose(ours.lower, margins, atol=2e-3)
        ),
    )


def many_classes(classes):
    """Return a run on 2,000 rows of 10 features, under an ℓ2 ball."""
    random = np.random.default_rng(0)
    W, X = random.normal(size=(classes, 10)), random.normal(size=(2000, 10))
    return partial(rerm.certify_model, (W, 0), X, (X @ W.T).argmax(axis=1), rerm.Ball(0.05, 2))


def jobs():
    yield Job(
        "certify 1,000 classes, ℓ2",
        many_classes(1000),
        {"100 classes": many_classes(100)},
        10,
        lambda many, few: not (many.unknown.any() or few.unknown.any()),
        Measure.TIME,
    )
    X, y = mnist(3, 8)
    yield job("certify MNIST 3 v 8, clipped ℓ∞", X, y, clipped_box(0.05), 100)
    yield job("certify MNIST 3 v 8, clipped ℓ2", X, y, clipped_ball, 100)
    yield job("certify MNIST 3 v 8, clipped ℓ∞ with ℓ1", X, y, clipped_box_with_budget, 100)
    yield job("certify MNIST 3 v 8, `shift` set", X, y, smooth_ball, 50)
