"""The synthetic data have the margins and the noise that they claim."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from rerm.datasets import make_long_servedio, make_margin_data
from rerm.errors import InputError
from rerm.numerics.norms import dual_exponent


def widest_margin(X, y, p, intercept=0.0):
    w = cp.Variable(X.shape[1])
    objective = cp.Maximize(cp.min(cp.multiply(y, X @ w + intercept)))
    return cp.Problem(objective, [cp.norm(w, dual_exponent(p)) <= 1]).solve(solver=cp.CLARABEL)


@pytest.mark.parametrize("p", [1, 1.5, 2, 3, np.inf])
@pytest.mark.parametrize("intercept", [0, -0.2])
def test_margin_data_lie_in_the_ball_and_have_just_the_margin(p, intercept):
    X, _, y_clean = make_margin_data(1500, 5, margin=0.15, p=p, intercept=intercept, random_state=0)
    assert np.linalg.norm(X, p, axis=1).max() <= 1 + 1e-12
    assert 0.15 - 1e-6 <= widest_margin(X, y_clean, p, intercept) <= 0.16
    assert (np.mean(y_clean > 0) < 0.4) == (intercept < 0)


def test_long_servedio_has_its_three_kinds_of_rows():
    X, _, y_clean = make_long_servedio(20_000, random_state=0)
    agrees = X * y_clean[:, None] == 1
    counts = np.column_stack([agrees[:, :11].sum(axis=1), agrees[:, 11:].sum(axis=1)])
    kinds, sizes = np.unique(counts, axis=0, return_counts=True)
    assert kinds.tolist() == [[5, 6], [11, 0], [11, 10]]
    assert sizes / 20_000 == pytest.approx([0.5, 0.25, 0.25], abs=0.015)
    assert widest_margin(X[:1000], y_clean[:1000], np.inf) == pytest.approx(1 / 21, abs=1e-6)


@pytest.mark.parametrize("make", [make_margin_data, make_long_servedio])
def test_noise_flips_both_classes_alike_and_changes_nothing_else(make):
    X, y, y_clean = make(20_000, noise_rate=0.3, random_state=1)
    for label in (-1, 1):
        assert np.mean(y[y_clean == label] != label) == pytest.approx(0.3, abs=0.015)
    X_again, y_unflipped, _ = make(20_000, noise_rate=0, random_state=1)
    assert_array_equal(X_again, X)
    assert_array_equal(y_unflipped, y_clean)


@pytest.mark.parametrize(
    "option",
    [
        {"n_samples": 0},
        {"n_features": 2.5},
        {"margin": 1},
        {"p": 0.5},
        {"noise_rate": 0.5},
        {"intercept": 0.95},
        {"intercept": -0.95},
        {"random_state": "seed"},
    ],
    ids=str,
)
def test_bad_options_are_named(option):
    with pytest.raises(InputError, match=next(iter(option))):
        make_margin_data(**option)
