"""The ℓ1 penalty and the user's constraints, against the same problem written out in CVXPY."""

from fractions import Fraction

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

import rerm
from rerm import Ball, Bounds, RobustClassifier, RobustRegressor
from rerm.oracles.backends.clarabel import Clarabel
from rerm.oracles.backends.contract import ConicSolution
from tests.catalogue import plain_solve
from tests.solvers.risk.test_optima import LOSSES, METHODS, assert_near, overlapping

INF = np.inf
SIZES = np.array([0.3, 1, 3, 1, 1, 10])


def box_and_budget(C, X):
    """The fall of ⟨c, z⟩ under ℓ1 <= 0.4 and ℓ∞ <= 0.2: two features move as far as they may."""
    return 0.2 * cp.sum_largest(cp.abs(C), 2)


def corners(C, X):
    return 0.1 * np.abs(X) @ cp.abs(C)


def mirrored(C, X):
    return cp.pos((X - X[:, ::-1]) / 5 @ C)


# A threat for each way of training, with how far it lowers a score.
THREATS = {
    "ellipsoid": (Ball(0.3, 2), lambda C, X: 0.3 * cp.norm(C, 2)),
    "shift": (Ball(0.4, 1) & Ball(0.2, INF), box_and_budget),
    "box": (rerm.Relative(0.1), corners),
    "pooled": (rerm.PointSet(lambda x: [x, x + (x[::-1] - x) / 5]), mirrored),
}


def linked(w, b):
    u = cp.Variable(2)
    return [w[..., 0] == u[0] + u[1], w[..., 1] == u[0] - u[1], cp.abs(u) <= 0.1]


CONSTRAINTS = {
    "none": lambda w, b: [],
    "signs": lambda w, b: [w[..., :3] >= 0, w[..., 4] <= 0],
    "away from zero": lambda w, b: [w[..., 0] >= 0.3, w[..., 1] == -0.7, w <= 1],
    "monotone": lambda w, b: [w[..., 1:4] >= w[..., :3], w[..., 5] >= 0],
    "budget": lambda w, b: [cp.sum(cp.abs(w)) <= 0.8, cp.sum(w) == 0.1],
    "round": lambda w, b: [cp.sum_squares(w - 0.2) <= 0.3],
    "intercept above": lambda w, b: [b >= 1],
    "intercept fixed": lambda w, b: [cp.sum(b) == 0.5, cp.max(b) <= 0.5],
    "own variable": linked,
}


def data(classes):
    X, y = overlapping(classes, rows=45, features=6, seed=5)
    return X * SIZES, y


def penalty(w, alpha, l1_ratio, units=1):
    scaled = cp.multiply(w, np.broadcast_to(units, w.shape))
    return alpha * (l1_ratio * cp.sum(cp.abs(scaled)) + (1 - l1_ratio) / 2 * cp.sum_squares(scaled))


def by_hand(X, y, fall, constraints, l1_ratio, loss="hinge", units=1, max_norm=None):
    """Return the optimum and its weights, for alpha = 0.05."""
    classes = y.max() + 1
    w = cp.Variable(X.shape[1] if classes == 2 else (classes, X.shape[1]))
    b = cp.Variable(() if classes == 2 else classes)
    scores = [(0 * w, 0), (w, b)] if classes == 2 else [(w[k], b[k]) for k in range(classes)]
    risk = 0
    for own, (weights, intercept) in enumerate(scores):
        rows = X[y == own]
        margins = [
            rows @ (weights - rival) + intercept - other - fall(weights - rival, rows)
            for k, (rival, other) in enumerate(scores)
            if k != own
        ]
        risk += cp.sum(LOSSES[loss](cp.vstack(margins).T)) / len(y)
    limits = [] if max_norm is None else [cp.norm(cp.vec(w, "C")) <= max_norm]
    return plain_solve(
        risk + penalty(w, 0.05, l1_ratio, units), constraints(w, b) + limits
    ), w.value


def assert_meets(model, constraints):
    """Check the constraints by fixing w and b, so that any variables of their own can follow."""
    coef, intercept = np.squeeze(model.coef_), np.squeeze(model.intercept_)
    w, b = cp.Variable(coef.shape), cp.Variable(intercept.shape)
    distance = cp.sum(cp.abs(w - coef)) + cp.sum(cp.abs(b - intercept))
    assert plain_solve(distance, constraints(w, b)) < 1e-6


