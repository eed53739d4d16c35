"""A classifier that ignores its input says so."""

import cvxpy as cp
import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning

import rerm
from rerm.estimators.constant import least_constant_risk


def test_ten_classes_with_flipped_labels_and_the_remedy_that_is_named():
    X, clean = load_digits(return_X_y=True)
    X, clean, random = X[:600] / 16, clean[:600], np.random.default_rng(0)
    y = np.where(random.random(600) < 0.3, (clean + random.integers(1, 10, 600)) % 10, clean)
    model = rerm.RobustClassifier(rerm.Ball(0.1, np.inf), tol=0.01)
    with pytest.warns(rerm.ConstantModelWarning, match="constant.*loss='logistic'") as caught:
        model.fit(X, y)
    assert caught[0].filename == __file__
    assert model.set_params(loss="logistic").fit(X, y).score(X, clean) > 0.7


def test_rows_with_no_weight_do_not_hide_it():
    X, y = np.array([[0.0], [0], [0], [1], [1], [1], [90]]), [0, 0, 0, 0, 0, 1, 1]
    with pytest.warns(rerm.ConstantModelWarning, match="predicts 0 for every training row"):
        model = rerm.RobustClassifier(loss="logistic").fit(X, y, sample_weight=[1] * 6 + [0])
    assert model.predict(X)[-1] == 1


def test_a_fit_that_is_cut_short_gives_one_warning():
    X, y = np.arange(8.0)[:, None], [0, 0, 0, 1, 0, 1, 1, 1]
    with pytest.warns(ConvergenceWarning, match="constant"):
        rerm.RobustClassifier(rerm.Ball(1, 2), time_limit=0).fit(X, y)


@pytest.mark.parametrize("shares", [[0.2, 0.8], [0.3, 0.3, 0.4], [0.1, 0.2, 0.7]])
@pytest.mark.parametrize("loss", ["hinge", "squared_hinge", "logistic"])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_the_least_risk_of_a_constant(loss, shares, fit_intercept):
    b = cp.Variable(len(shares))
    hinges = [cp.max(b + 1 - own) - own @ b for own in np.eye(len(shares))]
    losses = {
        "hinge": cp.hstack(hinges),
        "squared_hinge": cp.square(cp.pos(cp.hstack(hinges))),
        "logistic": cp.log_sum_exp(b) - b,
    }
    problem = cp.Problem(
        cp.Minimize(np.array(shares) @ losses[loss]), [b == 0] * (not fit_intercept)
    )
    found = least_constant_risk(loss, np.array(shares), fit_intercept)
    assert found == pytest.approx(problem.solve("CLARABEL"), abs=1e-6)


def test_weights_that_do_worse_than_none():
    X, y = np.arange(8.0)[:, None], [1, 1, 1, 1, 0, 0, 0, 0]
    model = rerm.RobustClassifier(loss="logistic", constraints=lambda w, b: [w >= 1])
    with pytest.warns(rerm.ConstantModelWarning, match="no better than a constant.*constraints"):
        model.fit(X, y)
    assert len(set(model.predict(X))) == 2
