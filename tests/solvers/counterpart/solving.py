"""Finding the margins that a counterpart can reach, and the size of its programme."""

import warnings

import cvxpy as cp
import numpy as np

import rerm

W, B = np.array([0.8, -1.3, 0.4, 2.0, -0.6, -0.1]), 0.25


def reached(w, b, X, y, threat, solver=cp.CLARABEL, **options):
    """Return the greatest margins that the constraints allow, with variables held at w and b.

    They are −inf if the constraints rule that w out.
    """
    w, b = np.array(w), np.array(b)
    weights, bias = cp.Variable(w.shape), cp.Variable(b.shape)
    margins, constraints = rerm.robust_margins(weights, bias, X, y, threat, **options)
    assert margins.shape == (len(y),)
    assert margins.is_concave()
    problem = cp.Problem(cp.Maximize(cp.sum(margins)), [*constraints, weights == w, bias == b])
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Solution may be inaccurate")
        problem.solve(solver)
    return np.full(len(y), -np.inf) if problem.value == -np.inf else margins.value


def over_points(w, b, X, signs, points):
    """Return the least margin over the rows of `points(x)`."""
    return np.array([(s * (points(x) @ w + b)).min() for x, s in zip(X, signs, strict=True)])


def compiled(X, y, threat, classes=None, **options):
    """Return the constraint matrix of `margins >= 1`, as a solver gets it."""
    rows = () if classes is None else (classes,)
    w, b = cp.Variable((*rows, X.shape[1])), cp.Variable(rows)
    margins, constraints = rerm.robust_margins(w, b, X, y, threat, **options)
    problem = cp.Problem(cp.Minimize(0), [margins >= 1, *constraints])
    return problem.get_problem_data(cp.SCS)[0]["A"]
