"""The classifier as a scikit-learn estimator: inputs, options and conventions."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.utils.estimator_checks import parametrize_with_checks

from rerm.datasets import make_margin_data
from rerm.errors import InputError
from rerm.estimators.base import LinearClassifier
from rerm.estimators.noise_tolerant import NoiseTolerantClassifier
from rerm.numerics.norms import dual_exponent

X, y, y_clean = make_margin_data(4000, 6, noise_rate=0.1, intercept=0.2, random_state=0)


def classifier(**options):
    return NoiseTolerantClassifier(**{"noise_rate": 0.1, "random_state": 0, **options})


# The checks train on random labels and overlapping blobs, about which the warnings are right.
@pytest.mark.filterwarnings("ignore::rerm.solvers.mirror_descent.diagnosis.MarginWarning")
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@parametrize_with_checks(
    [NoiseTolerantClassifier(), classifier(p=np.inf, surrogate="glm"), classifier(noise="massart")]
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("p", [1, 1.5, 2, 3, np.inf])
@pytest.mark.parametrize(("scale", "offset"), [(1e6, 0), (1e-6, 1000), (1e150, 0), (1e-200, 0)])
def test_units_and_origin_do_not_matter(p, scale, offset):
    X, y, _ = make_margin_data(4000, 6, p=p, noise_rate=0.1, intercept=0.2, random_state=0)
    expected = classifier(p=p, surrogate="glm").fit(X, y).decision_function(X)
    moved = scale * X + offset
    model = classifier(radius=0.05 * scale, p=p, surrogate="glm").fit(moved, y)
    assert_allclose(model.decision_function(moved) / scale, expected, atol=1e-4)
    assert np.linalg.norm(model.coef_[0], dual_exponent(p)) == pytest.approx(1)


def test_a_rare_class_is_found():
    X, y, y_clean = make_margin_data(20_000, 6, noise_rate=0.1, intercept=0.6, random_state=0)
    assert np.mean(y_clean < 0) < 0.06
    assert classifier().fit(X, y).score(X[y_clean < 0], y_clean[y_clean < 0]) >= 0.99


def test_without_an_intercept_the_boundary_meets_the_origin():
    X, y, y_clean = make_margin_data(4000, 6, noise_rate=0.1, random_state=0)
    model = classifier(fit_intercept=False).fit(X, y)
    assert model.intercept_ == 0
    assert model.score(X, y_clean) == 1


@pytest.mark.parametrize(
    "convert",
    [pd.DataFrame, np.float32, np.asfortranarray, sparse.csr_array, sparse.coo_matrix],
    ids=lambda convert: convert.__name__,
)
@pytest.mark.parametrize("noise_rate", [0.1, "auto"])
def test_every_container_gives_the_same_model(convert, noise_rate):
    expected = classifier(surrogate="glm", noise_rate=noise_rate).fit(X, y).decision_function(X)
    model = classifier(surrogate="glm", noise_rate=noise_rate).fit(convert(X), y)
    assert_allclose(model.decision_function(convert(X)), expected, atol=1e-5)


def test_wide_sparse_rows():
    noise = sparse.random_array((len(y), 20_000), density=2e-4, rng=0) / 10
    wide = sparse.hstack([sparse.csr_array(X), noise], format="csr")
    assert classifier().fit(wide[:3000], y[:3000]).score(wide[3000:], y_clean[3000:]) >= 0.99


@pytest.mark.parametrize("names", [(0, 1), (-1, 1), (2, 1), ("a", "b"), (False, True)], ids=str)
def test_label_spellings_on_one_feature(names):
    points, labels = np.array([[-2], [-1], [1], [2]]), np.repeat(names, 2)
    model = classifier(radius=0.5, noise_rate=0).fit(points, labels)
    assert_array_equal(model.predict(points), labels)
    assert abs(model.intercept_[0] / model.coef_[0, 0]) < 0.5


def test_constant_columns_are_harmless():
    padded = np.column_stack([X, np.full(len(X), 1e4), np.zeros(len(X))])
    assert classifier().fit(padded, y).score(padded, y_clean) == 1


def test_column_names_are_checked():
    frame = pd.DataFrame(X, columns=list("abcdef"))
    model = classifier().fit(frame, pd.Series(y).map({-1: "no", 1: "yes"}).astype("category"))
    assert model.classes_.tolist() == ["no", "yes"]
    with pytest.raises(InputError, match="feature names"):
        model.predict(frame[list("bacdef")])


@pytest.mark.parametrize(
    "option",
    [
        {"noise_rate": 0.5},
        {"noise_rate": -0.1},
        {"noise_rate": np.nan},
        {"noise_rate": "Auto"},
        {"margin": 0.05},
        {"margin": np.inf},
        {"radius": -1},
        {"radius": 0},
        {"p": 0.5},
        {"surrogate": "hinge"},
        {"noise": "random"},
        {"epsilon": 0},
        {"fit_intercept": "no"},
        {"max_iter": 0},
        {"random_state": -1},
    ],
    ids=str,
)
def test_bad_options_are_named(option):
    with pytest.raises(InputError, match=next(iter(option))):
        classifier(**option).fit(X, y)


@pytest.mark.parametrize(
    ("rows", "labels", "cause"),
    [
        (X * [1, 1, 1, 1, 1, np.nan], y, "NaN"),
        (X, y[1:], "inconsistent"),
        (X, np.ones(len(X)), "one class"),
        (X, X[:, 0], "continuous"),
        (X * 1e306, y, "Rescale"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_data_give_input_errors_and_no_model(rows, labels, cause):
    model = classifier()
    with pytest.raises(InputError, match=cause):
        model.fit(rows, labels)
    with pytest.raises(NotFittedError):
        model.predict(X)


def test_arguments_and_global_state_are_left_alone(capsys):
    rows, labels, state = X.copy(), y.copy(), pickle.dumps(np.random.get_state())  # noqa: NPY002
    NoiseTolerantClassifier().fit(rows, labels)
    assert_array_equal(rows, X)
    assert_array_equal(labels, y)
    assert rows.flags.writeable
    assert pickle.dumps(np.random.get_state()) == state  # noqa: NPY002
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize("seed", [int, np.random.default_rng, np.random.RandomState])
def test_the_seed_decides_the_model(seed):
    first, again, other = (classifier(random_state=seed(s)).fit(X, y).coef_ for s in (1, 1, 2))
    assert_array_equal(first, again)
    assert not np.array_equal(first, other)


def test_grid_search_in_two_processes():
    search = GridSearchCV(classifier(), {"surrogate": ["leaky", "glm"]}, cv=2, n_jobs=2)
    assert search.fit(X, y).score(X, y_clean) >= 0.99


def test_numba_waits_for_a_fit():
    code = (
        "import sys, rerm.datasets, rerm.estimators.noise_tolerant;"
        "import rerm.solvers.mirror_descent.theory; sys.exit('numba' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_shared_base_predicts_among_several_classes():
    class Fixed(LinearClassifier):
        def fit(self):
            self.coef_, self.intercept_ = np.array([[1, 0], [0, 1], [-1, -1]]), [0, 0.5, 0]
            self.classes_ = np.array(["a", "b", "c"])
            return self

    model = Fixed().fit()
    assert model.predict([[2, 1], [1, 1], [-1, -1]]).tolist() == ["a", "b", "c"]
    assert model.decision_function([[2, 1]]).tolist() == [[2, 1.5, -3]]
