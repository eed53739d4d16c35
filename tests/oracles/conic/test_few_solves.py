"""On the `conic` route, rows share what the solver found, and are checked all the same."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import rerm
from rerm.numerics.conjugate import conjugate_gradients
from rerm.oracles.conic import oracle as conic
from rerm.oracles.conic.pdhg import BatchedPDHG
from tests.catalogue import EVERY_SET, plain_minimum, some_rows
from tests.large_rows import dense_rows

pytestmark = pytest.mark.solver_routes
X, Y, MODEL = dense_rows(120, 100)


def balanced(z, x):
    return [cp.norm(z - x) <= 0.3, cp.sum(z) == cp.sum(x), z >= 0, z <= 1]


def margins_by_cvxpy(plain, w, b, rows, y):
    z, x, c = cp.Variable(len(w)), cp.Parameter(len(w)), cp.Parameter(len(w))
    problem, found = cp.Problem(cp.Minimize(c @ z), plain(z, x)), []
    for x.value, sign in zip(rows, y, strict=True):
        c.value = sign * w
        found.append(problem.solve(cp.CLARABEL) + sign * b)
    return np.array(found)


@pytest.fixture(scope="module")
def expected():
    return margins_by_cvxpy(balanced, *MODEL, X, Y)


def assert_true(found, expected):
    assert (found.lower <= expected + 1e-6).all()
    assert (found.upper >= expected - 1e-6).all()
    assert_array_equal([found.robust, found.attacked], [expected > 0, expected < 0])


def test_verdicts_take_a_few_solves_and_leave_a_valid_file(expected, tmp_path):
    found = rerm.certify_model(MODEL, X, Y, balanced, tight=False)
    assert found.route == "conic"
    assert_true(found, expected)
    assert found.oracle_calls < len(X) / 10
    Z = found.adversarial
    assert (np.linalg.norm(Z - X, axis=1) <= 0.3).all()
    assert np.abs((Z - X).sum(axis=1)).max() < 1e-8
    assert 0 <= Z.min() <= Z.max() <= 1
    found.save(tmp_path / "proof.npz")
    assert rerm.verify_certificate(tmp_path / "proof.npz", threat=balanced).valid


@pytest.mark.parametrize("spoil", [-1, 0, 1.5, 1e30, np.nan, np.inf])
def test_a_sketch_that_is_wrong_costs_only_solves(spoil, expected, monkeypatch):
    advance = BatchedPDHG.advance
    monkeypatch.setattr(BatchedPDHG, "advance", lambda *a: [spoil * part for part in advance(*a)])
    assert_true(rerm.certify_model(MODEL, X, Y, balanced, tight=False), expected)


@pytest.mark.parametrize(
    "entry", [e for e in EVERY_SET if "conic" in (e.route, e.fallback)], ids=repr
)
def test_rough_bounds_hold_on_every_conic_set(entry):
    rows, c = some_rows(1, 48), np.array([1, -2, 0.5, 1, 1.5, -1])
    oracle = rerm.compile_oracle(entry.threat, 6)
    exact = oracle.minimize(c, rows)
    threshold = float(np.median(exact.lower)) + 1e-3
    rough = oracle.minimize(c, rows, threshold=threshold)
    assert_array_equal(rough.lower > threshold, exact.lower > threshold)
    assert_array_equal(rough.upper <= threshold, exact.upper <= threshold)
    assert (rough.lower <= exact.upper).all()
    assert (rough.upper >= exact.lower).all()
    assert (rough.lower[-3:] <= plain_minimum(entry.plain, c, rows[-3:]) + 1e-7).all()


def test_training_starts_each_round_from_the_last_and_proves_its_gap(monkeypatch):
    calls, minimize = [], conic.ConicOracle.minimize

    def counted(regions, query):
        calls.append((answer := minimize(regions, query)).calls)
        return answer

    monkeypatch.setattr(conic.ConicOracle, "minimize", counted)
    fitted = rerm.RobustClassifier(balanced, alpha=0.03, tol=0.01).fit(X, Y)
    assert sum(calls) < len(X) * fitted.n_iter_ / 20
    w, b = fitted.coef_[0], fitted.intercept_[0]
    value = np.maximum(1 - margins_by_cvxpy(balanced, w, b, X, Y), 0).mean() + 0.015 * w @ w
    # By duality the worst case is the best split of w among the ball, the sum and the range.
    w, b, level, paid = (
        cp.Variable(100),
        cp.Variable(),
        cp.Variable((120, 1)),
        cp.Variable((120, 100)),
    )
    rest = Y[:, None] @ w[None] - paid - level
    drop = cp.sum(cp.maximum(cp.multiply(X, rest), cp.multiply(X - 1, rest)), axis=1)
    margins = cp.multiply(Y, X @ w + b) - 0.3 * cp.norm(paid, axis=1) - drop
    risk = cp.mean(cp.pos(1 - margins)) + 0.015 * cp.sum_squares(w)
    best = cp.Problem(cp.Minimize(risk)).solve(cp.CLARABEL, canon_backend=cp.SCIPY_CANON_BACKEND)
    assert fitted.objective_ - fitted.gap_ <= best <= value <= fitted.objective_ + 1e-7
    assert best < 0.9  # w = 0 would have 1


def test_conjugate_gradients_solve_each_rows_own_system():
    random = np.random.default_rng(0)
    factors, sides = random.normal(size=(7, 4, 6)), random.normal(size=(7, 4))
    matrices, sides[0] = factors @ factors.swapaxes(1, 2), 0
    found = conjugate_gradients(lambda V: np.einsum("kij,kj->ki", matrices, V), sides, 10)
    np.testing.assert_allclose(
        found, np.linalg.solve(matrices, sides[..., None])[..., 0], atol=1e-8
    )