@pytest.mark.parametrize("constraints", CONSTRAINTS)
@pytest.mark.parametrize(
    ("threat", "classes", "l1_ratio", "loss"),
    [
        ("ellipsoid", 3, 0, "logistic"),
        ("shift", 2, 1, "hinge"),
        ("box", 3, 0.5, "squared_hinge"),
        ("pooled", 2, 0.5, "hinge"),
    ],
)
def test_the_optimum_under_constraints(threat, classes, l1_ratio, loss, constraints):
    (X, y), (threat, fall), constraints = data(classes), THREATS[threat], CONSTRAINTS[constraints]
    options = {"alpha": 0.05, "l1_ratio": l1_ratio, "loss": loss, "standardize": True}
    model = RobustClassifier(threat, constraints=constraints, **options).fit(X, y)
    assert_near(model, by_hand(X, y, fall, constraints, l1_ratio, loss, X.std(axis=0))[0], 1e-6)
    assert_meets(model, constraints)


@pytest.mark.parametrize("method", METHODS[:2])
@pytest.mark.parametrize("constraints", ["none", "signs", "monotone"])
@pytest.mark.parametrize(("threat", "l1_ratio"), [("box", 1), ("pooled", 0.9), ("ellipsoid", 1)])
def test_zeros_are_exact_and_where_the_optimum_has_them(threat, l1_ratio, constraints, method):
    (X, y), (threat, fall), constraints = data(2), THREATS[threat], CONSTRAINTS[constraints]
    X = np.column_stack([X, np.random.default_rng(0).normal(size=(len(X), 4)) / 2])
    options = {"alpha": 0.05, "l1_ratio": l1_ratio, "loss": "logistic", "tol": 1e-5}
    model = RobustClassifier(threat, constraints=constraints, method=method, **options).fit(X, y)
    optimum, weights = by_hand(X, y, fall, constraints, l1_ratio, "logistic")
    assert_near(model, optimum, 1e-6)
    assert (np.abs(weights) < 1e-6).any()
    assert ((model.coef_[0] == 0) == (np.abs(weights) < 1e-6)).all()


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_bounds_hold_to_the_last_digit_in_raw_units(container, method):
    (X, y), constraints = data(2), CONSTRAINTS["away from zero"]
    options = {"alpha": 0.05, "standardize": True, "loss": "logistic", "method": method}
    model = RobustClassifier(Ball(0.3, 2), constraints=constraints, **options).fit(container(X), y)
    fall = THREATS["ellipsoid"][1]
    assert_near(model, by_hand(X, y, fall, constraints, 0, "logistic", X.std(axis=0))[0], 1e-6)
    assert model.coef_[0, 0] >= 0.3
    assert model.coef_[0, 1] == -0.7


@pytest.mark.parametrize("constraints", ["signs", "away from zero", "monotone"])
def test_max_norm_joins_the_constraints(constraints):
    (X, y), constraints = data(2), CONSTRAINTS[constraints]
    options = {"alpha": 0.05, "l1_ratio": 0.2, "max_norm": 0.8, "constraints": constraints}
    model = RobustClassifier(rerm.Relative(0.1), **options).fit(X, y)
    assert_near(model, by_hand(X, y, corners, constraints, 0.2, max_norm=0.8)[0], 1e-6)
    assert np.linalg.norm(model.coef_) <= 0.8
    assert_meets(model, constraints)


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize(
    "constraints", [lambda w, b: [w >= 0], lambda w, b: [b <= 40, cp.sum(w) + b / 50 <= 6]]
)
def test_regression_is_constrained_in_the_units_of_its_targets(constraints, fit_intercept):
    X, _ = data(2)
    y, w, b = X @ [1, -2, 0, 0.5, 0, 0] + 50, cp.Variable(6), cp.Variable()
    errors = cp.abs(X @ w + b - y) + 0.3 * cp.norm(w, 2)
    value = cp.mean(cp.square(errors)) + penalty(w, 0.5, 0.5)
    optimum = plain_solve(value, constraints(w, b) + [b == 0] * (not fit_intercept))
    options = {"alpha": 0.5, "l1_ratio": 0.5, "fit_intercept": fit_intercept}
    model = RobustRegressor(Ball(0.3, 2), constraints=constraints, **options).fit(X, y)
    assert_near(model, optimum, 1e-5 * optimum)
    assert_meets(model, constraints)


@pytest.mark.parametrize("classes", [2, 3])
def test_weights_take_the_names_of_columns(classes):
    X, y = data(classes)
    frame = pd.DataFrame(X, columns=list("abcdef"))

    def named(w, b):
        if classes == 2:
            return [w["b"] == 0.25, w[["a", "f"]] == 0]
        return [w[:, "b"] == 0.25, w[:, ["a", "f"]] == 0]

    model = RobustClassifier(constraints=named).fit(frame, y)
    assert (model.coef_[:, [0, 1, 5]] == [0, 0.25, 0]).all()
    assert model.coef_[:, 2:5].any(axis=0).all()


