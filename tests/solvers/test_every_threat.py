"""Every kind of adversary trains, by each method."""

import cvxpy as cp
import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import train_test_split

import rerm
from tests.black_boxes import KINDS, Counter, ball

X = np.array([[3.0, 0], [2, 2], [4, 3], [-1, 0], [-2, 2], [-3, -1]])
y = np.array([1, 1, 1, -1, -1, -1])


def diamond(reach):
    """Return threats whose hull is the ℓ1 ball of a whole radius."""
    corners = reach * np.vstack([np.eye(2), -np.eye(2)])
    across, along = (rerm.Ball(reach, 1, scale=scale) for scale in np.eye(2))
    return {
        "integer": rerm.Ball(reach + 0.5, 1) & rerm.Integer([0, 1]),
        "points": rerm.PointSet(lambda x: x + corners),
        "then": rerm.PointSet(lambda x: x + corners[::2]).then(rerm.Ball(0, 2)) | along,
        "union": across | along,
    }


def pair(name, reach):
    """Return a threat, and a ball with the same hull."""
    if name in KINDS:
        return ball(2, reach).view(name), rerm.Ball(reach, 2)
    return diamond(reach)[name], rerm.Ball(reach, 1)


every_adversary = pytest.mark.parametrize("name", [*KINDS, *diamond(1)])


@every_adversary
@pytest.mark.parametrize("method", ["cutting_plane", "ellipsoid"])
def test_find_separator_agrees_with_the_declared_hull(name, method):
    threat, hull = pair(name, 1)
    solution = rerm.find_separator(X, y, threat, method=method)
    assert solution.status == "separated"
    assert rerm.certify_model(solution.model, X, y, hull).robust.all()

    threat, hull = pair(name, 2)
    witness = rerm.find_separator(X, y, threat, method=method).witness
    moves = witness.points - X[witness.rows]
    assert np.linalg.norm(moves, hull.p, axis=1).max() <= 2 + 2e-4 * (name == "evaluation") + 1e-12
    assert np.abs((witness.weights * y[witness.rows]) @ witness.points).max() < 1e-5
    assert name in (*KINDS, "union", "then") or (moves % 1 == 0).all()


@every_adversary
def test_the_widest_margin_is_found_to_the_oracles_accuracy(name):
    threat, hull = pair(name, 1)
    widest = rerm.find_separator(X, y, hull, max_margin=True).margin
    found = rerm.find_separator(X, y, threat, max_margin=True, max_iter=50)
    assert found.margin == pytest.approx(widest, abs=2e-4)


@pytest.mark.solver_routes
def test_widening_stops_at_a_gap_that_no_round_can_close():
    threat = rerm.Ball(1.2, 2) & rerm.Integer([0, 1])
    with pytest.warns(ConvergenceWarning, match="no more exact"):
        found = rerm.find_separator(X, y, threat, max_margin=True)
    assert found.status == "separated"
    assert len(found.history) < 50


def test_whole_numbers_under_a_curved_budget_have_the_margin_of_their_hull():
    threat = rerm.Ball(1.2, 2) & rerm.Integer([0, 1])
    ours, hull = (rerm.find_separator(X, y, t, max_margin=True) for t in (threat, rerm.Ball(1, 1)))
    assert ours.margin == pytest.approx(hull.margin, abs=2e-4)


def test_theorem_3_5_end_to_end_counts_its_calls():
    counter, random = Counter(), np.random.default_rng(0)
    rows, w = random.normal(size=(30, 4)), np.array([0.5, -0.5, 0.5, 0.5])
    rows = rows[np.abs(rows @ w) > 0.35]
    threat = ball(4).view("separation", counter)
    solution = rerm.find_separator(rows, rows @ w > 0, threat, method="ellipsoid")
    assert rerm.certify_model(solution.model, rows, rows @ w > 0, rerm.Ball(0.3, 2)).robust.all()
    assert solution.oracle_calls == counter.calls > solution.certificate.oracle_calls


def test_a_witness_stays_whole_along_an_unlimited_count():
    threat = rerm.Integer([0]) & rerm.IncreaseOnly([0]) & rerm.Frozen([1])
    witness = rerm.find_separator(X, y, threat).witness
    assert (witness.points % 1 == 0).all()
    assert np.abs((witness.weights * y[witness.rows]) @ witness.points).max() < 1e-5


@every_adversary
def test_robust_classifier_reaches_the_optimum_of_the_declared_hull(name):
    threat, hull = pair(name, 1)
    w, b = cp.Variable(2), cp.Variable()
    margins = cp.multiply(y, X @ w + b) - cp.norm(w, 2 if hull.p == 2 else "inf")
    best = cp.Problem(cp.Minimize(cp.mean(cp.pos(1 - margins)) + 0.25 * cp.sum_squares(w))).solve()
    model = rerm.RobustClassifier(threat, alpha=0.5, tol=1e-2).fit(X, y)
    assert model.objective_ - model.gap_ - 1e-6 <= best <= model.objective_ + 1e-6
    assert model.gap_ <= 1e-2 * model.objective_


def test_a_feature_map_learns_a_curved_boundary_that_is_robust():
    def parabola(z, x):
        low, high = x[0] - 0.25, x[0] + 0.25
        return [cp.square(z[0]) <= z[1], z[1] <= (low + high) * z[0] - low * high]

    t = np.array([-3, -2, -1.6, -1, -0.25, 0.5, 1, 1.6, 2.5])
    labels = np.where(np.abs(t) <= 1, 1, -1)
    assert rerm.find_separator(t[:, None], labels, rerm.Ball(0.25, 2)).status == "inseparable"
    solution = rerm.find_separator(np.column_stack([t, t**2]), labels, parabola)
    assert solution.status == "separated"
    moved = t[:, None] + np.linspace(-0.25, 0.25, 201)
    (linear, square), bias = np.ravel(solution.model.coef), solution.model.intercept
    margins = (labels[:, None] * (linear * moved + square * moved**2 + bias)).min(axis=1)
    assert margins.min() > 0
    assert solution.certificate.lower == pytest.approx(margins, abs=1e-5)


def test_training_against_shifts_and_rotations_raises_certified_accuracy():
    images, digits = load_digits(return_X_y=True)
    chosen = np.isin(digits, (3, 8))
    train, test, known, wanted = train_test_split(
        images[chosen] / 16, digits[chosen], random_state=0
    )
    threat = rerm.ImageTransforms((8, 8), max_shift=1, angles=(-5, 5))
    ordinary, robust = (
        rerm.certify_model(rerm.RobustClassifier(t).fit(train, known), test, wanted, threat)
        for t in (None, threat)
    )
    assert robust.robust_accuracy > ordinary.robust_accuracy + 0.1
