"""Sparse rows stay sparse, and give what dense ones do."""

from fractions import Fraction

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import rerm
from rerm import Ball, Bounds, InputError, certify_model
from rerm.data.reading import read_table
from rerm.data.table import Table
from rerm.solvers.moments import moments, pooled
from tests.exact import dot, drop_in_box, rational
from tests.large_rows import ball, clipped, margins, peak_memory, sparse_rows

X, Y, MODEL = sparse_rows(3000, 500, 12)
THREATS = {
    "ℓ2": ball(0.02, 2),
    "ℓ∞": ball(0.002, np.inf),
    "clipped": clipped(0.004),
    "clipped, scaled and frozen": clipped(0.003, np.linspace(0.1, 1.3, 500), (3, 7)),
}


@pytest.fixture
def _never_dense(monkeypatch):
    dense = Table.dense

    def a_row_at_most(table, rows):
        block = dense(table, rows)
        assert len(block) <= 1 or not table.storage.is_sparse
        return block

    monkeypatch.setattr(Table, "dense", a_row_at_most)


@pytest.mark.usefixtures("_never_dense")
@pytest.mark.parametrize("form", [sparse.csr_matrix, sparse.csc_array, sparse.coo_array])
@pytest.mark.parametrize("name", THREATS)
def test_margins_are_those_of_the_dense_rows(name, form):
    threat, least = THREATS[name]
    found, expected = certify_model(MODEL, form(X), Y, threat), margins(least, MODEL, X, Y)
    assert_allclose([found.lower, found.upper], [expected, expected], atol=1e-10)
    assert_array_equal([found.robust, found.attacked], [expected > 0, expected < 0])
    assert 0.2 < found.robust_accuracy < found.clean_accuracy - 0.05


@pytest.mark.parametrize("name", THREATS)
def test_points_and_their_sums_attain_the_minimum(name, tmp_path):
    (threat, least), rows, c = THREATS[name], X[:300], MODEL[0]
    found, weights = rerm.compile_oracle(threat, 500).minimize(c, rows), np.linspace(-1, 2, 300)
    assert_allclose(found.points @ c, least(rows.toarray(), np.tile(c, (300, 1))), atol=1e-10)
    assert_allclose(found.weighted_sum(weights), weights @ found.points, atol=1e-10)
    certify_model(MODEL, rows, Y[:300], threat).save(tmp_path / "proof.npz")
    assert rerm.verify_certificate(tmp_path / "proof.npz", X=rows, threat=threat).valid


@pytest.mark.parametrize("seed", range(40))
def test_no_verdict_is_wrong_where_the_room_at_zero_cancels(seed):
    """Stored entries sit near the top of a range that a zero may climb all the way."""
    random = np.random.default_rng(seed)
    top, w = 10 ** random.uniform(-6, 8, 12), -(10 ** random.uniform(-8, 6, 12))
    w[:2] *= -1
    x = top * (1 - 10 ** random.uniform(-15, 0, 12)) * (random.random(12) < 0.9)
    steps = top * random.choice([0.5, 1, 2], 12)
    down = [min(s, v) for s, v in zip(rational(steps), rational(x), strict=True)]
    up = [min(s, t - v) for s, t, v in zip(*map(rational, (steps, top, x)), strict=True)]
    least, size = dot(w, x) - drop_in_box(w, down, up), np.abs(w) @ top
    for gap in (-1e-9, -1e-14, -1e-16, 0, 1e-16, 1e-14, 1e-9):
        b = float(-least + Fraction(gap * size))
        threat = Ball(1, np.inf, scale=steps) & Bounds(0, top)
        found = certify_model((w, b), sparse.csr_array(x[None]), [1], threat)
        assert Fraction(found.lower[0]) <= least + Fraction(b) <= Fraction(found.upper[0])
        assert found.unknown[0] <= (abs(gap) < 1e-9)
        if found.attacked[0]:
            assert dot(w, found.adversarial[0]) + Fraction(b) <= 0


def test_an_implicit_zero_outside_the_range_is_named():
    rows = sparse.csr_array(np.array([[1.0, 2], [0, 3], [2, 0]]))
    assert certify_model(([1, 1], 0), rows[:1], [1], Ball(1, np.inf) & Bounds(1, 3)).robust.all()
    with pytest.raises(InputError, match=r"Row 1 is outside .* feature 0 is 0"):
        certify_model(([1, 1], 0), rows, [1, 1, 1], Ball(1, np.inf) & Bounds(1, 3))


def test_duplicate_entries_add_up_and_are_left_as_they_were():
    rows = sparse.csr_array(([0.75, 0.75, -1.0], [0, 0, 1], [0, 3]), shape=(1, 2))
    with pytest.raises(InputError, match=r"feature 0 is 1\.5"):
        certify_model(([1, 1], 0), rows, [1], Bounds(-1, 1))
    assert rows.data.tolist() == [0.75, 0.75, -1.0]


