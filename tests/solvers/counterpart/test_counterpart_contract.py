"""Every set's counterpart reaches the margins that an independent computation finds."""

import itertools

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import rerm
from tests.catalogue import (
    EVERY_ADVERSARY,
    EVERY_SET,
    STEPS,
    WHOLE_ROWS,
    G,
    L,
    S,
    plain_minimum,
    some_rows,
    unit,
)
from tests.solvers.counterpart.solving import B, W, over_points, reached

X, SIGNS = some_rows(count=3), np.array([1, -1, 1])
REFUSED = {"categories", "two changes", "counts by NumPy"}


def plain_margins(plain, X=X, signs=SIGNS, w=W):
    each = zip(X, signs, strict=True)
    return np.array([plain_minimum(plain, s * w, x[None])[0] + s * B for x, s in each])


@pytest.mark.parametrize("entry", EVERY_SET, ids=repr)
def test_convex_sets(entry):
    assert_allclose(reached(W, B, X, SIGNS, entry.threat), plain_margins(entry.plain), atol=2e-6)


@pytest.mark.parametrize("entry", EVERY_ADVERSARY, ids=repr)
def test_other_sets_are_exact_or_refused(entry):
    if entry.route == "callback" or entry.name in REFUSED:
        with pytest.raises(rerm.DeclarationError, match=r"no exact.*RobustClassifier"):
            reached(W, B, WHOLE_ROWS, SIGNS, entry.threat)
    else:
        expected = over_points(W, B, WHOLE_ROWS, SIGNS, entry.corners)
        assert_allclose(reached(W, B, WHOLE_ROWS, SIGNS, entry.threat), expected, atol=1e-6)


def partly_capped(p):
    def threat(z, x):
        ball = cp.pnorm((z - x) / S, p, approx=False) <= 0.4
        return [ball, z[0] <= 1.05, z[1] >= x[1], cp.abs(z[2] - x[2]) <= 0.3 * x[2]]

    return threat


def lopsided_ball(z, x):
    return [cp.norm(L @ (z - x) - 0.3) <= 1]


def lopsided_subspace(z, x):
    u = cp.Variable(2)
    return [z - x == G[:6, :2] @ u, u >= -0.1, u <= 0.3]


MORE_SETS = {
    **{f"a few caps, p = {p}": partly_capped(p) for p in (1, 1.5, 2, 4)},
    "balls on separate features": lambda z, x: [
        cp.norm((z - x)[:3]) <= 0.2, cp.norm1((z - x)[3:]) <= 0.7, *unit(z)],
    "overlapping balls": lambda z, x: [cp.norm(z - x) <= 0.3, cp.norm1(z - x) <= 0.5],
    "a ball that holds some rows' boxes": lambda z, x: [
        cp.abs(z - x) <= 0.1 * x, cp.norm1(z - x) <= 0.1 * np.median(X.sum(axis=1))],
    "a radius of 0 in one row": lambda z, x: [cp.norm(z - x) <= x[1]],
    "an ellipsoid that is a point in one row": lambda z, x: [cp.norm(L @ (z - x)) <= x[1]],
    "a lopsided box": lambda z, x: [z - x <= 0.3 * S, z - x >= -0.1],
    "a lopsided ball": lopsided_ball,
    "a lopsided subspace": lopsided_subspace,
    "a lopsided slab": lambda z, x: [
        cp.norm(z - x) <= 1, cp.sum(z - x) <= 0.3, cp.sum(z - x) >= -0.1],
    "independent parts": lambda z, x: [
        cp.norm(L[:3, :3] @ (z - x)[:3]) <= 1, z[3] + z[4] <= 2, z[3:] >= 0, z[5] <= 1],
    "weights that are x": lambda z, x: [(x + 0.1) @ cp.abs(z - x) <= 0.2],
    "a divergence with empty bins": lambda z, x: [
        cp.sum(cp.kl_div(z, x)) <= 0.05, cp.sum(z) == cp.sum(x)],
}  # fmt: skip


@pytest.mark.parametrize("name", MORE_SETS)
def test_sets_that_take_each_shortcut(name):
    rows, signs = np.vstack([X, X]), np.append(SIGNS, -SIGNS)
    expected = plain_margins(MORE_SETS[name], rows, signs)
    assert_allclose(reached(W, B, rows, signs, MORE_SETS[name]), expected, atol=2e-6)


@pytest.mark.parametrize("p", [1.0001, 1.5, 4, 7.3, 300])
def test_the_dual_exponent_is_not_rounded(p):
    w = np.array([1.0, -1, 1, 1, -1, 1])
    expected = SIGNS * (X @ w + B) - 50 * 6 ** (1 - 1 / p)
    assert_allclose(reached(w, B, X, SIGNS, rerm.Ball(50, p)), expected, atol=2e-5)


