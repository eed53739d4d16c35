"""`partial_fit`."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from rerm.data.reading import read_table
from rerm.datasets import make_margin_data
from rerm.errors import InputError
from rerm.estimators.noise_tolerant import NoiseTolerantClassifier
from rerm.solvers.mirror_descent.diagnosis import MarginWarning
from rerm.solvers.mirror_descent.optimizer import MirrorDescent
from rerm.solvers.mirror_descent.problem import NoisyLabelProblem

X, y, y_clean = make_margin_data(30_000, 10, noise_rate=0.2, intercept=0.1, random_state=0)


def streamed(X, y, batch_size=1000, **options):
    model = NoiseTolerantClassifier(noise_rate=0.2, random_state=0, **options)
    for start in range(0, len(y), batch_size):
        batch = slice(start, start + batch_size)
        model.partial_fit(X[batch], y[batch], classes=[-1, 1])
    return model


def clean_robust_error(model, X, y_clean):
    return np.mean(y_clean * model.decision_function(X) <= model.radius)


@pytest.mark.parametrize("surrogate", ["leaky", "glm"])
@pytest.mark.parametrize("p", [1, 1.5, 2, 3, np.inf])
def test_one_pass_over_a_shifted_stream_meets_the_target(surrogate, p):
    X, y, y_clean = make_margin_data(30_000, 10, p=p, noise_rate=0.2, random_state=1)
    model = streamed(X + 1000, y, p=p, surrogate=surrogate)
    assert clean_robust_error(model, X + 1000, y_clean) <= 0.05


def test_single_rows():
    model = streamed(X[:1500], y[:1500], batch_size=1)
    assert model.score(X, y_clean) >= 0.97


@pytest.mark.parametrize("growth", [10, 1000])
@pytest.mark.parametrize("p", [1.5, 2, np.inf])
def test_later_batches_may_be_larger(growth, p):
    X, y, y_clean = make_margin_data(30_000, 10, p=p, noise_rate=0.2, random_state=2)
    X[1000:] *= growth
    assert clean_robust_error(streamed(X, y, p=p), X, y_clean) <= 0.02


def test_the_boundary_may_lie_far_from_the_first_batch():
    order = np.r_[np.flatnonzero(y_clean > 0)[:5], np.arange(len(y))]
    rows = X[order] + 20 * np.outer(np.arange(len(order)) < 5, X[y_clean > 0].mean(axis=0))
    model = streamed(rows[:5], y[order[:5]])
    for batch in np.array_split(np.arange(5, len(order)), 30):
        model.partial_fit(rows[batch], y[order[batch]])
    assert clean_robust_error(model, X, y_clean) <= 0.02


def test_moving_the_centre_changes_no_score():
    problem = NoisyLabelProblem(0.05, 2.0, 0.1, "leaky", 0.05, True)
    table = read_table(X)
    descent = MirrorDescent.start(problem, 0.2, table, 2, np.random.default_rng(0))
    descent.run(table, (y > 0).astype(np.intp), passes=1)
    before = descent.model.scores(table)
    descent.add_rows(read_table(sparse.csr_array(X + 7)))
    assert_allclose(descent.extent.mean, X.mean(axis=0) + 3.5)
    assert_allclose(descent.extent.lowest, X.min(axis=0))
    assert_allclose(descent.extent.highest, X.max(axis=0) + 7)
    assert_allclose(descent.model.scores(table), before, atol=1e-12)


def test_memory_does_not_grow():
    short, long = streamed(X[:1000], y[:1000]), streamed(X, y)
    assert len(pickle.dumps(long)) <= len(pickle.dumps(short)) + 16 < 4000


def test_a_pickled_stream_resumes_exactly():
    resumed = pickle.loads(pickle.dumps(streamed(X[:1000], y[:1000])))
    resumed.partial_fit(X[1000:2000], y[1000:2000])
    assert_array_equal(resumed.coef_, streamed(X[:2000], y[:2000]).coef_)


def test_a_stream_continues_a_fit_with_its_estimate():
    model = NoiseTolerantClassifier(random_state=0).fit(X[:10_000], y[:10_000])
    before = model.coef_
    model.set_params(noise_rate=model.noise_rate_).partial_fit(X[-20:], y[-20:])
    assert 0 < np.linalg.norm(model.coef_ - before) < 0.01


def test_a_contradiction_is_reported_once():
    with pytest.warns(MarginWarning, match="margin=0.6") as caught:
        streamed(X, y, radius=0.3)
    assert len(caught) == 1


def test_a_given_rate_is_needed():
    assert not hasattr(NoiseTolerantClassifier(), "partial_fit")
    with pytest.raises(InputError, match="needs a given noise_rate"):
        NoiseTolerantClassifier().partial_fit(X, y)


def test_a_first_batch_of_one_class_needs_the_classes():
    with pytest.raises(InputError, match="classes="):
        NoiseTolerantClassifier(noise_rate=0.2).partial_fit(X[:5], np.ones(5))


def test_a_refused_batch_leaves_the_stream_as_it_was():
    model = streamed(X[:1000], y[:1000])
    with pytest.raises(InputError, match="label 7"):
        model.partial_fit(X[:2], [1, 7])
    with pytest.raises(InputError, match="differs"):
        model.partial_fit(X[:2], [1, 1], classes=[0, 1])
    with pytest.raises(InputError, match="features"):
        model.partial_fit(X[:2, :3], [1, 1])
    with pytest.raises(InputError, match="different p"):
        model.set_params(p=3).partial_fit(X[:2], [1, 1])
    model.set_params(p=2).partial_fit(X[1000:2000], y[1000:2000])
    assert_array_equal(model.coef_, streamed(X[:2000], y[:2000]).coef_)