@pytest.mark.parametrize(
    ("constraints", "options", "message"),
    [
        (lambda w, b: [w[0] >= 1, w[0] <= 0], {}, "contradict"),
        (lambda w, b: [w >= 0, cp.sum(w) <= -1], {}, "contradict"),
        (lambda w, b: [b >= 1], {"fit_intercept": False}, "fit_intercept=False"),
        (lambda w, b: [w >= 1], {"max_norm": 1}, "within max_norm"),
        (lambda w, b: [w[0] >= 1], {"threat": rerm.Only([0]) & Bounds(-99)}, "without limit"),
        (lambda w, b: [cp.norm(w) >= 1], {}, "Constraint 0 .* not convex"),
        (lambda w, b: [w == cp.Variable(6, integer=True)], {}, "whole numbers"),
        (
            lambda w, b: [w <= 9, cp.multiply(np.arange(6), w) >= 1],
            {},
            "Constraint 1 .* false whatever",
        ),
        (lambda w, b: [w <= cp.Parameter()], {}, r"of constraints\(w, b\) .* has no value"),
        (lambda w, b: None, {}, "returned None"),
        (lambda w, b: [w[0, 1] >= 0], {}, r"w has shape \(6,\)"),
    ],
)
def test_constraints_that_cannot_be_used_are_refused(constraints, options, message):
    with pytest.raises(rerm.InputError, match=message):
        RobustClassifier(constraints=constraints, **options).fit(*data(2))


@pytest.mark.parametrize("spoils", ["v", "y"])
def test_a_solver_that_talks_nonsense_gives_no_false_gap_and_no_forbidden_model(
    spoils, monkeypatch
):
    (X, y), constraints = data(2), CONSTRAINTS["budget"]
    optimum, honest = by_hand(X, y, corners, constraints, 0)[0], Clarabel._solve
    random, calls = np.random.default_rng(0), []

    def spoiled(self, b):
        found = vars(honest(self, b)).copy()
        if calls:  # the first call finds the starting point
            found[spoils] = found[spoils] * random.uniform(0.5, 2, len(found[spoils]))
        calls.append(1)
        return ConicSolution(**found)

    monkeypatch.setattr(Clarabel, "_solve", spoiled)
    model = RobustClassifier(
        rerm.Relative(0.1), alpha=0.05, constraints=constraints, max_iter=25, tol=1e-6
    )
    with pytest.warns(ConvergenceWarning):
        model.fit(X, y)
    monkeypatch.undo()
    assert model.objective_ - model.gap_ <= optimum + 1e-7 <= model.objective_ + 2e-7
    assert_meets(model, constraints)


@pytest.mark.parametrize("size", [1e-6, 1e6])
@pytest.mark.parametrize("constraints", [lambda w, b: [w[1] >= w[0]], lambda w, b: [b <= 0]])
def test_the_size_of_the_targets_does_not_matter(constraints, size):
    X, _ = data(2)
    y, w, b = X @ [1, -2, 0, 0.5, 0, 0] + 5, cp.Variable(6), cp.Variable()
    errors = cp.abs(X @ w + b - y) + corners(w, X)
    optimum = plain_solve(cp.mean(cp.square(errors)) + penalty(w, 0.01, 0), constraints(w, b))
    model = RobustRegressor(rerm.Relative(0.1), constraints=constraints).fit(X, size * y)
    assert_near(model, size**2 * optimum, 1e-6 * size**2)


@pytest.mark.parametrize("huge", [1e12, 1e20])
def test_a_bound_that_is_far_away_changes_nothing(huge):
    X, y = data(2)
    optimum = by_hand(X, y, corners, lambda w, b: [cp.sum(w) == 1], 0)[0]

    def loose(w, b):
        return [cp.sum(w) == 1, cp.abs(w) <= huge, b <= huge]

    assert_near(
        RobustClassifier(rerm.Relative(0.1), alpha=0.05, constraints=loose).fit(X, y), optimum
    )


@pytest.mark.filterwarnings("ignore::rerm.ConstantModelWarning")
def test_a_bound_with_a_factor_is_rounded_inwards():
    model = RobustClassifier(
        constraints=lambda w, b: [3 * w[:5] >= 1, 3 * w[5] <= 0, w >= 0], l1_ratio=0.5
    )
    weights = model.set_params(alpha=10).fit(*data(2)).coef_[0]
    assert all(1 <= 3 * Fraction(weight) <= 1 + 1e-13 for weight in weights[:5])
    assert weights[5] == 0