@pytest.mark.parametrize("layout", ["csr", "csc", "coo"])
@pytest.mark.parametrize(("dtype", "count"), [(bool, 3), (np.int8, 130), (np.uint8, 256)])
def test_duplicate_entries_that_overflow_their_type_are_refused(dtype, count, layout):
    def tokens(count):
        zeros = np.zeros(count, dtype=int)
        where = [(zeros, zeros)] if layout == "coo" else [zeros, [0, count]]
        return getattr(sparse, f"{layout}_array")((np.ones(count, dtype), *where), shape=(1, 1))

    with pytest.raises(InputError, match=f"row 0, column 0. They add up to {count},"):
        certify_model(([1], -1.5), tokens(count), [0], Ball(0.1, 2))
    if dtype is not bool:
        assert_allclose(certify_model(([1], 0), tokens(100), [1], Ball(0.1, 2)).lower, 99.9)


@pytest.mark.usefixtures("_never_dense")
def test_relative_limits_need_no_dense_pass_before_the_time_limit_is_looked_at():
    rows, y, model = sparse_rows(6000, 1000, 20)
    found = certify_model(model, rows, y, rerm.Relative(0.1) & Bounds(0, 1), time_limit=0)
    assert set(found.reason[found.unknown]) == {"the time limit ran out"}


@pytest.mark.parametrize("room", [lambda x: cp.abs(x) - 1, lambda x: cp.abs(x + 0.5) - 0.1])
def test_other_limits_that_depend_on_x_are_checked_on_every_row(room):
    rows = sparse.csr_array([[-2.0], [-0.5], [3.0]])
    with pytest.raises(rerm.OutsideSetError):
        certify_model(([1], 0), rows, [1, 1, 1], lambda z, x: [cp.abs(z - x) <= room(x)])


def objective_of(fitted, least, loss, alpha, units):
    w, b = fitted.coef_.ravel(), np.ravel(fitted.intercept_)[0]
    if loss is None:
        low, high = (sign * margins(least, (w, b), X, np.full(3000, sign)) for sign in (1, -1))
        risk = np.maximum(Y - low, high - Y) ** 2
    else:
        m = margins(least, (w, b), X, Y)
        risk = np.logaddexp(0, -m) if loss == "logistic" else np.maximum(1 - m, 0)
    return risk.mean() + alpha / 2 * ((w * units) ** 2).sum()


@pytest.mark.parametrize(
    ("name", "loss", "standardize"),
    [
        ("ℓ∞", "hinge", False),
        ("clipped", "hinge", True),
        ("clipped, scaled and frozen", "logistic", False),
        ("clipped", None, False),
        ("ℓ2", "logistic", True),
    ],
)
@pytest.mark.usefixtures("_never_dense")
def test_training_reaches_the_optimum_of_the_dense_rows(name, loss, standardize):
    (threat, least), alpha = THREATS[name], 0.1 if standardize else 0.002
    estimator = rerm.RobustRegressor() if loss is None else rerm.RobustClassifier(loss=loss)
    estimator.set_params(threat=threat, alpha=alpha, standardize=standardize)
    fitted = estimator.fit(X, Y)
    units = X.toarray().std(axis=0) if standardize else 1
    value, gap, rounds = fitted.objective_, fitted.gap_, fitted.n_iter_
    assert value == pytest.approx(objective_of(fitted, least, loss, alpha, units), rel=1e-9)
    assert name == "ℓ2" or rounds < 20  # coordinate ascent did not hand over
    finer = estimator.set_params(tol=1e-5).fit(X.toarray(), Y)
    best = objective_of(finer, least, loss, alpha, units)
    assert value - gap <= best <= value + finer.gap_


@pytest.mark.parametrize("threat", [Ball(1e-5, np.inf) & Bounds(0, 1), Ball(0.01, 2)], ids=repr)
@pytest.mark.usefixtures("_never_dense")
def test_a_wide_matrix_takes_no_more_than_a_few_hundred_dense_rows(threat):
    rows, y, _ = sparse_rows(20_000, 30_000, 20)

    def job():
        fitted = rerm.RobustClassifier(threat, alpha=1e-3, tol=0.05).fit(rows, y)
        return certify_model(fitted, rows, y, threat)

    found, peak = peak_memory(job)
    assert peak < 300 * 8 * 30_000
    assert found.robust_accuracy > 0.55
    assert not found.unknown.any()


def test_sparse_moments_are_exact_for_constants_and_survive_an_offset():
    values = X.toarray()
    values[:, 0], values[:, 1], values[:, 2] = 0.1, 1e8 + values[:, 1], 0
    weights, table = np.linspace(1, 3, 3000), read_table(sparse.csr_array(values))
    halves = [moments(table.take(at), weights[at]) for at in np.split(np.arange(3000), [2500])]
    mean = np.average(values, axis=0, weights=weights)
    deviation = np.sqrt(np.average((values - mean) ** 2, axis=0, weights=weights))
    for found in (moments(table, weights), pooled(halves)):
        assert_allclose([found.mean, found.deviation], [mean, deviation], rtol=1e-6, atol=1e-14)
        assert found.deviation[0] == found.deviation[2] == 0
