"""Many rows are solved together, as accurately as by a solver, and are checked all the same."""

from unittest import mock

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import rerm
from rerm.oracles.backends.clarabel import Clarabel
from rerm.oracles.conic import search
from rerm.oracles.conic.interior_point import BatchedInteriorPoint
from tests.catalogue import plain_minimum

RANDOM = np.random.default_rng(0)
X, W = RANDOM.uniform(0.1, 1, (30, 6)), RANDOM.normal(size=6)
M, N = RANDOM.normal(size=(2, 6, 6))


def ellipsoid(z, x):
    return [cp.norm(M @ (z - x)) <= 0.5 * x[0], cp.abs(z - x) <= 0.3 * x]


def everything(z, x):
    curved = [cp.sum_squares(N @ (z - x)) <= 0.3, cp.norm((z - x)[:2]) <= 0.2]
    return [*ellipsoid(z, x), *curved, cp.sum(z) == cp.sum(x), cp.norm1(z - x) <= 0.4]


THREATS = {
    "ellipsoid": ellipsoid,
    "no box": lambda z, x: [cp.norm(np.vstack([M, N]) @ (z - x)) <= x[0], W @ (x - z) <= x[1]],
    "frozen feature": lambda z, x: [*ellipsoid(z, x), z[2] == x[2]],
    "equality twice": lambda z, x: [*ellipsoid(z, x), N[[0, 0]] @ (z - x) == 0],
    "groups": lambda z, x: [
        *ellipsoid(z, x),
        sum(cp.norm(N[at : at + 2] @ (z - x)) for at in (0, 2, 4)) <= 0.4,
    ],
    "everything": everything,
}


def spy_on(kind):
    return mock.patch.object(kind, "solve", autospec=True, side_effect=kind.solve)


def certify(threat, bias=0.0, **options):
    return rerm.certify_model((W, bias), X, np.ones(len(X)), threat, **options)


@pytest.mark.parametrize("name", THREATS)
def test_bounds_are_tight_with_hardly_a_call_of_the_solver(name, tmp_path):
    expected = plain_minimum(THREATS[name], W, X)
    with spy_on(Clarabel) as solve:
        found = certify(THREATS[name])
    assert solve.call_count <= 3
    assert_allclose([found.lower, found.upper], [expected, expected], atol=1e-6)
    found.save(tmp_path / "proof.npz")
    assert rerm.verify_certificate(tmp_path / "proof.npz", threat=THREATS[name]).valid


@pytest.mark.parametrize("seed", range(3))
def test_the_units_of_the_features_do_not_matter(seed):
    units = 10 ** np.random.default_rng(seed).uniform(-6, 8, 6)

    def threat(z, x):
        return [cp.norm((M / units) @ (z - x)) <= 0.5 * x[0] / units[0], cp.abs(z - x) <= 0.3 * x]

    with spy_on(Clarabel) as solve:
        found = rerm.certify_model((W / units, 0), X * units, np.ones(len(X)), threat)
    assert solve.call_count <= 3
    assert_allclose(found.lower, plain_minimum(ellipsoid, W, X), atol=1e-6)


@pytest.mark.parametrize("spoil", [-1, 0, 0.999, 1.001, 1e300, np.nan, np.inf])
def test_wrong_solutions_cost_only_solves(spoil, monkeypatch):
    expected, solve = plain_minimum(ellipsoid, W, X), BatchedInteriorPoint.solve
    spoilt = np.errstate(all="ignore")(lambda *given: [spoil * part for part in solve(*given)])
    monkeypatch.setattr(BatchedInteriorPoint, "solve", spoilt)
    found = certify(ellipsoid, bias := -expected[7] - 1e-5)
    assert found.oracle_calls > 1.5 * len(X)
    assert_allclose([found.lower, found.upper], [expected + bias] * 2, atol=1e-6)
    assert_array_equal(found.robust, expected + bias > 0)


def test_a_solver_that_is_named_does_the_work():
    with spy_on(BatchedInteriorPoint) as solve:
        certify(ellipsoid, solver="clarabel")
    solve.assert_not_called()


@pytest.mark.parametrize(("seconds", "calls"), [(50, 0), (500, 1)])
def test_a_short_time_limit_is_not_spent_on_compiling(seconds, calls, monkeypatch):
    monkeypatch.setattr(search, "_COMPILING_SECONDS", 100)
    monkeypatch.setattr("rerm.runtime.compiler.is_compiled", lambda _: False)
    with spy_on(BatchedInteriorPoint) as solve:
        assert not certify(ellipsoid, time_limit=seconds).unknown.any()
    assert solve.call_count == calls
