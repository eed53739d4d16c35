import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_wine
from sklearn.linear_model import LogisticRegression, Perceptron, RidgeClassifier, SGDClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

import rerm
from rerm import Ball, certify_model
from tests.catalogue import EVERY_SET, FEATURES, both_ways, plain_minimum, some_rows

W = np.array([1.3, -0.7, 0.2, 2.1, -1.9, 0.4])
NAMES = ("tabular", "two budgets", "balanced", "x times a variable")
every_route = pytest.mark.parametrize("entry", both_ways([e for e in EVERY_SET if e.name in NAMES]))


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    "scaler", ["passthrough", StandardScaler(), StandardScaler(with_mean=False)]
)
@pytest.mark.parametrize(
    "classifier",
    [
        LogisticRegression(max_iter=9999),
        LinearSVC(),
        RidgeClassifier(),
        Perceptron(),
        SGDClassifier(random_state=0),
    ],
)
def test_scikit_learn_models_agree_with_their_own_predictions(classifier, scaler, classes):
    X, y = load_wine(return_X_y=True)
    X, y = X[y < classes, :4], np.array(["red", "white", "rosé"])[y[y < classes]]
    model = make_pipeline(scaler, classifier).fit(X, y)
    found = certify_model(model, X, y, Ball(0.2, np.inf))
    corners = 0.2 * (2.0 * ((np.arange(16)[:, None] >> np.arange(4)) & 1) - 1)
    survives = np.all([model.predict(X + corner) == y for corner in corners], axis=0)
    assert_array_equal(found.robust, survives)
    assert_array_equal(found.attacked, model.predict(found.adversarial) != y)
    assert found.clean_accuracy == model.score(X, y)
    assert not found.unknown.any()


@every_route
@pytest.mark.parametrize("tight", [True, False])
def test_several_classes_on_every_route(entry, tight):
    X, coef = some_rows(count=8), np.random.default_rng(0).normal(size=(3, FEATURES))
    y = (X @ coef.T).argmax(axis=1)
    margins = [
        min(
            plain_minimum(entry.plain, coef[k] - rival, x[None])[0]
            for rival in np.delete(coef, k, 0)
        )
        for x, k in zip(X, y, strict=True)
    ]
    found = certify_model((coef, 0), X, y, entry.threat, tight=tight)
    assert_array_equal(found.robust, np.array(margins) > 0)
    assert_array_equal(found.attacked, np.array(margins) <= 0)
    assert np.all((found.lower - 1e-7 <= margins) & (margins <= found.upper + 1e-7))
    assert not tight or np.all(found.upper - found.lower < 1e-6)
    assert found.route == entry.route


def test_float32_weights_must_clear_float32_rounding():
    def verdict(dtype):
        return certify_model((np.ones(2, dtype), dtype(-2)), [[1, 1 + 1e-8]], [1], Ball(0, 2))

    assert verdict(np.float64).robust.all()
    assert verdict(np.float32).unknown.all()
    assert "float32" in verdict(np.float32).reason[0]
    huge = certify_model((np.float32([3e38, 3e38, -3e38]), 0), [[1, 1, 1]], [1], Ball(0, 2))
    assert "overflow" in huge.reason[0]


@pytest.mark.solver_routes
def test_rows_borrow_each_others_solves():
    (entry,) = (entry for entry in EVERY_SET if entry.name == "balanced")
    X = some_rows(count=200)
    tight, quick = (
        certify_model((W, 0), X, np.ones(200), entry.threat, tight=t) for t in (True, False)
    )
    assert_array_equal(tight.robust, quick.robust)
    assert 0 < quick.oracle_calls < tight.oracle_calls / 2


@every_route
def test_results_outlive_changes_to_their_input(entry):
    X = some_rows()
    expected = certify_model((W, 0), X, np.ones(5), entry.threat).adversarial
    found = certify_model((W, 0), X, np.ones(5), entry.threat)
    X[:] = 0.5
    assert_array_equal(found.adversarial, expected)
    assert_array_equal(pickle.loads(pickle.dumps(found)).adversarial, expected)


@pytest.mark.parametrize("solver", [None, "clarabel"])
@pytest.mark.parametrize("on_x", [lambda x: x, np.asarray])
def test_a_parameter_is_read_at_every_call_and_never_later(on_x, solver):
    radius, X = cp.Parameter(value=0.1), some_rows()
    oracle = rerm.compile_oracle(
        lambda z, x: [cp.norm(z - on_x(x)) <= radius], FEATURES, solver=solver
    )
    first = oracle.minimize(W, X)
    radius.value = 0.5
    second = oracle.minimize(W, X)
    radius.value = 9
    for found, size in ((first, 0.1), (second, 0.5)):
        assert_allclose(found.points, X - size * W / np.linalg.norm(W), atol=1e-4)
        assert_allclose(found.lower, X @ W - size * np.linalg.norm(W), atol=1e-7)


@every_route
def test_one_oracle_serves_several_threads(entry):
    oracle, X = rerm.compile_oracle(entry.threat, FEATURES), some_rows()
    directions = np.random.default_rng(0).normal(size=(8, FEATURES))
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda c: oracle.minimize(c, X).lower, directions))
    assert_array_equal(together, [oracle.minimize(c, X).lower for c in directions])


def test_sets_are_immutable_and_pickle():
    scale = np.ones(3)
    threat = Ball(1, 2, scale=scale) & rerm.Frozen([0]) & rerm.Bounds(upper={1: 2})
    scale[:] = 7
    assert (
        repr(threat) == "Ball(1.0, 2, scale=[1.0, 1.0, 1.0]) & Frozen([0]) & Bounds(upper={1: 2.0})"
    )
    assert pickle.loads(pickle.dumps(threat)) == threat
    assert pickle.loads(pickle.dumps(rerm.compile_oracle(threat, 3))).contains([0, 0, 0], [0, 1, 0])
    with pytest.raises(AttributeError):
        Ball(1, 2).radius = 2


def test_the_summary_and_the_frame():
    X = pd.DataFrame({"a": [2.0, 0.5, -1, 1]}, index=list("pqrs"))
    found = certify_model((np.float32([1]), 1e-9), X, np.ones(4), Ball(1, 2))
    assert found.to_frame()["verdict"].to_dict() == {
        "p": "robust",
        "q": "attacked",
        "r": "attacked",
        "s": "unknown",
    }
    assert (found.robust_accuracy, found.checked_robust_accuracy, found.clean_accuracy) == (
        0.25,
        0.25,
        0.75,
    )
    assert " ".join(str(found).split()).startswith(
        "4 rows, route closed_form, clean accuracy 75.0% robust 1 25.0% attacked 2 50.0% unknown 1"
    )


def test_every_public_name_loads_and_none_before_it_is_used():
    assert all(getattr(rerm, name).__name__ == name for name in rerm.__all__)
    code = "import sys, rerm.cli.main; print({'cvxpy', 'sklearn', 'numba'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_the_demo_breaks_one_model_and_certifies_another(capsys):
    from rerm.cli.demo import run

    run()
    ordinary, robust = " ".join(capsys.readouterr().out.split()).split("3. Find a robust")
    assert "attacked 0 " not in ordinary
    assert "robust 361 100.0%" in robust
    assert "inseparable after" in robust