GRID = np.array([*itertools.product(range(-3, 4), repeat=3)], dtype=float)
GRID = np.hstack([np.repeat(GRID, 27, axis=0), np.tile(STEPS[:27, 3:], (len(GRID), 1))])
NEAR = rerm.Ball(1, np.inf, scale=[3, 3, 3, 1, 1, 1])
WHOLE = rerm.Integer(range(6))

WHOLE_SETS = {
    "a box": (
        rerm.Ball(1.7, np.inf) & rerm.Bounds(-0.5, 5.5) & WHOLE,
        lambda Z, D: (abs(D) <= 1.7).all(axis=1) & ((Z >= -0.5) & (Z <= 5.5)).all(axis=1),
    ),
    "adding words": (
        rerm.Ball(1.9, 1, scale=2) & rerm.IncreaseOnly(range(6)) & NEAR & WHOLE,
        lambda Z, D: (D >= 0).all(axis=1) & (D.sum(axis=1) <= 3.8),
    ),
    "a category": (
        rerm.OneHot([3, 4, 5]) & rerm.Frozen([0, 1, 2]),
        lambda Z, D: ~D[:, :3].any(axis=1) & (Z >= 0).all(axis=1) & (Z[:, 3:].sum(axis=1) == 1),
    ),
    "nested sums": (
        NEAR & WHOLE & (lambda z, x: [cp.sum(z - x) <= 1.5, 2 * cp.sum((x - z)[:2]) <= 3]),
        lambda Z, D: (D.sum(axis=1) <= 1.5) & (D[:, :2].sum(axis=1) >= -1.5),
    ),
    **{
        f"{k} changes in a range": (
            rerm.Ball(k, 0) & rerm.Bounds(0, 5) & NEAR,
            lambda Z, D, k=k: ((D != 0).sum(axis=1) <= k) & ((Z >= 0) & (Z <= 5)).all(axis=1),
        )
        for k in (1, 2)
    },
    "a ball too small for a step": (rerm.Ball(0.9, 2) & WHOLE, lambda Z, D: ~D.any(axis=1)),
}


@pytest.mark.parametrize("name", WHOLE_SETS)
def test_discrete_sets_with_a_known_hull(name):
    threat, allows = WHOLE_SETS[name]
    rows, signs = np.vstack([WHOLE_ROWS] * 2), np.append(SIGNS, -SIGNS)
    expected = over_points(W, B, rows, signs, lambda x: (x + GRID)[allows(x + GRID, GRID)])
    assert_allclose(reached(W, B, rows, signs, threat), expected, atol=1e-6)


@pytest.mark.parametrize(
    "threat",
    [
        rerm.Ball(1.5, 2) & WHOLE,
        rerm.Ball(2.5, 1, scale=S) & WHOLE,
        rerm.Ball(2.5, 1) & rerm.Integer([0]),
        rerm.Ball(2, 0) & rerm.Ball(1, 2),
        rerm.Ball(2, 0) & rerm.OneHot([3, 4, 5]),
        NEAR & WHOLE & (lambda z, x: [2 * (z - x)[0] + 3 * (z - x)[1] <= 4]),
        NEAR & rerm.Integer([0]) & (lambda z, x: [(z - x)[0] + (z - x)[1] <= 0.5]),
        NEAR & WHOLE & (lambda z, x: [(1 - np.eye(3)) @ (z - x)[:3] <= 1]),
        rerm.Ball(1, 2) | (lambda z, x: [cp.FiniteSet(z - x, [-1, 0, 1])]),
    ],
    ids=lambda threat: repr(threat)[:60],
)
def test_a_relaxation_is_never_passed_off_as_the_hull(threat):
    with pytest.raises(rerm.DeclarationError, match=r"no exact.*RobustClassifier"):
        reached(W, B, WHOLE_ROWS, SIGNS, threat)


def test_ragged_points_then_a_union():
    def points(x):
        return np.array([x[::-1], np.roll(x, 1), x / 2])[: int(x[0]) % 4]

    threat = rerm.PointSet(points).then(rerm.Ball(0.5, 1) | rerm.Relative(0.2))

    def corners(x):
        around = [[*(z + np.vstack([np.eye(6), -np.eye(6)]) / 2), *(z + 0.2 * z * STEPS)]
                  for z in [x, *points(x)]]  # fmt: skip
        return np.vstack(around)

    expected = over_points(W, B, WHOLE_ROWS, SIGNS, corners)
    assert_allclose(reached(W, B, WHOLE_ROWS, SIGNS, threat), expected, atol=1e-6)


@pytest.mark.parametrize(
    "name", ["ball 2", "weighted, clipped ball inf", "tabular", "balanced", "branching"]
)
def test_the_least_margin_against_a_rival(name):
    entry = next(entry for entry in EVERY_SET if entry.name == name)
    w, b, y = G[:4], np.array([0.5, -1, 0, 2]), np.array([3, 0, 1])
    expected = [
        min(plain_minimum(entry.plain, w[k] - w[j], x[None])[0] + b[k] - b[j] for j in rivals)
        for x, k in zip(X, y, strict=True)
        for rivals in [set(range(4)) - {k}]
    ]
    assert_allclose(reached(w, b, X, y, entry.threat), expected, atol=2e-6)


