"""Random threats in varied spellings and scales, near ties, against plain CVXPY and enumeration.

Each threat is drawn on moves d = (z − x) / unit, where the units run from 1e-4 to 1e5. The true
minimum is found in those units, where the problem is well scaled, and rerm sees only raw ones.
"""

import functools
import itertools
import operator

import cvxpy as cp
import numpy as np
import pytest

import rerm
from tests.catalogue import plain_solve

FEATURES, ROWS = 4, 3
SHARED = cp.Variable(FEATURES)  # several parts may use it


def spellings_of_a_norm(d, p, radius):
    yield [cp.norm(d, p) <= radius]
    yield [-cp.norm(2 * d, p) / 2 >= -radius]
    yield [d == radius * SHARED, cp.norm(SHARED, p) <= 1]
    if p == np.inf:
        yield [d <= radius, -radius <= d]
        yield [cp.maximum(d, -d) <= radius]
        yield [cp.square(d) <= radius**2]
    else:
        yield [cp.sum(cp.abs(d) ** p) <= radius**p]
        yield [cp.norm1(d**p) <= radius**p]
        yield [cp.abs(d) <= SHARED, cp.norm(SHARED, p) <= radius]


def draw_part(random):
    """Return a function (d, x) -> constraints that is spelt at random, and its plain spelling."""
    size, A = random.uniform(0.5, 2.5), random.normal(size=(FEATURES, FEATURES)).round(2)
    p, j, pick = (
        (1, 2, 3, np.inf)[random.integers(4)],
        random.integers(FEATURES),
        random.integers(6),
    )
    grows = random.random() < 0.3

    def ball(d, x):
        return [*spellings_of_a_norm(d, p, size + grows * cp.abs(x[j]) / 4)][pick]

    def plain_ball(d, x):
        return [cp.norm(d, p) <= size + grows * abs(x[j]) / 4]

    others = [
        lambda d, x: [cp.sum(d) == 0],
        lambda d, x: [d[j] >= 0],
        lambda d, x: [d[j] == 0],
        lambda d, x: [x + d >= -3, x + d <= 3],
        lambda d, x: [cp.abs(d) <= size * cp.abs(x) / 2],
        lambda d, x: [cp.norm(A @ d) <= size],
        lambda d, x: [A @ d <= size],
        lambda d, x: [cp.sum_largest(cp.abs(d), 2) <= size],
        lambda d, x: [cp.sum(cp.huber(d, 0.5)) <= size],
        lambda d, x: [cp.sum(cp.pos(d)) + 2 * cp.sum(cp.neg(d)) <= size],
        lambda d, x: [cp.sum(cp.kl_div(x + d + 4, x + 4)) <= size / 4],
        lambda d, x: [cp.norm1(cp.cumsum(d)) <= size * (1 + np.abs(x[j]))],
    ]
    return (ball, plain_ball), (others[random.integers(len(others))],) * 2


def draw_intersection(random):
    balls, others = zip(*(draw_part(random) for _ in range(2)), strict=True)
    return [*balls[: random.integers(1, 3)], *others[: random.integers(3)]]


def declared(parts, units):
    sets = [lambda z, x, f=f: f((z - x) / units, x / units) for f, _ in parts]
    return functools.reduce(operator.and_, map(rerm.ConstraintSet, sets))


def plain_constraints(parts, d, x):
    return [constraint for _, plain in parts for constraint in plain(d, x)]


def assert_right_near_ties(threat, w, X, least, random, *, may_be_unknown=False):
    """Put the boundary just to either side of each row's true minimum, and far from it."""
    for row, gap in itertools.product(range(ROWS), (1e-5, -1e-5, 0.1)):
        intercept, tight = gap - least[row], bool(random.integers(2))
        found = rerm.certify_model((w, intercept), X, np.ones(ROWS), threat, tight=tight)
        margins = least + intercept
        assert (found.lower <= margins + 1e-6).all()
        assert (found.upper >= margins - 1e-6).all()
        assert not (found.robust & (margins < -1e-6)).any()
        assert not (found.attacked & (margins > 1e-6)).any()
        assert may_be_unknown or not (found.unknown & (np.abs(margins) > 1e-3)).any()


@pytest.mark.parametrize("seed", range(40))
def test_convex_sets_and_their_unions_agree_with_cvxpy(seed):
    random = np.random.default_rng(seed)
    units = 10.0 ** random.integers(-4, 6, FEATURES) if seed % 2 else np.ones(FEATURES)
    X, c = random.uniform(-2.5, 2.5, (ROWS, FEATURES)), random.normal(size=FEATURES)
    options = [draw_intersection(random) for _ in range(1 + (seed % 4 == 0))]
    d = cp.Variable(FEATURES)
    moves = [[plain_solve(c @ d, plain_constraints(o, d, x)) for x in X] for o in options]
    threat = functools.reduce(operator.or_, (declared(option, units) for option in options))
    assert_right_near_ties(threat, c / units, X * units, X @ c + np.min(moves, axis=0), random)


@pytest.mark.parametrize("seed", range(15))
def test_whole_numbers_agree_with_enumeration(seed):
    random = np.random.default_rng(100 + seed)
    X, c = random.integers(-2, 3, (ROWS, FEATURES)).astype(float), random.normal(size=FEATURES)
    parts, d = draw_intersection(random), cp.Variable(FEATURES)
    steps = np.array([*itertools.product(range(-2, 3), repeat=FEATURES)], dtype=float)
    least = []
    for x in X:
        constraints = plain_constraints(parts, d, x)
        for d.value in steps[np.argsort(steps @ c)]:
            if all(constraint.value(tolerance=0) for constraint in constraints):
                break
        least.append(c @ (x + d.value))
    threat = (
        declared(parts, np.ones(FEATURES)) & rerm.Integer(range(FEATURES)) & rerm.Ball(2, np.inf)
    )
    assert_right_near_ties(threat, c, X, np.array(least), random, may_be_unknown=True)
