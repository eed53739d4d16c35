"""Radii against dual norms, plain CVXPY and enumeration."""

import itertools
from dataclasses import replace

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import rerm
from rerm import Ball, Bounds, LinearModel, certified_radius, certify_model
from rerm.oracles.closed_form.oracle import ClosedFormOracle

RANDOM = np.random.default_rng(0)
X = RANDOM.uniform(size=(6, 4))
W = RANDOM.normal(size=(3, 4))
B = -W @ np.full(4, 0.5)
MODEL = LinearModel(W, B)
Y = MODEL.predict(X)
SCALE = np.array([1, 0.2, 0, 3])


def margins(Z, y=Y):
    scores = Z @ W.T + B
    own = scores[np.arange(len(Z)), y]
    return own - np.where(np.eye(3, dtype=bool)[y], -np.inf, scores).max(axis=1)


def plain_radii(declare, p, scale):
    move, x, c, offset = cp.Variable(4), cp.Parameter(4), cp.Parameter(4), cp.Parameter()
    z = cp.Variable(4)
    constraints = [z == x + cp.multiply(scale, move), c @ z + offset <= 0, *declare(z, x)]
    problem = cp.Problem(cp.Minimize(cp.pnorm(move, p)), constraints)
    found = np.full((len(X), 3), np.inf)
    for row, rival in itertools.product(range(len(X)), range(3)):
        if rival != Y[row]:
            x.value, c.value, offset.value = X[row], W[Y[row]] - W[rival], B[Y[row]] - B[rival]
            found[row, rival] = problem.solve(cp.CLARABEL, ignore_dpp=True)
    return found.min(axis=1)


def assert_attained(found, p, scale=1.0, rows=X, y=Y):
    reached = np.isfinite(found.upper)
    moves = (found.points - rows) / np.where(scale == 0, 1e-300, scale)
    assert np.all(np.linalg.norm(moves, p, axis=1) <= found.upper)
    assert np.all(margins(found.points, y)[reached] <= 0)


@pytest.mark.parametrize("p", [1, 1.01, 1.5, 2, 7.3, np.inf])
def test_free_radii_are_margins_over_dual_norms(p):
    q = np.inf if p == 1 else 1 if p == np.inf else p / (p - 1)
    expected = [
        min(
            ((W[k] - W[j]) @ x + B[k] - B[j]) / np.linalg.norm((W[k] - W[j]) * SCALE, q)
            for j in {0, 1, 2} - {k}
        )
        for x, k in zip(X, Y, strict=True)
    ]
    found = certified_radius(MODEL, sparse.csr_array(X), Y, p, scale=SCALE)
    assert np.all((found.lower < expected) & (expected < found.upper))
    assert_allclose(found.lower, found.upper, rtol=1e-10)
    assert_attained(found, p, SCALE)


def box(z, x):
    return [z >= 0, z <= 1, z[1] >= x[1]]


def relative(z, x):
    return [cp.abs(z - x) <= 0.4 * cp.abs(x)]


def balanced(z, x):
    return [cp.sum(z) == cp.sum(x), z >= 0, cp.norm(z - x, 2) <= 0.5]


def halfspace(z, x):
    return [cp.sum(z) <= cp.sum(x)]


@pytest.mark.parametrize(
    ("within", "p", "solver"),
    [
        *((box, p, None) for p in (1, 2, 3, np.inf)),
        (relative, 2, None),
        (box, 2, "clarabel"),
        (box, 1, "highs"),
        (balanced, 1, None),
        (halfspace, np.inf, None),
    ],
)
def test_radii_within_a_set_match_a_plain_programme(within, p, solver):
    expected = plain_radii(within, p, SCALE)
    found = certified_radius(MODEL, X, Y, p, scale=SCALE, within=within, solver=solver)
    assert_allclose([found.lower, found.upper], [expected, expected], rtol=2e-5)
    assert_attained(found, p, SCALE)
    assert all(map(rerm.compile_oracle(within, 4).contains, X, found.points))
    assert found.checked.all()


def test_a_function_that_needs_numbers_is_rebuilt_for_each_row():
    def stepwise(z, x):
        return [cp.abs(z - x) <= 0.4 * np.abs(x)]

    found = certified_radius(MODEL, X[:3], Y[:3], 2, within=stepwise)
    assert_allclose(found.lower, plain_radii(relative, 2, np.ones(4))[:3], rtol=2e-5)


def test_the_certifier_agrees_at_both_bounds():
    found = certified_radius(MODEL, X, Y, 2, within=Bounds(0, 1))
    for x, y, lower, upper in zip(X, Y, found.lower, found.upper, strict=True):
        assert certify_model(MODEL, [x], [y], Ball(lower, 2) & Bounds(0, 1)).robust[0]
        assert not certify_model(MODEL, [x], [y], Ball(upper, 2) & Bounds(0, 1)).robust[0]


@pytest.mark.parametrize(
    ("model", "x", "within", "expected"),
    [
        (([3, 4], -1), [1, 0], Bounds(0, 1), 2 / 3),
        (([3, 4], 0), [1, 1], Bounds(0, 1), 2**0.5),  # a tie in the corner counts
        (([3, 4], 1), [1, 1], Bounds(0, 1), np.inf),
        (([3, 4], -8), [1, 1], None, 0),
        (([3, 4], -7), [1, 1], None, 0),
        (([0, 0], 1), [1, 1], None, np.inf),
        (([0, 0], 0), [1, 1], None, 0),
        (([3e-200, 4e-200], 0), [1, 0], None, 0.6),
        (([3e200, 4e200], 0), [1e50, 0], None, 6e49),
    ],
)
def test_small_cases(model, x, within, expected):
    found = certified_radius(model, [x], [1], 2, within=within)
    assert found.lower[0] <= expected <= found.upper[0]
    assert_allclose([found.lower[0], found.upper[0]], expected, rtol=1e-9)


