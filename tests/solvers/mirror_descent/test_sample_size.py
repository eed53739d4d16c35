"""The theorem's sample count: its value, its growth, and that it suffices."""

import math

import numpy as np
import pytest

from rerm.datasets import make_margin_data
from rerm.errors import InputError
from rerm.estimators.noise_tolerant import NoiseTolerantClassifier
from rerm.solvers.mirror_descent.theory import noise_sample_size


def size(n_features=50, **options):
    return noise_sample_size(n_features, **{"radius": 0.05, "noise_rate": 0.2, **options})


def test_values_follow_from_the_gaps_in_the_two_proofs():
    constant = 1 + math.sqrt(8 * math.log(20))
    leak = (0.05 * 0.1 / 2 + 0.2) / (1 + 0.05 * 0.1)
    leaky = (constant * (1 - leak) / 0.1 / (leak - 0.2)) ** 2
    glm = (constant * 0.8 / (0.05 * 0.1 * 0.6 / 16)) ** 2
    assert size(fit_intercept=False) == pytest.approx(leaky)
    assert size(fit_intercept=False, surrogate="glm") == pytest.approx(glm)


@pytest.mark.parametrize(("surrogate", "power"), [("leaky", 4), ("glm", 2)])
def test_growth_with_the_margin(surrogate, power):
    ratio = size(radius=0.005, surrogate=surrogate) / size(radius=0.01, surrogate=surrogate)
    assert ratio == pytest.approx(2**power, rel=0.01)


def test_growth_with_the_dimension():
    assert size(10**6, p=3) == size(10, p=3)
    assert size(10, p="inf") < size(10**6, p="inf") < 3 * size(10, p="inf")
    assert size(10**8, p=1) / size(10**7, p=1) == pytest.approx(10, rel=0.01)


def test_only_the_ratio_of_lengths_matters():
    assert size(radius=5e4, data_norm=1e6) == pytest.approx(size())


def test_the_count_suffices_where_it_is_small_enough_to_draw():
    options = {"radius": 0.2, "margin": 0.8, "noise_rate": 0.1, "epsilon": 0.1}
    n = noise_sample_size(5, fit_intercept=False, **options)
    X, y, _ = make_margin_data(2 * n, 5, margin=0.8, noise_rate=0.1, random_state=0)
    model = NoiseTolerantClassifier(fit_intercept=False, random_state=0, **options)
    scores = model.partial_fit(X[:n], y[:n]).decision_function(X[n:])
    assert np.mean(y[n:] * scores <= 0.2) <= 0.2


@pytest.mark.parametrize(
    "option",
    [
        {"noise_rate": "auto"},
        {"delta": 0},
        {"data_norm": 0.01},
        {"margin": 0.05},
        {"n_features": 0},
    ],
    ids=str,
)
def test_bad_options_are_named(option):
    with pytest.raises(InputError, match=next(iter(option))):
        size(**option)


def test_a_count_beyond_floating_point_is_refused():
    with pytest.raises(InputError, match="data_norm"):
        size(radius=1e-200)
