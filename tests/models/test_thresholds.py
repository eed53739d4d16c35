"""A threshold or a calibration moves the point on the score where the prediction changes."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, RidgeClassifier, SGDClassifier
from sklearn.metrics import f1_score, make_scorer
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.naive_bayes import BernoulliNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from rerm import AdditiveModel, Ball, InputError, LinearModel, certify_model
from rerm.models.scikit_learn import read_estimator
from tests.models.pipelines import SCORE, TABLE, Y, scorecard

X = (SCORE - np.median(SCORE) + np.random.default_rng(1).normal(size=len(Y)))[:, None]
LOGISTIC, RIDGE = LogisticRegression(), RidgeClassifier()
HUBER = SGDClassifier("modified_huber", alpha=1, random_state=0)


def calibrated(model, method):
    return CalibratedClassifierCV(model, method=method, cv=2, ensemble=False)


def fixed(model, threshold, **options):
    return FixedThresholdClassifier(model, threshold=threshold, **options)


WRAPPED = {
    "auto": fixed(LOGISTIC, "auto"),
    "probability": fixed(LOGISTIC, 0.8),
    "extreme probability": fixed(LOGISTIC, 1 - 1e-9),
    "first class": fixed(LOGISTIC, 0.8, pos_label="bad"),
    "score": fixed(LOGISTIC, 0.8, response_method="decision_function"),
    "score of the first class": fixed(RIDGE, 0.3, pos_label="bad"),
    "huber": fixed(HUBER, 0.7),
    "discriminant": fixed(LinearDiscriminantAnalysis(), 0.3),
    "pipeline": fixed(make_pipeline(StandardScaler(), LOGISTIC), 0.3),
    "tuned": TunedThresholdClassifierCV(LOGISTIC, cv=2),
    "tuned for the first class": TunedThresholdClassifierCV(
        LOGISTIC, cv=2, scoring=make_scorer(f1_score, pos_label="bad")
    ),
    "sigmoid": calibrated(RIDGE, "sigmoid"),
    "isotonic": calibrated(RIDGE, "isotonic"),
    "temperature, threshold": fixed(calibrated(RIDGE, "temperature"), 0.7),
    "isotonic, threshold": fixed(calibrated(RIDGE, "isotonic"), 0.7, pos_label="bad"),
    **{
        f"{method} after {name}, threshold": fixed(calibrated(inner, method), 0.6)
        for method in ("sigmoid", "isotonic", "temperature")
        for name, inner in {"logistic": LOGISTIC, "huber": HUBER}.items()
    },
    "threshold in a threshold": fixed(fixed(LOGISTIC, 0.9), 0.2),
}


def assert_changes_where_the_model_does(model):
    """Find the model's own boundary by bisection. No ball that crosses it may be called robust."""
    left, right = -1e3, 1e3
    first, second = model.predict([[left], [right]])
    assert first != second
    while left < (middle := (left + right) / 2) < right:
        left, right = (middle, right) if model.predict([[middle]])[0] == first else (left, middle)
    rows, labels = np.array([[left - 0.5], [right + 0.5]]), [first, second]
    reach = np.nextafter(max(right - rows[0, 0], rows[1, 0] - left), 1)
    assert not certify_model(model, rows, labels, Ball(reach, 2)).robust.any()
    assert certify_model(model, rows, labels, Ball(0.499, 2)).robust.all()
    assert certify_model(model, rows, labels, Ball(0.501, 2)).attacked.all()


@pytest.mark.parametrize("name", WRAPPED)
def test_the_boundary_is_the_models_own(name):
    assert_changes_where_the_model_does(clone(WRAPPED[name]).fit(X, Y))


def test_a_falling_sigmoid_swaps_the_sides():
    backwards = FrozenEstimator(clone(RIDGE).fit(-X, Y))
    model = CalibratedClassifierCV(backwards).fit(X, Y)
    assert model.calibrated_classifiers_[0].calibrators[0].a_ > 0
    assert_changes_where_the_model_does(model)


@pytest.mark.parametrize("positive", [None, 0, 1])
def test_a_flat_part_on_the_threshold_goes_to_the_class_that_wins_ties(positive):
    rows, y = np.arange(10.0)[:, None], [0, 0, 0, 0, 1, 0, 1, 1, 1, 1]
    model = CalibratedClassifierCV(FrozenEstimator(clone(RIDGE).fit(rows, y)), method="isotonic")
    assert model.fit(rows, y).predict_proba([[4.5]])[0, 1] == 0.5
    if positive is not None:
        model = fixed(FrozenEstimator(model), 0.5, pos_label=positive).fit(rows, y)
    assert_changes_where_the_model_does(model)


@pytest.mark.parametrize(
    "model",
    [
        TunedThresholdClassifierCV(scorecard(), cv=2),
        scorecard(fixed(BernoulliNB(), 0.7)),
        scorecard(calibrated(BernoulliNB(), "sigmoid")),
        calibrated(scorecard(RIDGE), "isotonic"),
    ],
    ids=range(4),
)
def test_around_and_inside_an_additive_pipeline(model):
    model = clone(model).fit(TABLE, Y)
    assert_array_equal(AdditiveModel(model).predict(TABLE), model.predict(TABLE))


def test_a_moved_threshold_is_pickled_as_its_original():
    model = clone(WRAPPED["probability"]).fit(X, Y)
    content = pickle.dumps(read_estimator(model))
    assert b"rerm.models" not in content
    assert isinstance(loaded := pickle.loads(content), LinearModel)
    assert certify_model(loaded, X, model.predict(X), Ball(0, 2)).robust.all()


@pytest.mark.parametrize(
    ("model", "y", "message"),
    [
        (fixed(LOGISTIC, 1.0), Y, "one class"),
        (fixed(calibrated(RIDGE, "isotonic"), 0.0), Y, "one class"),
        (CalibratedClassifierCV(RIDGE, cv=2), Y, "ensemble=False"),
        (calibrated(RIDGE, "sigmoid"), np.arange(len(Y)) % 3, "several classes"),
    ],
)
def test_what_is_no_threshold_on_one_score_is_refused(model, y, message):
    with pytest.raises(InputError, match=message):
        read_estimator(clone(model).fit(X, y))