def test_a_heavy_feature_that_cannot_move_does_not_hide_the_nearest_point():
    model, rows = ([1e8, 1e-8], 0), [[0, 1e6]]
    by_scale = certified_radius(model, rows, [1], 2, scale=[0, 1])
    assert_allclose([by_scale.lower, by_scale.upper], 1e6, rtol=1e-9)
    by_set = certified_radius(model, rows, [1], 2, within=rerm.Frozen(0))
    assert_allclose([by_set.lower, by_set.upper], 1e6, rtol=1e-9)


def test_overflow_proves_no_radius():
    assert certified_radius(([1e308, -1e308], 1), [[2, 2]], [1], 2).lower[0] == 0


def test_float32_weights_give_up_their_rounding():
    found = certified_radius((np.float32([3, 4]), -6), [[1, 1]], [1], 2)
    assert 0.2 - 1e-4 < found.lower[0] < 0.2 - 1e-7
    assert 0.2 <= found.upper[0] < 0.2 + 1e-4


@pytest.mark.parametrize("p", [1, 2, np.inf])
def test_whole_numbers_against_enumeration(p, either_route):
    grid = np.array(list(itertools.product(range(-2, 4), repeat=4)), dtype=float)
    rows = np.array([[3.0, -1, 2, 0], [-2, 3, 1, 1], [0, 1, -2, 3]])
    y, predicted = MODEL.predict(rows), MODEL.predict(grid)
    expected = [
        np.linalg.norm(grid[predicted != k] - x, p, axis=1).min()
        for x, k in zip(rows, y, strict=True)
    ]
    found = certified_radius(MODEL, rows, y, p, within=rerm.Integer(range(4)) & Bounds(-2, 3))
    assert np.all((found.lower <= expected) & (expected <= found.upper))
    assert_array_equal(found.points, np.rint(found.points))
    assert_attained(found, p, rows=rows, y=y)
    if p != 2 or either_route:  # no MILP holds an ℓ2 ball
        assert_allclose([found.lower, found.upper], [expected, expected], rtol=1e-4)


def test_finite_sets_and_unions():
    moves = np.random.default_rng(1).normal(size=(5, 4)) / 2
    listed = rerm.PointSet(lambda x: x + moves)
    wrong = np.array([margins(X + move) <= 0 for move in moves])
    expected = np.where(wrong, np.linalg.norm(moves, axis=1)[:, None], np.inf).min(axis=0)
    found = certified_radius(MODEL, X, Y, 2, within=listed)
    assert_allclose([found.lower, found.upper], [expected, expected])
    either = certified_radius(MODEL, X, Y, 2, within=listed | relative)
    expected = np.minimum(expected, plain_radii(relative, 2, np.ones(4)))
    assert_allclose([either.lower, either.upper], [expected, expected], rtol=1e-5)


def test_sets_that_take_no_ball_get_true_bounds():
    expected = plain_radii(lambda z, x: [cp.abs(z - x) <= 0.2], 2, np.ones(4))
    assert np.isfinite(expected).any()
    for within, checked in [
        (rerm.SupportSet(lambda c, x: x - 0.2 * np.sign(c)), False),
        (rerm.PointSet(lambda x: []).then(Ball(0.2, np.inf)), True),
    ]:
        found = certified_radius(MODEL, X, Y, 2, within=within)
        assert np.all((found.lower <= expected + 1e-6) & (expected - 1e-6 <= found.upper))
        assert_array_equal(np.isinf(found.lower), np.isinf(expected))
        assert np.all(found.lower > 0)
        assert np.all(found.upper[np.isfinite(expected)] <= 0.4 + 1e-9)
        assert np.all(found.checked == checked)
        assert_attained(found, 2)


def test_names_and_errors():
    frame = pd.DataFrame(X, columns=list("abcd"))
    named = certified_radius(
        MODEL, frame, Y, 2, scale={"d": 3, "c": 1, "b": 0.2, "a": 1}, within=rerm.Frozen("c")
    )
    assert_allclose(named.lower, certified_radius(MODEL, X, Y, 2, scale=SCALE).lower)
    with pytest.raises(rerm.OutsideSetError, match=r"Row 0.*'a'"):
        certified_radius(MODEL, frame, Y, 2, within=Bounds(upper=0.5))
    with pytest.raises(rerm.InputError, match="p must be"):
        certified_radius(MODEL, X, Y, 0.5)


def test_with_no_time_or_no_bounds_nothing_is_proven(monkeypatch):
    assert not certified_radius(MODEL, X, Y, 2, time_limit=0).lower.any()
    minimize = ClosedFormOracle.minimize

    def broken(regions, query):
        answer = minimize(regions, query)
        return replace(answer, lower=answer.lower * np.nan)

    monkeypatch.setattr(ClosedFormOracle, "minimize", broken)
    assert not certified_radius(MODEL, X[:1], Y[:1], 2).lower.any()
