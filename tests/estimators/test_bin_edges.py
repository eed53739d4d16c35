"""Training through bins whose edges the sets touch, against a list of the cells that each meets."""

import itertools

import cvxpy as cp
import numpy as np
import pytest
from sklearn.datasets import load_iris
from sklearn.frozen import FrozenEstimator
from sklearn.preprocessing import KBinsDiscretizer

import rerm
from rerm import Ball, RobustClassifier

BINS = 4
RANDOM, ROWS = np.random.default_rng(0), 60
WHOLE = np.column_stack([RANDOM.integers(20, 41, ROWS), RANDOM.integers(4, 25, ROWS) * 100.0])
WHOLE[:2] = [20, 400], [40, 2400]  # so that the edges are round too
OUTCOMES = WHOLE @ [1, 0.01] + RANDOM.normal(0, 2, ROWS) > 44
IRIS, SPECIES = (part[50::2] for part in load_iris(return_X_y=True))


def objective(model, X, y, p, radius, scale, w, b):
    """Return the expression for the mean hinge loss in the worst cell, plus the penalty."""
    edges, columns = np.array([*model.feature_map_.bin_edges_]), np.arange(X.shape[1])
    edges[:, [0, -1]] = -np.inf, np.inf
    cells = np.array([*itertools.product(range(BINS), repeat=len(columns))])
    lows, highs = edges[columns, cells], np.nextafter(edges[columns, cells + 1], -np.inf)
    moves = (np.clip(X[:, None], lows, highs) - X[:, None]) / scale
    indicators = np.eye(BINS)[cells].reshape(len(cells), -1)
    losses = [
        cp.max(cp.pos(1 - sign * (indicators[is_met] @ w + b)))
        for sign, is_met in zip(2 * y - 1, np.linalg.norm(moves, p, axis=2) <= radius, strict=True)
    ]
    return cp.sum(cp.hstack(losses)) / len(X) + 0.005 * cp.sum_squares(w)


@pytest.mark.parametrize(
    ("X", "y", "p", "radius", "scale"),
    [
        (WHOLE, OUTCOMES, np.inf, 2, [1, 100]),
        (WHOLE, OUTCOMES, 1, 2, [1, 100]),
        (IRIS, SPECIES == 2, 2, 0.1, 1),
    ],
)
def test_round_data_and_a_round_radius_converge(X, y, p, radius, scale):
    bins = KBinsDiscretizer(BINS, strategy="uniform")
    model = RobustClassifier(Ball(radius, p, scale=scale), feature_map=bins).fit(X, y)
    assert model.gap_ <= 1e-3 * model.objective_
    own = objective(model, X, y, p, radius, scale, model.coef_[0], model.intercept_[0])
    assert own.value <= model.objective_ + 1e-12
    w, b = cp.Variable(model.coef_.size), cp.Variable()
    wider = objective(model, X, y, p, radius * (1 + 1e-7), scale, w, b)
    assert model.objective_ - model.gap_ <= cp.Problem(cp.Minimize(wider)).solve("CLARABEL") + 1e-7


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_point_beyond_the_edge_is_neither_a_witness_nor_an_attack():
    # The edge is 1800, which is the least value in the second row's set, and in the upper bin.
    X, y, threat = np.array([[1000.0], [2000]]), [0, 1], Ball(2, np.inf, scale=[100])
    bins = FrozenEstimator(KBinsDiscretizer(2, strategy="uniform").fit([[1000], [2600]]))
    solution = rerm.find_separator(X, y, threat, feature_map=bins, max_iter=5)
    assert solution.status != "inseparable"
    model = RobustClassifier(Ball(1, np.inf), feature_map=bins).fit(X, y)
    certificate = rerm.certify_model(model, X, y, threat)
    assert (certificate.robust | certificate.unknown).all()
