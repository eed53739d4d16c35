"""Each method that `auto` chooses closes the gap by itself, at an optimum found another way."""

import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import load_digits

from rerm import Ball, Bounds, ByClass, IncreaseOnly, Integer, RobustClassifier
from rerm.solvers.risk import planning
from tests.catalogue import plain_solve
from tests.solvers.risk.test_optima import LOSSES, assert_near, overlapping
from tests.solvers.risk.test_regularised import THREATS, by_hand, data


@pytest.fixture
def no_fallback(monkeypatch):
    def rounds(*_):
        pytest.fail("The first method stalled.")
        yield

    monkeypatch.setattr(planning, "cutting_planes", rounds)
    monkeypatch.setattr(planning, "pooled_cutting_planes", rounds)


@pytest.mark.usefixtures("no_fallback")
@pytest.mark.parametrize(
    ("threat", "classes", "loss"),
    [
        (t, k, loss)
        for t in THREATS
        for k in (2, 3)
        for loss in LOSSES
        if (t, k, loss) != ("pooled", 3, "logistic")
    ],
)
def test_the_first_method_reaches_the_optimum(threat, classes, loss):
    (X, y), (threat, fall) = data(classes), THREATS[threat]
    model = RobustClassifier(threat, alpha=0.05, loss=loss, standardize=True).fit(X, y)
    assert_near(model, by_hand(X, y, fall, lambda w, b: [], 0, loss, X.std(axis=0))[0], 1e-6)


@pytest.mark.usefixtures("no_fallback")
@pytest.mark.parametrize(
    "threat", [Ball(0.2, 2), Ball(0.05, np.inf) & Bounds(0, 1)], ids=["round", "clipped"]
)
def test_ten_classes_agree_with_projected_gradient(threat, monkeypatch):
    X, y = (part[:150] for part in load_digits(return_X_y=True))
    model = RobustClassifier(threat, loss="logistic").fit(X / 16, y)
    monkeypatch.undo()
    plain = RobustClassifier(threat, loss="logistic", method="projected_gradient", tol=0.01).fit(
        X / 16, y
    )
    assert model.objective_ - model.gap_ <= plain.objective_
    assert plain.objective_ - plain.gap_ <= model.objective_


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_adding_three_words(container):
    random, y = np.random.default_rng(0), np.arange(120) % 2
    X, every = 1.0 * random.poisson(random.uniform(0, 1.5, (2, 25))[y]), range(25)
    threat = ByClass({1: Ball(3, 1) & IncreaseOnly(every) & Integer(every)})
    w, b = cp.Variable(25), cp.Variable()
    losses = cp.pos(1 + X[y == 0] @ w + b), cp.pos(1 - X[y == 1] @ w - b + 3 * cp.max(cp.neg(w)))
    optimum = plain_solve(cp.mean(cp.hstack(losses)) + 0.005 * cp.sum_squares(w), [])
    assert_near(RobustClassifier(threat).fit(container(X), y), optimum)


@pytest.mark.parametrize("own", [0, 1])
@pytest.mark.parametrize("floor", [0, -0.3])
def test_a_feature_that_one_class_can_raise_for_ever_gets_a_sign(floor, own):
    (X, y), sign = overlapping(seed=1), 2 * own - 1
    w, b = cp.Variable(4), cp.Variable()
    margins = cp.multiply(2 * y - 1, X @ w + b) + (y == own) * floor * sign * cp.sum(w)
    optimum = plain_solve(cp.mean(cp.pos(1 - margins)) + 0.005 * cp.sum_squares(w), [sign * w >= 0])
    model = RobustClassifier(ByClass({own: lambda z, x: [z - x >= floor]})).fit(X, y)
    assert_near(model, optimum)
    assert (sign * model.coef_).min() == 0 < (sign * model.coef_).max()
