"""However a separable set is spelt it takes the route, and no look-alike is misread as one."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import rerm
from tests.catalogue import plain_minimum

X = np.random.default_rng(0).uniform(0.2, 1, (3, 4))
C, W = np.array([1.3, -0.7, 0.2, -2.1]), np.array([0.5, 3.0, 1.1, 2.0])
M = np.array([[1.0, 2, 0, -1], [0, 1, -1, 0.5]])


def with_variables(count, shape=4, **attributes):
    """Turn a function of (z, x, *auxiliaries) into one of (z, x)."""
    return lambda function: (
        lambda z, x: function(z, x, *(cp.Variable(shape, **attributes) for _ in range(count)))
    )


one, two = with_variables(1), with_variables(2, nonneg=True)
scalar = with_variables(1, ())

SEPARABLE = {
    "matrix": lambda z, x: [M @ (z - x) <= 0.1],
    "matrix on the right": lambda z, x: [z @ M.T == x @ M.T],
    "mean": lambda z, x: [cp.mean(z) >= cp.mean(x)],
    "cumsum": lambda z, x: [cp.cumsum(z - x) <= 0.1],
    "diff": lambda z, x: [cp.abs(cp.diff(z - x)) <= 0.1],
    "sums by axis": lambda z, x: [cp.sum(cp.reshape(z - x, (2, 2), order="F"), axis=0) == 0],
    "abs of a sum": lambda z, x: [cp.abs(W @ (z - x)) <= 0.1],
    "square of a sum": lambda z, x: [cp.square(W @ (x - z)) <= 0.1],
    "pos and neg": lambda z, x: [W @ cp.pos(z - x) + 2 * cp.sum(cp.neg(z - x)) <= 0.5],
    "reversed pos": lambda z, x: [W @ cp.pos(2 * (x - z)) + W @ (z - x) <= 0.2],
    "maximum": lambda z, x: [cp.sum(cp.maximum(z, x)) <= cp.sum(x) + 0.2],
    "minimum": lambda z, x: [cp.sum(cp.minimum(z, 0.6)) >= cp.sum(cp.minimum(x, 0.6)) - 0.1],
    "dead zone": lambda z, x: [cp.sum(cp.pos(3 * cp.abs(z - x) - 0.3)) <= 0.2],
    "abs off centre": lambda z, x: [cp.norm1(2 * z - 1) <= cp.norm1(2 * x - 1) + 0.1],
    "abs and linear": lambda z, x: [cp.sum(cp.abs(z - x) - 1.5 * (z - x)) <= 0.1],
    "squares and abs": lambda z, x: [cp.sum_squares(z - x) + cp.norm1(z - x) / 3 <= 0.3],
    "squared norm": lambda z, x: [cp.norm(z - x) ** 2 + W @ (z - x) <= 0.1],
    "squared pos": lambda z, x: [W @ cp.square(cp.pos(z - x)) <= 0.1],
    "norm of z": lambda z, x: [cp.norm(z) <= cp.norm(x)],
    "chi-squared": lambda z, x: [cp.sum(cp.square(z - x) / x) <= 0.1, cp.sum(z - x) == 0],
    "quad_over_lin": lambda z, x: [cp.quad_over_lin(z - x, x[0]) + cp.sum(z - x) <= 0.1],
    "huber": lambda z, x: [W @ cp.huber(-3 * (z - x), 0.4) <= 1],
    "huber of neg": lambda z, x: [cp.sum(cp.huber(cp.neg(z - x), 0.1)) <= 0.05],
    "huber at 0": lambda z, x: [cp.sum(cp.huber(z - x, 0) + cp.pos(z - x)) <= 0.05],
    "kl_div": lambda z, x: [W @ cp.kl_div(z, x) <= 0.05],
    "scaled kl_div": lambda z, x: [cp.sum(cp.kl_div(2 * z + 1, 2 * x + 1)) <= 0.05],
    "reverse kl_div": lambda z, x: [cp.sum(cp.kl_div(x, z)) <= 0.05],
    "rel_entr": lambda z, x: [cp.sum(cp.rel_entr(z, x)) <= 0.05, cp.sum(z - x) == 0],
    "reverse rel_entr": lambda z, x: [cp.sum(cp.rel_entr(x, z)) <= 0.05],
    "entr": lambda z, x: [cp.sum(cp.entr(z)) >= cp.sum(cp.entr(x)) - 0.05],
    "log": lambda z, x: [cp.sum(cp.log(z)) >= cp.sum(cp.log(x)) - 0.05],
    "slices": lambda z, x: [cp.norm1((z - x)[:3]) <= 0.5, cp.norm(z[1:] - x[1:]) <= 0.3],
    "a feature twice": lambda z, x: [cp.norm((z - x)[[0, 0, 1, 3]]) <= 0.3],
    "l1 and l2": lambda z, x: [cp.norm1(z - x) <= 0.5, 2 * cp.norm(z - x) + 0.1 <= 0.7],
    "l1 plus l-inf": lambda z, x: [cp.norm1(z - x) + 2 * cp.norm_inf(z - x) <= 1],
    "sum_largest": lambda z, x: [cp.sum_largest(cp.abs(z - x), 2) <= 0.3],
    "sum_largest of all": lambda z, x: [cp.sum_largest(cp.pos(z - x), 4) <= 0.3],
    "sum_largest of squares": lambda z, x: [cp.sum_largest(cp.square(z - x), 2) <= 0.1],
    "hstack in l1": lambda z, x: [cp.norm1(cp.hstack([cp.pos(z - x), 3 * cp.neg(z - x)])) <= 0.5],
    "hstack in l2": lambda z, x: [
        cp.norm(cp.hstack([2 * cp.pos(z - x), cp.neg(z - x)[:2], cp.abs(z - x)[2:]])) <= 0.4
    ],
    "bounds from x": lambda z, x: [z <= 1.2 * x, z >= x - cp.square(x) / 3, cp.sum(z - x) == 0],
    "weights from x": lambda z, x: [x @ cp.abs(z - x) <= 0.2],
    "signed weights from x": lambda z, x: [(x - 0.6) @ (z - x) == 0],
    "weights from x in l2": lambda z, x: [cp.norm((z - x) / x) <= 0.3, W @ z <= W @ x],
    "radius from x": lambda z, x: [cp.norm(z - x) <= cp.norm(x) / 5, W @ z >= W @ x - x[0]],
    "ratio": lambda z, x: [z[0] == x[0] / x[1] * z[1]],
    "two inequalities": lambda z, x: [W @ z <= W @ x, W @ z >= W @ x],
    "split": two(lambda z, x, a, b: [z - x == a - b, W @ a + cp.sum(b) <= 0.4]),
    "free split": two(lambda z, x, a, b: [z == x + a - b, cp.sum(a) <= 0.2]),
    "split with a reward": two(lambda z, x, a, b: [z - x == a - b, b <= 0.3, W @ a <= cp.sum(b)]),
    "epigraph": one(lambda z, x, t: [z - x <= t, x - z <= 2 * t, W @ t <= 0.4]),
    "epigraph of squares": one(lambda z, x, t: [cp.square(z - x) <= t, W @ t <= 0.2]),
    "epigraph with a floor": one(lambda z, x, t: [cp.abs(z - x) <= t, t >= 0.05, W @ t <= 0.6]),
    "epigraph with a cap": one(lambda z, x, t: [cp.abs(z - x) <= t, t <= 0.1, W @ t <= 0.4]),
    "half an epigraph": one(lambda z, x, t: [z - x <= t, W @ t <= 0.1]),
    "one bound for all": scalar(lambda z, x, t: [cp.abs(z - x) <= t, t + cp.sum(z - x) <= 0.2]),
    "a direction": scalar(lambda z, x, t: [z - x == t * W, cp.abs(t) <= 0.1]),
    "x times a variable": scalar(lambda z, x, t: [z == t * x, t <= 1.1, t >= 0.95]),
}

LOOK_ALIKES = {
    "total variation": lambda z, x: [cp.norm1(cp.diff(z - x)) <= 0.2],
    "norm of a product": lambda z, x: [cp.norm(M @ (z - x)) <= 0.2],
    "sum of norms": lambda z, x: [cp.norm((z - x)[:2]) + cp.norm((z - x)[2:]) <= 0.3],
    "norm plus linear": lambda z, x: [cp.norm(z - x) + W @ (z - x) / 5 <= 0.2],
    "norm with a constant": lambda z, x: [cp.norm(cp.hstack([z - x, 0.3])) <= 0.4],
    "squared l1": lambda z, x: [cp.norm1(z - x) ** 2 + cp.sum(z - x) <= 0.2],
    "square of abs plus 1": lambda z, x: [cp.sum_squares(cp.abs(z - x) + 1) <= 4.5],
    "pos of abs plus 1": lambda z, x: [cp.sum(cp.pos(cp.abs(z - x) + 1)) <= 4.5],
    "pos of a sum": lambda z, x: [cp.pos(W @ (z - x)) + cp.norm1(z - x) <= 0.3],
    "maximum of two": lambda z, x: [cp.sum(cp.maximum((z - x)[:2], (z - x)[2:])) <= 0.1],
    "signed sum_largest": lambda z, x: [cp.sum_largest(z - x, 2) <= 0],
    "sum_smallest": lambda z, x: [cp.sum_smallest(z - x, 2) >= -0.1],
    "max plus a sum": lambda z, x: [cp.max(z - x) + cp.sum(z - x) <= 0.1],
    "norms by axis": lambda z, x: [cp.norm(cp.reshape(z - x, (2, 2), order="C"), 2, 0) <= 0.2],
    "l1 by axis": lambda z, x: [cp.norm(cp.reshape(z - x, (2, 2), order="C"), 1, 0) <= 0.2],
    "spectral norm": lambda z, x: [cp.norm(cp.reshape(z - x, (2, 2), order="C"), 2) <= 0.2],
    "l3": lambda z, x: [cp.pnorm(z - x, 3) <= 0.2, cp.sum(z - x) == 0],
    "fourth powers": lambda z, x: [cp.sum(cp.square(cp.square(z - x))) <= 0.01],
    "kl_div of two": lambda z, x: [cp.sum(cp.kl_div(z[:2], z[2:]) - cp.kl_div(x[:2], x[2:])) <= 0],
    "kl_div of 1 - z": lambda z, x: [cp.sum(cp.kl_div(z, x) + cp.kl_div(2 - z, 2 - x)) <= 0.05],
    "two divergences": lambda z, x: [cp.sum(cp.kl_div(z, x) + cp.kl_div(x, z)) <= 0.05],
    "weightless log": lambda z, x: [np.array([0.0, 1, 1, 1]) @ cp.kl_div(z, x) <= 0.05],
    "log in l1": lambda z, x: [cp.sum(cp.neg(cp.log(z) - cp.log(x))) <= 0.2],
    "squared split": two(
        lambda z, x, a, b: [z - x == a - b, cp.sum_squares(a) + 3 * cp.sum_squares(b) <= 0.1]
    ),
    "a variable divisor": scalar(lambda z, x, t: [cp.quad_over_lin(z - x, t) + t <= 0.5]),
    "a slab, not a plane": lambda z, x: [W @ z <= W @ x + 0.1, W @ z >= W @ x],
    "pos with a sign from x": lambda z, x: [cp.sum(cp.pos(cp.multiply(x - 0.6, z - x))) <= 0.02],
}


def certified_as_plain_cvxpy(spelling):
    def threat(z, x):
        return [*spelling(z, x), cp.abs(z - x) <= 0.35]

    expected = plain_minimum(threat, C, X)
    intercept = -np.sort(expected)[:2].mean()
    found = rerm.certify_model((C, intercept), X, np.ones(len(X)), threat)
    assert_allclose(found.lower, expected + intercept, atol=2e-6)
    assert_allclose(found.upper, expected + intercept, atol=2e-6)
    assert found.robust.sum() == 2
    assert found.attacked.sum() == 1
    return found


@pytest.mark.parametrize("name", SEPARABLE)
def test_a_separable_set_needs_no_solver(name, rows_for_a_solver):
    assert certified_as_plain_cvxpy(SEPARABLE[name]).route == "separable"
    assert not rows_for_a_solver


def test_whole_steps_from_x_are_compiled_once():
    def threat(z, x):
        return [z == x + cp.Variable(2, integer=True), cp.norm1(z - x) <= 1.5]

    found = rerm.certify_model(([1, 2], 3), [[0, 0], [0.5, 0.25]], [1, 1], threat)
    assert found.route == "integer"
    assert_allclose(found.lower, [3 - 2, 4 - 2])


@pytest.mark.parametrize("name", LOOK_ALIKES)
def test_a_look_alike_keeps_its_meaning(name):
    certified_as_plain_cvxpy(LOOK_ALIKES[name])
