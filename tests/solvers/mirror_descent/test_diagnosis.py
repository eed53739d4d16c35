"""A poor fit is reported, a good one is not, and the model says how it measured the rows."""

import pickle
import warnings

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import load_digits

from rerm import ConstantModelWarning, MarginWarning, NoiseTolerantClassifier
from rerm.datasets import make_margin_data


def noisy_digits(rate, seed):
    X, digits = load_digits(return_X_y=True)
    X, is_nine = X[np.isin(digits, (4, 9))] / 16, digits[np.isin(digits, (4, 9))] == 9
    return X, is_nine ^ (np.random.default_rng(seed).random(len(X)) < rate), is_nine


@pytest.mark.parametrize("noise_rate", [0.4, "auto"])
def test_too_few_rows_for_the_noise_are_reported(noise_rate):
    X, y, is_nine = noisy_digits(0.4, seed=1)
    with pytest.warns(MarginWarning, match="unstable.* Add rows"):
        model = NoiseTolerantClassifier(noise_rate=noise_rate, random_state=1).fit(X, y)
    assert model.score(X, is_nine) < 0.85


@pytest.mark.parametrize("noise", ["uniform", "massart"])
@pytest.mark.parametrize("seed", range(3))
def test_a_good_fit_of_few_rows_is_not_reported(noise, seed):
    X, y, is_nine = noisy_digits(0.2, seed)
    model = NoiseTolerantClassifier(noise=noise, noise_rate=0.2, random_state=0).fit(X, y)
    assert model.score(X, is_nine) > 0.9


def test_uneven_flips_do_not_pass_for_uniform_ones():
    X, _, signs = make_margin_data(5000, 5, margin=0.3, random_state=0)
    y = np.where((signs > 0) & (np.random.default_rng(0).random(5000) < 0.25), -1, signs)
    with pytest.warns(MarginWarning, match='flip alike.* noise="massart"'):
        NoiseTolerantClassifier(0.15, noise_rate=0.15, random_state=0).fit(X, y)


def test_a_constant_model_is_reported_with_a_remedy():
    X, _, is_nine = noisy_digits(0, seed=0)
    y = is_nine & (np.random.default_rng(0).random(len(X)) > 0.35)
    with pytest.warns(ConstantModelWarning, match='constant.* noise="massart"') as caught:
        model = NoiseTolerantClassifier(noise_rate=0.35, random_state=0).fit(X, y)
    assert not model.predict(X).any()
    assert [(w.filename, issubclass(w.category, MarginWarning)) for w in caught] == [
        (__file__, True)
    ]
    assert model.set_params(noise="massart").fit(X, y).score(X, is_nine) > 0.97


@pytest.mark.parametrize("noise", ["uniform", "massart"])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_rows_that_are_all_alike_give_a_constant_model(noise, n_classes):
    model = NoiseTolerantClassifier(noise=noise, noise_rate=0.2, random_state=0)
    with pytest.warns(ConstantModelWarning, match="lower them"):
        model.fit(np.ones((300, 2)), np.arange(300) % n_classes)


def test_a_constant_stream_is_reported_once():
    generator = np.random.default_rng(0)
    model = NoiseTolerantClassifier(noise_rate=0.3, random_state=0)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(40):
            model.partial_fit(generator.normal(size=(50, 2)), generator.random(50) < 0.15, [0, 1])
    assert [issubclass(w.category, ConstantModelWarning) for w in caught] == [True]


@pytest.mark.parametrize("p", [1, 1.5, 2, 3, np.inf])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_fit_scales_by_the_farthest_row(p, container, fit_intercept):
    X, y, _ = make_margin_data(500, 10, p=p, random_state=0)
    X = np.column_stack([X, (np.arange(500) % 7 == 0) / 3, np.full(500, 5.0 * fit_intercept)])
    model = NoiseTolerantClassifier(0.01, p, noise_rate=0, fit_intercept=fit_intercept)
    model.set_params(random_state=0).fit(container(X), y)
    expected = np.linalg.norm(X - fit_intercept * X.mean(axis=0), p, axis=1).max()
    assert (model.data_norm_, model.data_norm_source_) == (pytest.approx(expected), "rows")


def test_a_stream_bounds_the_farthest_row_closely():
    X, y, _ = make_margin_data(5000, 50, random_state=0)
    model = NoiseTolerantClassifier(noise_rate=0, random_state=0)
    for rows in np.split(np.arange(5000), 10):
        model.partial_fit(X[rows], y[rows])
    farthest = np.linalg.norm(X - X.mean(axis=0), axis=1).max()
    assert farthest <= model.data_norm_ <= 1.2 * farthest
    assert model.data_norm_source_ == "rows"


def test_a_stored_model_that_kept_only_the_box_says_so():
    X, y, _ = make_margin_data(500, 10, random_state=0)
    state = NoiseTolerantClassifier(noise_rate=0, random_state=0).fit(X, y).__getstate__()
    del state["_stream"]["descent"]["extent"]["reach"], state["noise"]
    model = NoiseTolerantClassifier.__new__(NoiseTolerantClassifier)
    model.__setstate__(state)
    model = pickle.loads(pickle.dumps(model))
    corner = np.linalg.norm(abs(X - X.mean(axis=0)).max(axis=0))
    assert (model.data_norm_, model.data_norm_source_) == (pytest.approx(corner), "box")
    assert model.get_params()["noise"] == "uniform"
