"""`prediction_bounds` and `robust_scorer`, against corners and dual norms."""

import itertools
import pickle

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose
from sklearn import linear_model as lm
from sklearn.model_selection import GridSearchCV, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR, LinearSVR

from rerm import (
    Ball,
    IncreaseOnly,
    InputError,
    LinearModel,
    prediction_bounds,
    robust_scorer,
)

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(40, 3)) * [1, 2, 0.5] + 3
Y = X @ [1.0, -0.5, 2.0] + 5 + RANDOM.normal(size=40) / 10
CORNERS = np.array(list(itertools.product([-0.25, 0.25], repeat=3)))


def corner_predictions(model):
    return np.array([model.predict(X + corner) for corner in CORNERS])


@pytest.mark.parametrize(
    "model",
    [
        lm.LinearRegression(),
        lm.Lasso(0.01),
        lm.BayesianRidge(),
        lm.TweedieRegressor(power=0),
        SVR(kernel="linear"),
        LinearSVR(random_state=0, max_iter=100_000),
        make_pipeline(StandardScaler(), lm.Ridge()),
    ],
    ids=repr,
)
def test_bounds_hold_the_predictions_at_every_corner_and_are_tight(model):
    seen = corner_predictions(model.fit(X, Y))
    bounds = prediction_bounds(model, X, Ball(0.25, np.inf))
    assert np.all((bounds.lower <= seen) & (seen <= bounds.upper))
    assert_allclose([bounds.lower, bounds.upper], [seen.min(0), seen.max(0)], atol=1e-8)


def test_several_outputs_get_a_column_each():
    model = lm.Ridge().fit(X, np.column_stack([Y, -2 * Y]))
    seen, bounds = corner_predictions(model), prediction_bounds(model, X, Ball(0.25, np.inf))
    assert_allclose([bounds.lower, bounds.upper], [seen.min(0), seen.max(0)], atol=1e-9)


@pytest.mark.parametrize("solver", [None, "clarabel"])
@pytest.mark.parametrize("model", [([3.0, 4.0], 1.0), LinearModel([3.0, 4.0], 1.0)])
def test_plain_numbers(model, solver):
    bounds = prediction_bounds(model, [[1.0, 1.0]], Ball(1, 2), solver=solver)
    assert 3 - 1e-6 < bounds.lower[0] <= 3
    assert 13 <= bounds.upper[0] < 13 + 1e-6


def test_a_set_that_is_open_on_one_side_leaves_the_other_bound():
    bounds = prediction_bounds(([1.0, 2.0], 0.0), [[1.0, 1.0]], IncreaseOnly([0, 1]))
    assert_allclose([bounds.lower[0], bounds.upper[0]], [3, np.inf])


@pytest.mark.parametrize(
    "model", [lm.PoissonRegressor(), lm.GammaRegressor(), lm.TweedieRegressor(power=1.5)], ids=repr
)
def test_a_log_link_is_refused(model):
    with pytest.raises(InputError, match="log link"):
        prediction_bounds(model.fit(X, Y), X, Ball(1, 2))


def test_a_regressor_scores_minus_its_worst_squared_error():
    model, weights = lm.Ridge().fit(X, Y), np.arange(40)
    worst = ((corner_predictions(model) - Y) ** 2).max(axis=0)
    scorer = pickle.loads(pickle.dumps(robust_scorer(Ball(0.25, np.inf))))
    assert_allclose(scorer(model, X, Y), -worst.mean())
    assert_allclose(scorer(model, X, Y, weights), -np.average(worst, weights=weights))
    with pytest.raises(InputError, match="sample_weight"):
        scorer(model, X, Y, -weights)


def test_a_classifier_scores_its_certified_accuracy():
    labels, weights = np.median(Y) < Y, np.arange(40)
    model = lm.LogisticRegression().fit(X, labels)
    holds = (corner_predictions(model) == labels).all(axis=0)
    scorer = robust_scorer(Ball(0.25, np.inf))
    assert 0 < scorer(model, X, labels) == holds.mean() < 1
    assert_allclose(scorer(model, X, labels, weights), np.average(holds, weights=weights))


def test_searches_and_metadata_routing_hand_over_the_weights():
    scorer, weights = robust_scorer(Ball(0.25, np.inf)), np.arange(1.0, 41)
    split = [(np.arange(20), np.arange(20, 40))]
    fitted = lm.Ridge().fit(X[:20], Y[:20], weights[:20])
    expected = scorer(fitted, X[20:], Y[20:], weights[20:])
    search = GridSearchCV(lm.Ridge(), {"alpha": [1]}, scoring={"r": scorer}, refit="r", cv=split)
    assert_allclose(search.fit(X, Y, sample_weight=weights).best_score_, expected)
    with sklearn.config_context(enable_metadata_routing=True):
        model, given = lm.Ridge().set_fit_request(sample_weight=True), {"sample_weight": weights}
        found = cross_validate(model, X, Y, scoring=scorer, cv=split, params=given)
    assert_allclose(found["test_score"], expected)
