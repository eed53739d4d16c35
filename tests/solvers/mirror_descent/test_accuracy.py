"""What the classifier achieves, and what it says when it cannot. Any other warning is an error."""

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC

from rerm.datasets import make_long_servedio, make_margin_data
from rerm.estimators.noise_tolerant import NoiseTolerantClassifier
from rerm.numerics.norms import dual_exponent
from rerm.solvers.mirror_descent.diagnosis import MarginWarning

both_surrogates = pytest.mark.parametrize("surrogate", ["leaky", "glm"])


def robust_error(model, X, y):
    w = model.coef_[0]
    reach = model.radius * np.linalg.norm(w, dual_exponent(model.p))
    return np.mean(y * (X @ w + model.intercept_[0]) <= reach)


@pytest.mark.parametrize("p", [1, 1.5, 2, 3, np.inf])
@pytest.mark.parametrize("rate", [0, 0.2, 0.4])
def test_robust_error_is_within_epsilon_of_the_noise_rate(p, rate):
    X, y, _ = make_margin_data(120_000, 50, margin=0.1, p=p, noise_rate=rate, random_state=0)
    for surrogate in ("leaky", "glm"):
        model = NoiseTolerantClassifier(
            0.05, p, noise_rate=rate, surrogate=surrogate, random_state=0
        ).fit(X[:100_000], y[:100_000])
        assert robust_error(model, X[100_000:], y[100_000:]) <= rate + 0.05


@pytest.mark.parametrize("rate", [0.1, 0.2])
def test_long_servedio_defeats_the_usual_losses_but_not_these(rate):
    X, y, _ = make_long_servedio(50_000, noise_rate=rate, random_state=0)
    X_test, _, y_test = make_long_servedio(20_000, random_state=1)
    for usual in (LogisticRegression(), LinearSVC()):
        assert usual.fit(X, y).score(X_test, y_test) <= 0.8
    for surrogate in ("leaky", "glm"):
        for noise_rate in (rate, "auto"):
            model = NoiseTolerantClassifier(
                1 / 42, np.inf, noise_rate=noise_rate, surrogate=surrogate, random_state=0
            ).fit(X, y)
            assert model.score(X_test, y_test) >= 0.99
            assert model.noise_rate_ == pytest.approx(rate, abs=0.012)


@both_surrogates
@pytest.mark.parametrize("rate", [0, 0.125, 0.27])
def test_auto_finds_rates_between_its_grid_points(surrogate, rate):
    X, y, y_clean = make_long_servedio(30_000, noise_rate=rate, random_state=2)
    model = NoiseTolerantClassifier(0.1, surrogate=surrogate, random_state=0).fit(X, y)
    assert model.noise_rate_ == pytest.approx(rate, abs=0.02)
    assert robust_error(model, X, y_clean) <= 0.05


@pytest.mark.parametrize("p", [1 + 1e-9, 1.02, 30, 1e9])
def test_exponents_near_the_ends(p):
    X, y, y_clean = make_margin_data(10_000, 10, p=p, noise_rate=0.2, random_state=0)
    model = NoiseTolerantClassifier(p=p, noise_rate=0.2, random_state=0).fit(X, y)
    assert np.mean(y_clean * model.decision_function(X) <= 0.05) <= 0.02


def test_most_of_the_margin_can_be_defended():
    X, y, _ = make_margin_data(60_000, 10, noise_rate=0.1, random_state=0)
    model = NoiseTolerantClassifier(0.09, margin=0.1, noise_rate=0.1, random_state=0)
    assert robust_error(model.fit(X[:50_000], y[:50_000]), X[50_000:], y[50_000:]) <= 0.15


@both_surrogates
@pytest.mark.parametrize("n_rows", [12, 60, 400])
@pytest.mark.parametrize("noise_rate", [0.2, "auto"])
def test_a_small_sample_is_no_contradiction(surrogate, n_rows, noise_rate):
    for seed in range(3):
        X, y, _ = make_margin_data(n_rows, 5, noise_rate=0.2, random_state=seed)
        NoiseTolerantClassifier(noise_rate=noise_rate, surrogate=surrogate, random_state=0).fit(
            X, y
        )


@both_surrogates
@pytest.mark.parametrize("noise_rate", [0.2, "auto"])
def test_a_margin_that_is_too_large_is_reported(surrogate, noise_rate):
    X, y, _ = make_margin_data(5000, 20, noise_rate=0.2, random_state=0)
    model = NoiseTolerantClassifier(0.2, noise_rate=noise_rate, surrogate=surrogate, random_state=0)
    with pytest.warns(MarginWarning, match=r"margin=0\.4 .* lower margin") as caught:
        model.fit(X, y)
    assert caught[0].filename == __file__


@pytest.mark.parametrize("noise_rate", [0, "auto"])
def test_overlap_does_not_pass_for_noise(noise_rate):
    generator = np.random.default_rng(0)
    y = generator.choice([-1, 1], 10_000)
    X = generator.normal(size=(10_000, 3)) + np.outer(y, [1, 0, 0])
    with pytest.warns(MarginWarning, match="RobustClassifier"):
        model = NoiseTolerantClassifier(noise_rate=noise_rate, random_state=0).fit(X, y)
    assert model.score(X, y) > 0.82


@pytest.mark.parametrize(("share", "symptom"), [(0.5, "held-out"), (0.8, "one class")])
def test_labels_unrelated_to_the_rows_are_reported(share, symptom):
    generator = np.random.default_rng(0)
    X, y = generator.normal(size=(20_000, 2)), generator.random(20_000) < share
    with pytest.warns(MarginWarning, match=symptom):
        model = NoiseTolerantClassifier(0.01, max_iter=2000, random_state=0).fit(X, y)
    assert model.noise_rate_ < 0.5


def test_a_spent_limit_is_not_blamed_on_the_data():
    X, y, y_clean = make_long_servedio(1000, random_state=0)
    model = NoiseTolerantClassifier(1 / 42, np.inf, noise_rate=0.1, max_iter=1, random_state=0)
    with pytest.warns(ConvergenceWarning, match="Raise max_iter"):
        model.fit(X, y)
    assert model.n_iter_ == 1
    assert model.set_params(max_iter=None).fit(X, y).score(X, y_clean) == 1


@pytest.mark.parametrize("seed", range(5))
def test_rows_that_are_all_alike_are_reported(seed):
    y = np.random.default_rng(seed).choice([-1, 1], 3000)
    with pytest.warns(MarginWarning):
        NoiseTolerantClassifier(random_state=seed).fit(np.ones((3000, 20)), y)
