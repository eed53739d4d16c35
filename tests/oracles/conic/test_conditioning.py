"""Bounded convex sets are decided whatever their scale, and however CVXPY writes them."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import rerm
from rerm.numerics.cones import ConeProduct, Nonnegative, SecondOrder, Zero
from rerm.numerics.intervals import Interval
from rerm.oracles.backends.scs import Scs
from rerm.proofs.boundedness import with_objective_cutoff
from rerm.proofs.duality import ConicSystem
from rerm.proofs.propagation import propagate_rotated
from tests.catalogue import plain_minimum

W = np.array([1.3, -0.7, 0.2, 2.1])
# Each set of moves at scale s is s times the set at scale 1, where plain CVXPY is accurate.
SCALED = {
    "squares": lambda d, s: [cp.sum(cp.square(d)) <= s**2, cp.norm1(d) <= 1.5 * s],
    "elastic net": lambda d, s: [cp.sum_squares(d) + s * cp.norm1(d) <= s**2],
    "huber": lambda d, s: [cp.sum(cp.huber(d, 0.3 * s)) <= s**2],
    "power": lambda d, s: [cp.sum(cp.abs(d) ** 1.5) <= s**1.5],
    "exact power": lambda d, s: [cp.sum(cp.power(cp.abs(d), 1.7, approx=False)) <= s**1.7],
    "log": lambda d, s: [cp.sum(cp.log(s + d)) >= 4 * np.log(s) - 0.3, cp.sum(d) <= 0],
    "every entry": lambda d, s: [cp.norm(d, 3) <= s, cp.sum_largest(cp.abs(d), 4) <= 1.2 * s],
    "ordered weights": lambda d, s: [cp.dotsort(cp.abs(d), np.array([4, 3, 3, 1])) <= s],
}


def assert_decided(threat, w, X, margins, offset, path, slack):
    found = rerm.certify_model((w, offset), X, np.ones(len(X)), threat)
    assert_array_equal([found.robust, found.attacked], [margins > 0, margins < 0])
    assert (found.lower <= margins + 1e-6).all()
    assert (found.upper >= margins - 1e-6).all()
    assert (found.upper - found.lower <= slack).all()
    found.save(path / "proof.npz")
    assert rerm.verify_certificate(path / "proof.npz", threat=threat).valid


@pytest.mark.parametrize("scale", [1e-4, 1.0, 1e5])
@pytest.mark.parametrize("name", SCALED)
@pytest.mark.usefixtures("either_route")
def test_rows_a_hundredth_from_a_tie_are_decided(name, scale, tmp_path):
    least = plain_minimum(lambda z, x: SCALED[name](z - x, 1.0), W, np.zeros((1, 4)))[0]
    margins = np.array([-0.01, 0.01])
    X = scale * np.outer(margins, W / (W @ W))

    def threat(z, x):
        return SCALED[name](z - x, scale)

    assert_decided(threat, W / scale, X, margins, -least, tmp_path, 1e-3)


@pytest.mark.parametrize("offset", [0.5, 1.5])
def test_the_two_largest_of_two_moves_are_their_sum(offset, tmp_path):
    def threat(z, x):
        return [cp.norm(z - x, 3) <= 1, cp.sum_largest(cp.abs(z - x), 2) <= 1.2]

    margins = np.array([offset - 1.2])
    assert_decided(threat, np.ones(2), np.zeros((1, 2)), margins, offset, tmp_path, 1e-6)


@pytest.fixture(scope="module")
def simplex():
    random = np.random.default_rng(0)
    return random.normal(size=60), random.dirichlet(np.ones(60), 12)


def test_an_equality_that_holds_to_rounding_says_nothing_about_scale(simplex, tmp_path):
    def threat(z, x):
        return [cp.norm(z - x, 3) <= 0.02, z >= 0, cp.sum(z) == 1]

    least = plain_minimum(threat, *simplex)
    offset = -np.median(least)
    assert_decided(threat, *simplex, least + offset, offset, tmp_path, 1e-6)


@pytest.mark.parametrize(
    "threat",
    [
        lambda z, x: [cp.sum(cp.rel_entr(z, x)) <= 0.05, cp.sum(z) == 1],
        lambda z, x: [cp.sum(cp.kl_div(x, z)) <= 0.05, cp.sum(z) == 1],
    ],
)
@pytest.mark.usefixtures("either_route")
def test_a_divergence_takes_about_one_solve_a_row(threat, simplex):
    found, least = (
        rerm.compile_oracle(threat, 60).minimize(*simplex),
        plain_minimum(threat, *simplex),
    )
    np.testing.assert_allclose([found.lower, found.upper], [least, least], atol=1e-5)
    assert found.oracle_calls < 1.5 * len(least)


@pytest.mark.solver_routes
def test_the_spare_solver_is_cut_short_on_a_row_that_is_already_decided(monkeypatch):
    limits, solve = [], Scs._solve
    monkeypatch.setattr(
        Scs, "_solve", lambda s, b: limits.append(s.problem.iterations) or solve(s, b)
    )
    # Rounding in CVXPY's form of this set keeps the bounds apart.
    oracle = rerm.compile_oracle(lambda z, x: SCALED["huber"](z - x, 1e6), 4)
    oracle.minimize(W, np.zeros((1, 4)))
    assert 0 < max(limits) <= 1000


def test_a_rotated_cone_bounds_a_variable_by_a_root():
    # (1 + t, 1 − t, 2u) in the cone says u² <= t, and t <= 1e10.
    A = sparse.csr_array([[0.0, 1], [0, -1], [0, 1], [-2, 0]])
    system = ConicSystem(A, ConeProduct((Zero(0), Nonnegative(1), SecondOrder(1, 3))))
    b, free = np.array([1e10, 1, 1, 0]), np.full(2, np.inf)
    found = propagate_rotated(system, Interval(b, b), Interval(-free, free))
    assert 1e5 <= found.upper[0] == -found.lower[0] <= 1.001e5


@pytest.mark.parametrize(
    ("k", "c", "features", "floors"),
    [(2, 0, 2, [-3]), (2.5, 0, 2, []), (2, 1, 2, []), (2, 0, 3, [])],
)
def test_only_a_ray_that_changes_nothing_is_cut_off(k, c, features, floors):
    # The variables are u₀ >= −3, u₁ >= −1, t₀, t₁ >= 0 and q, with uᵢ <= tᵢ + q and Σt + kq <= 1.
    rows = [*-np.eye(4, 5), [1, 0, -1, 0, -1], [0, 1, 0, -1, -1], [0, 0, 1, 1, k]]
    system = ConicSystem(sparse.csr_array(np.array(rows)), ConeProduct((Zero(0), Nonnegative(7))))
    b = np.array([3.0, 1, 0, 0, 0, 0, 1])
    _, sides = with_objective_cutoff(system, Interval(b, b), np.array([1.0, 1, 0, 0, c]), features)
    np.testing.assert_allclose(-sides.upper[8:], floors)


@pytest.mark.parametrize("seed", [1, 2, 3, 4])
def test_attacks_that_leave_most_features_alone_are_saved_with_their_proof(seed, tmp_path):
    def threat(z, x):
        return [cp.norm(z - x, 3) <= 1, cp.sum_largest(cp.abs(z - x), z.size) <= 1.2]

    random = np.random.default_rng(seed)
    X, w = 0.3 * random.normal(size=(12, 3 + seed % 4)), random.normal(size=3 + seed % 4)
    assert_decided(threat, w, X, plain_minimum(threat, w, X) + 0.5, 0.5, tmp_path, 1e-6)
