"""Bounded sets with no interior, where a solver's point is never quite inside."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import rerm
from tests.catalogue import plain_minimum

C = np.array([1.0, 2, -1, 0.5])
B = np.array([[1.0, 1, 0, 0], [0, 0, 1, 2]])


def histograms():
    random = np.random.default_rng(0)
    counts = random.integers(1, 9, (8, 4)) * (random.random((8, 4)) < 0.7)
    return counts / counts.sum(axis=1, keepdims=True)


@pytest.mark.parametrize(
    ("flat", "equality"),
    [
        (lambda z, x: [cp.sum(z) <= cp.sum(x), cp.sum(z) >= cp.sum(x)], np.ones(4)),
        (lambda z, x: [cp.abs(cp.sum(z - x)) <= 0], np.ones(4)),
    ],
)
@pytest.mark.usefixtures("either_route")
def test_an_equality_written_as_inequalities(flat, equality):
    X = histograms()
    oracle = rerm.compile_oracle(lambda z, x: [cp.norm(z - x) <= 0.5, *flat(z, x), z >= -1], 4)
    expected = plain_minimum(lambda z, x: [cp.norm(z - x) <= 0.5, equality @ (z - x) == 0], C, X)
    found = oracle.minimize(C, X)
    assert_allclose([found.lower, found.upper, found.points @ C], [expected] * 3, atol=1e-6)


def test_a_point_is_found_wherever_floats_can_meet_two_such_equalities():
    X, random = histograms(), np.random.default_rng(0)
    oracle = rerm.compile_oracle(
        lambda z, x: [cp.norm(z - x) <= 0.5, cp.norm(B @ (z - x)) <= 0, z >= -1], 4
    )
    found = oracle.minimize(C, X)
    best = 0.5 * np.array([1, -1, 2, -1]) / 7**0.5  # along −C, projected on the null space of B
    # Around one of these rows, rounding to even leaves no float that evaluates as a member.
    trials = best * (1 - 1e-8 * random.random((20_000, 1))) + 5e-17 * random.normal(
        size=(20_000, 4)
    )
    possible = np.array([((x + trials - x) @ B.T == 0).all(axis=1).any() for x in X])
    assert possible.sum() == len(X) - 1
    assert_allclose(found.lower, (X + best) @ C, atol=1e-6)
    assert_allclose(found.upper[possible], (X + best)[possible] @ C, atol=1e-6)
    assert not ((found.points - X) @ B.T).any()


@pytest.mark.parametrize("divergence", [cp.rel_entr, cp.kl_div])
@pytest.mark.usefixtures("either_route")
def test_an_empty_bin_stays_empty(divergence):
    def threat(z, x):
        return [cp.sum(divergence(z, x)) <= 0.05, cp.sum(z) == 1]

    X = histograms()
    found = rerm.compile_oracle(threat, 4).minimize(C, X)
    expected = [plain_minimum(threat, C[x > 0], x[None, x > 0])[0] for x in X]
    assert (X == 0).any()
    assert not found.points[X == 0].any()
    assert_allclose([found.lower, found.upper], [expected] * 2, atol=1e-6)


@pytest.mark.usefixtures("either_route")
def test_a_parameter_in_the_bounds_of_a_variable():
    size = cp.Parameter(value=0.1)
    oracle = rerm.compile_oracle(lambda z, x: [z == x + cp.Variable(4, bounds=[-size, size])], 4)
    for size.value in (0.1, 0.3):
        found = oracle.minimize(C, np.zeros((1, 4)))
        assert_allclose([found.lower, found.upper], -4.5 * size.value, atol=1e-7)
