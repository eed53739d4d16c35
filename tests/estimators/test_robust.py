import pickle

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import load_wine
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.utils.estimator_checks import parametrize_with_checks

import rerm
from rerm import Ball, RobustClassifier, RobustRegressor
from tests.solvers.risk.test_optima import overlapping


@pytest.mark.filterwarnings("ignore::rerm.ConstantModelWarning")  # some checks have random labels
@parametrize_with_checks(
    [RobustClassifier(), RobustClassifier(Ball(0.01, 2), loss="logistic"), RobustRegressor()]
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore:The fitted model is constant")  # under the large threat
def test_a_grid_search_over_threats_in_two_processes():
    X, y = overlapping(rows=90)
    threats = [Ball(4, 2), lambda z, x: [cp.norm(z - x) <= 0.4]]
    scorer = rerm.robust_scorer(Ball(0.4, 2))
    search = GridSearchCV(RobustClassifier(), {"threat": threats}, scoring=scorer, cv=2, n_jobs=2)
    assert search.fit(X, y).best_index_ == 1
    assert search.best_score_ > 0.7


@pytest.mark.parametrize("kind", [RobustClassifier, RobustRegressor])
def test_frames_clones_and_pickles(kind):
    X, y = load_wine(return_X_y=True, as_frame=True)
    threat = Ball(0.2, 2, scale=X.std()[::-1]) & rerm.Frozen("alcohol")
    model = kind(threat, standardize=True).fit(X, y)
    by_position = Ball(0.2, 2, scale=X.std().to_numpy()) & rerm.Frozen(0)
    for other in (
        clone(model).fit(X, y),
        pickle.loads(pickle.dumps(model)),
        kind(by_position, standardize=True).fit(sparse.csr_array(X.to_numpy()), y),
    ):
        assert_allclose(other.objective_, model.objective_, rtol=1e-3)
    assert clone(model).threat == threat
    with pytest.raises(rerm.InputError, match="same order"):
        model.predict(X[X.columns[::-1]])


def test_training_buys_certified_accuracy():
    X, y = load_wine(return_X_y=True, as_frame=True)
    y, threat = y.map({0: "a", 1: "b", 2: "c"}), Ball(0.4, np.inf, scale=X.std())
    plain, robust = (RobustClassifier(t, standardize=True).fit(X, y) for t in (None, threat))
    before, after = (rerm.certify_model(model, X, y, threat) for model in (plain, robust))
    assert after.robust_accuracy > before.robust_accuracy + 0.05
    assert after.clean_accuracy == robust.score(X, y)


def test_a_noise_tolerant_model_is_certified_too():
    X, y, clean = rerm.datasets.make_margin_data(4000, 5, noise_rate=0.1, random_state=0)
    model = rerm.NoiseTolerantClassifier(0.05, noise_rate=0.1, random_state=0).fit(X, y)
    found = rerm.certify_model(model, X, clean, Ball(0.05, 2))
    assert_array_equal(found.robust, clean * model.decision_function(X) > 0.05)


def test_balanced_classes_weigh_the_same():
    X, y = overlapping(rows=90)
    kept = (y == 1) | (np.arange(90) < 20)
    X, y = X[kept], y[kept]
    balanced = RobustClassifier(class_weight="balanced", tol=1e-6).fit(X, y)
    weighted = RobustClassifier(tol=1e-6).fit(X, y, sample_weight=1 / np.bincount(y)[y])
    assert balanced.objective_ == pytest.approx(weighted.objective_, rel=2e-6)


def test_the_order_of_the_rows_does_not_matter_and_they_are_not_changed():
    X, y = overlapping()
    X.flags.writeable = False
    order = np.random.default_rng(0).permutation(len(y))
    one, other = (RobustClassifier(Ball(0.2, 2)).fit(X[at], y[at]) for at in (order, slice(None)))
    assert_array_equal(one.coef_, other.coef_)


def test_a_perfect_fit_ends_without_a_warning():
    X, _ = overlapping()
    assert_allclose(RobustRegressor(Ball(0.1, 2)).fit(X, np.full(len(X), 0.1)).predict(X), 0.1)
    assert RobustClassifier(alpha=0, max_norm=100).fit([[-1], [1]], [0, 1]).objective_ < 1e-12


def test_probabilities_are_for_the_logistic_loss_only():
    assert hasattr(RobustClassifier(loss="logistic"), "predict_proba")
    assert not hasattr(RobustClassifier(), "predict_proba")


def test_progress_is_shown_only_when_asked_for(capsys):
    RobustClassifier().fit(*overlapping())
    assert capsys.readouterr() == ("", "")
    RobustClassifier(progress=True).fit(*overlapping())
    out, err = capsys.readouterr()
    assert not out
    assert "gap" in err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss": "log"}, "loss must be one of 'hinge', 'squared_hinge', 'logistic', not 'log'"),
        ({"method": "sgd"}, "method must be one of"),
        ({"alpha": 0}, "Give alpha a positive value, or set max_norm"),
        ({"alpha": -1}, "alpha must be"),
        ({"max_norm": 0}, "max_norm must be"),
        ({"max_norm": 1e-170}, "max_norm must be"),
        ({"max_norm": 1e160, "alpha": 0}, "Give alpha a positive value"),
        ({"tol": 0}, "tol must be"),
        ({"max_iter": 0.5}, "max_iter must be"),
        ({"class_weight": "even"}, "class_weight must be"),
        ({"class_weight": {0: -1}}, "class_weight must be positive"),
        ({"threat": rerm.IncreaseOnly([0])}, "every feature move without limit"),
        ({"threat": rerm.Bounds(lower=-50)}, "every feature move without limit"),
        ({"threat": lambda z, x: [cp.sum(z - x) <= 1]}, "every feature move without limit"),
        ({"threat": lambda z, x: [cp.sum(z) == cp.sum(x)]}, "move together without limit"),
        ({"threat": rerm.Bounds(0, 1)}, "is outside its own"),
        ({"threat": rerm.Frozen("age")}, "no names"),
        ({"threat": 0.1}, "A threat must be"),
    ],
)
def test_bad_options(options, message):
    model = RobustClassifier().fit(*overlapping())
    with pytest.raises(rerm.InputError, match=message):
        model.set_params(**options).fit(*overlapping())


def test_bad_rows_are_named_and_leave_no_model():
    X, y = overlapping()
    X = pd.DataFrame(X, columns=list("abcd"))
    model = RobustClassifier(Ball(0.1, 2) & rerm.Bounds(upper={"c": 99})).fit(X, y)
    with pytest.raises(rerm.InputError, match=r"sample_weight is -1\.0 in row 0"):
        model.fit(X, y, sample_weight=-np.ones(len(y)))
    X.loc[[17, 30, 44], "c"] = 104
    with pytest.raises(rerm.OutsideSetError, match=r"Row 17 .* feature 'c' is 104"):
        model.fit(X, y)
    X.loc[5, "b"] = np.nan
    with pytest.raises(rerm.InputError, match="NaN in row 5, feature 'b'"):
        model.fit(X, y)
    with pytest.raises(NotFittedError):
        model.predict(X)