@pytest.mark.parametrize(
    ("w", "expected"), [([2, -1], [1]), ([0, 1], [3]), ([-1e-3, 1], [-np.inf])]
)
def test_an_infinite_bound_constrains_the_weights(w, expected):
    def threat(z, x):
        return [z >= x, z <= np.array([np.inf, 3])]

    assert_allclose(reached(w, 2, [[1, 1]], [1], threat), expected, atol=1e-6)
    assert_allclose(reached(-np.array(w), -2, [[1, 1]], [-1], threat), expected, atol=1e-6)


def test_a_pair_of_classes_whose_rows_cannot_move():
    threat = rerm.Relative(1) & (lambda z, x: [cp.sum(z) == cp.sum(x)])
    found = reached([[1, 0], [0, 1], [0, 0]], [1, 0, 0], [[0, 0], [1, 1]], [0, 2], threat)
    assert_allclose(found, [1, -3], atol=1e-6)


def paraboloid(z, x):
    return [cp.square(z[0] - x[0]) <= z[1] - x[1]]


@pytest.mark.parametrize(
    ("threat", "w", "drop"),
    [
        (paraboloid, [2, 0.5], 2),
        (paraboloid, [2, -0.5], np.inf),
        (lambda z, x: [cp.SOC((z - x)[0], (z - x)[1:])], [2, -1], 0),
        (lambda z, x: [cp.SOC((z - x)[0], (z - x)[1:])], [1, -2], np.inf),
        (lambda z, x: [cp.sum(z - x) >= -1], [3, 3], 3),
        (lambda z, x: [cp.sum(z - x) >= -1], [3, 2], np.inf),
        (lambda z, x: [cp.norm((z - x)[:1]) <= 1], [3, 0], 3),
        (lambda z, x: [cp.norm((z - x)[:1]) <= 1], [3, 1], np.inf),
        (rerm.Ball(1, 0) & rerm.Bounds(lower=0), [3, 2], 4),
        (rerm.Ball(1, 0) & rerm.Bounds(lower=0), [3, -2], np.inf),
    ],
)
def test_unbounded_sets(threat, w, drop):
    x = np.array([1.0, 2.0])
    assert_allclose(reached(w, 0, [x], [1], threat), x @ w - drop, atol=1e-6)


@pytest.mark.parametrize("shape", [np.eye(2), np.array([[0.6, 0.8], [-0.8, 0.6]])])
def test_a_radius_that_is_infinite_in_one_row(shape):
    def threat(z, x):
        move = z - x if (shape == np.eye(2)).all() else shape @ (z - x)
        return [cp.norm(move) <= cp.inv_pos(x[0]), cp.abs(z - x) <= 2]

    with np.errstate(divide="ignore"):
        found = reached([3, 4], 0, [[1, 0], [0, 1]], [1, 1], threat)
    assert_allclose(found, [3 - 5, 4 - 14], atol=1e-6)


def test_a_dual_with_a_gap_is_refused():
    def pinned(z, x):
        """It forces z[0] = x[0], but any slack at all would let z[0] reach its bounds."""
        u = cp.Variable(1)
        return [cp.norm(cp.hstack([z[:1] - x[:1], u])) <= u + x[1], cp.abs(z - x) <= 1]

    assert_allclose(reached([1, 0], 0, [[1, 0.5]], [1], pinned), [0], atol=1e-6)
    with pytest.raises(rerm.DeclarationError, match=r"row 1.*gap.*RobustClassifier"):
        reached([1, 0], 0, [[1, 0.5], [1, 0]], [1, 1], pinned)


@pytest.mark.parametrize(
    "cost", [lambda z, x: cp.huber(z - x, 0.1), lambda z, x: cp.kl_div(z + 0.1, x + 0.1)]
)
def test_a_dual_that_is_not_attained_warns_and_stays_below(cost):
    def threat(z, x, effort):
        return [cp.sum(cost(z, x)) <= effort]

    with pytest.warns(rerm.DeclarationWarning, match="row 1.*from below"):
        found = reached(W, B, X, SIGNS, threat, row_data={"effort": [0.1, 0, 1e-4]})
    assert 0 <= SIGNS[1] * (X[1] @ W + B) - found[1] < 1e-2


def test_a_row_that_meets_an_equality_only_to_rounding_has_a_finite_margin():
    def stuck(z, x):
        return [cp.sum(z) == 1e6, z >= x]

    x = np.array([5e5, 5e5 + 1e-4])
    assert_allclose(reached([1e-3, 0], 0, [x], [1], stuck, cp.HIGHS), [500])
