"""A plain function reaches the fast routes however it is spelt, and only if it means the same."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import rerm
from tests.catalogue import FEATURES, L, S, plain_minimum, some_rows

X = some_rows(count=3) + 0.01
C = np.array([1.3, -0.7, 0.5, 2.1, -1.9, 0.4])
MASK = np.array([1.0, 0, 1, 0, 1, 1])


def near(z, x):
    return cp.abs(z - x) <= 0.5


CLOSED = {
    "norm inf": lambda z, x: [cp.norm(z - x, "inf") <= 0.1],
    "norm_inf, reversed": lambda z, x: [0.1 >= cp.norm_inf(x - z)],  # noqa: SIM300
    "max of abs": lambda z, x: [cp.max(cp.abs(z - x)) <= 0.1],
    "max and min": lambda z, x: [cp.max(z - x) <= 0.1, cp.min(z - x) >= -0.2],
    "maximum": lambda z, x: [cp.maximum(z - x, x - z) <= 0.1],
    "pos and neg": lambda z, x: [cp.pos(z - x) <= 0.1, cp.neg(z - x) <= 0.2],
    "one-sided": lambda z, x: [z <= x + 0.1, z >= x - 0.2],
    "x itself": lambda z, x: [z <= x, x[:2] == z[:2], near(z, x)],
    "frozen whole": lambda z, x: [z == x],
    "moved across": lambda z, x: [2 * cp.norm_inf(z - x) - 0.3 <= 0.1],
    "negated": lambda z, x: [-cp.norm(z - x) / 2 >= -0.1],
    "not in a list": lambda z, x: cp.abs(z - x) <= S,
    "nested, with truths": lambda z, x: ([near(z, x), True], (np.bool_(True), z >= 0)),
    "one by one": lambda z, x: (cp.abs(z[j] - x[j]) <= S[j] for j in range(FEATURES)),
    "norm1": lambda z, x: [cp.norm1(z - x) <= 0.3],
    "sum of abs": lambda z, x: [cp.sum(cp.abs(z - x)) <= 0.3],
    "mean of abs": lambda z, x: [cp.mean(cp.abs(z - x)) <= 0.05],
    "weights @ abs": lambda z, x: [S @ cp.abs(z - x) <= 0.3],
    "abs over weights": lambda z, x: [cp.sum(cp.abs(z - x) / S) <= 0.3],
    "python sum": lambda z, x: [sum(S[j] * cp.abs(z[j] - x[j]) for j in range(FEATURES)) <= 0.3],
    "two halves": lambda z, x: [cp.norm1((z - x)[:3]) + 2 * cp.norm1((z - x)[3:]) <= 0.3],
    "sum_squares": lambda z, x: [cp.sum_squares(z - x) <= 0.09],
    "sum of squares": lambda z, x: [cp.sum(cp.multiply(S, (z - x) ** 2)) <= 0.09],
    "norm squared": lambda z, x: [cp.norm(z - x) ** 2 <= 0.09],
    "each square": lambda z, x: [cp.square(z - x) <= 0.09],
    "multiply": lambda z, x: [cp.norm(cp.multiply(S, z - x)) <= 0.3],
    "each side scaled": lambda z, x: [cp.norm(z / S - x / S) <= 0.3],
    "diagonal matrix": lambda z, x: [cp.norm(np.diag(S) @ (z - x)) <= 0.3],
    "sparse matrix": lambda z, x: [cp.norm1(sparse.diags_array(S) @ (z - x)) <= 0.3],
    "diagonal quad_form": lambda z, x: [cp.quad_form(z - x, np.diag(S)) <= 0.09],
    "Frobenius": lambda z, x: [cp.norm(cp.reshape(z - x, (2, 3), "F"), "fro") <= 0.3],
    "masked": lambda z, x: [cp.norm(cp.multiply(MASK, z - x)) <= 0.3, near(z, x)],
    "stacked": lambda z, x: [cp.hstack([z - x, x - z])[:6] <= S, z >= x - 1],
    "slices": lambda z, x: [near(z, x), z[:2] == x[:2], z[[3, 5]] >= x[[3, 5]], z[::2] <= 1.2],
    "boolean index": lambda z, x: [near(z, x), z[MASK > 0] == x[MASK > 0]],
    "relative": lambda z, x: [cp.abs(z - x) <= 0.05 * cp.abs(x) + 0.01],
    "multiples of x": lambda z, x: [z >= 0.9 * x, z <= x + 0.2 * x],
    "root of x": lambda z, x: [cp.abs(z - x) <= 0.1 * cp.sqrt(x), z <= cp.max(x)],
    "another feature": lambda z, x: [near(z, x), z[1] <= x[1] + 0.1 * x[0]],
    "scaled range": lambda z, x: [z / 3 <= 0.4, -2 * z <= 0],
    "no limit": lambda z, x: [near(z, x), cp.norm(z - x) <= np.inf, cp.norm1(z - x) <= 1],
    "a condition on x": lambda z, x: [near(z, x), cp.abs(x) <= 5],
}
# Each of these is one slip away from something above.
NOT_CLOSED = {
    "around the origin": lambda z, x: [cp.norm(z) <= 3],
    "off centre": lambda z, x: [cp.norm(z - x - 0.01) <= 0.3],
    "another centre": lambda z, x: [cp.norm(z - 0.99 * x) <= 0.3],
    "x reversed": lambda z, x: [cp.norm1(z - x[::-1]) <= 6],
    "abs of a sum": lambda z, x: [cp.abs(cp.sum(z - x)) <= 0.1, near(z, x)],
    "a signed sum": lambda z, x: [cp.sum(z - x) <= 0.1, near(z, x)],
    "mixed": lambda z, x: [cp.norm(L @ (z - x)) <= 0.3],
    "two budgets": lambda z, x: [cp.norm(z - x) <= 0.3, cp.norm1(z - x) <= 0.5],
    "a sum of norms": lambda z, x: [cp.norm(z - x) + cp.norm1(z - x) <= 0.5],
    "abs and square": lambda z, x: [cp.sum_squares(z - x) + cp.norm1(z - x) <= 0.5],
    "by rows": lambda z, x: [cp.norm(cp.reshape(z - x, (2, 3), "C"), 2, axis=1) <= 0.3],
    "an operator norm": lambda z, x: [cp.norm(cp.reshape(z - x, (2, 3), "C"), 1) <= 0.3],
    "twice the same": lambda z, x: [cp.norm(cp.hstack([z - x, (z - x)[:2]])) <= 0.3],
    "z on both sides": lambda z, x: [cp.abs(z - x) <= 0.2 * z],
    "no larger than x": lambda z, x: [
        cp.abs(z) <= x,
        cp.norm(z - x) <= 0.3,
        cp.norm1(z - x) <= 0.5,
    ],
    "cubes": lambda z, x: [cp.sum(cp.abs(z - x) ** 3) <= 0.01],
    "cubes have a domain": lambda z, x: [cp.sum((z - x) ** 3) <= 0.01, z >= x],
    "reciprocals have one too": lambda z, x: [
        cp.inv_pos(z + 0.5) <= 2 * cp.inv_pos(x + 0.5),
        z <= 2,
    ],
    "x times x": lambda z, x: [x @ x + 0.1 >= cp.sum_squares(z)],
    "x times z": lambda z, x: [x @ z >= x @ x, near(z, x)],
}


@pytest.mark.parametrize("name", [*CLOSED, *NOT_CLOSED])
def test_spelling(name):
    threat = {**CLOSED, **NOT_CLOSED}[name]
    oracle = rerm.compile_oracle(threat, FEATURES)
    assert (oracle.route == "closed_form") == (name in CLOSED)
    found, expected = oracle.minimize(C, X), plain_minimum(lambda z, x: flat(threat(z, x)), C, X)
    assert_allclose([found.lower, found.upper], [expected, expected], atol=1e-6)


def flat(returned):
    if isinstance(returned, cp.Constraint):
        return [returned]
    if isinstance(returned, bool | np.bool_ | np.ndarray):
        return []
    return [constraint for item in returned for constraint in flat(item)]


def test_a_star_means_what_it_does_for_an_array():
    found = rerm.compile_oracle(lambda z, x: [cp.abs(z - x) <= x * S], FEATURES).minimize(C, X)
    assert_allclose(found.lower, X @ C - (X * S) @ np.abs(C))


@pytest.mark.parametrize("solver", [None, "clarabel"])
def test_an_awkward_exponent_is_not_rounded(solver):
    p, c = 1.0004, np.ones(FEATURES)
    oracle = rerm.compile_oracle(lambda z, x: [cp.norm(z - x, p) <= 1], FEATURES, solver=solver)
    assert_allclose(oracle.minimize(c, 0 * X).lower, -(FEATURES ** (1 - 1 / p)), rtol=1e-6)


def test_a_quadratic_form_keeps_its_small_pivots():
    P = np.array([[1, 1e-7], [1e-7, 1e-12]])
    found = rerm.compile_oracle(lambda z, x: [cp.quad_form(z - x, P) <= 1], 2).minimize(
        [0, 1], [[0, 0]]
    )
    assert_allclose([found.lower, found.upper], -np.sqrt(np.linalg.inv(P)[1, 1]), rtol=1e-6)


@pytest.mark.parametrize("p", [1.0001, 1.01, 7, 1000, 1e9])
def test_any_ball_has_its_dual_norm(p):
    q, c = p / (p - 1), C / np.abs(C).max()
    found = rerm.compile_oracle(rerm.Ball(2, p), FEATURES).minimize(c, 0 * X)
    assert_allclose([found.lower, found.upper], -2 * np.sum(np.abs(c) ** q) ** (1 / q), rtol=1e-6)
