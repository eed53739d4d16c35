"""Seeded random separable sets, with their minima from plain CVXPY or from enumeration."""

import itertools
from typing import NamedTuple

import cvxpy as cp
import numpy as np

import rerm

FEATURES = 5


class Case(NamedTuple):
    """Some rows under a threat, and the true minimum of ⟨c, z⟩ for each."""

    threat: object
    X: np.ndarray
    c: np.ndarray
    minima: np.ndarray
    size: float  # of ⟨|c|, |z|⟩, which scales a tolerance


def _budget(random):
    """Return a constraint on the move d from x that holds at d = 0. Features are near 1."""
    part = np.sort(random.choice(FEATURES, random.integers(2, FEATURES + 1), replace=False))
    w, a = random.uniform(0.3, 3, len(part)), random.normal(size=len(part))
    r, k = random.uniform(0.1, 1), int(random.integers(1, len(part)))
    choices = [
        lambda d, x: w @ cp.abs(d) <= r,
        lambda d, x: cp.norm(cp.multiply(w, d)) <= r * x[0],
        lambda d, x: w @ cp.pos(d) + cp.sum(cp.neg(d)) <= r,
        lambda d, x: cp.sum(cp.multiply(x, cp.square(d))) <= r**2,
        lambda d, x: cp.sum(cp.huber(d, 0.2)) + cp.norm1(d) / 4 <= r,
        lambda d, x: cp.sum_largest(cp.abs(d), k) <= r,
        lambda d, x: cp.norm(cp.hstack([cp.pos(d), 2 * cp.neg(d)])) <= r,
        lambda d, x: cp.norm1(x + d) <= cp.sum(x) + r,
        lambda d, x: cp.sum(cp.pos(cp.abs(d) - 0.1)) <= r,
        lambda d, x: a @ d <= r / 4,
        lambda d, x: a @ d <= 0,
        lambda d, x: a @ d == 0,
        lambda d, x: cp.sum(x + d) == cp.sum(x),
        lambda d, x: x @ d == 0,
    ]
    chosen = choices[random.integers(len(choices))]
    return lambda d, x: chosen(d[part], x[part])


def convex_case(seed, solve, *, scaled=False, rows=3):
    """Draw a few budgets in a box. If `scaled`, each feature has a unit from 1e-6 to 1e8."""
    random = np.random.default_rng(seed)
    budgets = [_budget(random) for _ in range(random.integers(1, 4))]
    X, c = random.uniform(0.2, 1, (rows, FEATURES)), random.normal(size=FEATURES)
    c[random.random(FEATURES) < 0.1] = 0
    if random.random() < 0.3:  # a near tie between two features
        c[1] = c[0] * (1 + random.choice([0, 1e-13, 1e-9]))
    steps = random.choice([0, 0.1, 0.4, 2], (2, FEATURES), p=[0.2, 0.2, 0.3, 0.3])
    units = 10.0 ** random.integers(-6, 9, FEATURES) if scaled else np.ones(FEATURES)
    has_range, has_divergence = random.random() < 0.6, random.random() < 0.2

    def constraints(z, x, units):
        d, at = (z - x) / units, x / units
        found = [d >= -steps[0], d <= steps[1], cp.norm1(d) <= 2.5]
        found += [z >= 0, z <= units] * has_range
        found += [cp.sum(cp.kl_div(z / units, at)) <= 0.05] * has_divergence
        return found + [budget(d, at) for budget in budgets]

    z = cp.Variable(FEATURES)
    minima = [solve(c @ z, constraints(z, x, np.ones(FEATURES))) for x in X]

    def threat(z, x):
        return [*constraints(z, x, units), cp.norm((z - x) / units) <= 3]

    return Case(threat, X * units, c / units, np.array(minima), np.abs(c).sum() + 1e-9)


def _whole_budget(random):
    """Return a set, and the same as a test of the moves D from x. Its sums are exact in floats."""
    w, a = random.integers(1, 9, FEATURES) / 4, random.integers(-3, 4, FEATURES).astype(float)
    r, k = random.integers(2, 20) / 4, int(random.integers(0, 4))

    def with_booleans(z, x):
        changed = cp.Variable(FEATURES, boolean=True)
        return [cp.abs(z - x) <= 4 * changed, w @ changed <= r]

    def either(z, x):
        first = cp.Variable(boolean=True)
        return [z[0] - x[0] <= 4 * first, z[1] - x[1] <= 4 * (1 - first)]

    def in_pairs(z, x):
        return [z[0] - x[0] + z[1] - x[1] == 2 * cp.Variable(integer=True, bounds=[-4, 4])]

    choices = [
        (lambda z, x: [w @ cp.abs(z - x) <= r], lambda D, x: abs(D) @ w <= r),
        (lambda z, x: [cp.norm(z - x) <= r], lambda D, x: (D**2).sum(1) <= r**2),
        (lambda z, x: [w @ cp.square(z - x) <= r + x[0]], lambda D, x: D**2 @ w <= r + x[0]),
        (lambda z, x: [w @ cp.pos(z - x) <= r], lambda D, x: D.clip(0) @ w <= r),
        (lambda z, x: [a @ z == a @ x], lambda D, x: D @ a == 0),
        (lambda z, x: [a @ z <= a @ x + k], lambda D, x: D @ a <= k),
        (lambda z, x: [x @ (z - x) <= r], lambda D, x: D @ x <= r),
        (
            lambda z, x: [cp.sum_largest(cp.abs(z - x), 2) <= k + 1],
            lambda D, x: np.sort(abs(D))[:, -2:].sum(1) <= k + 1,
        ),
        (rerm.Ball(k, 0), lambda D, x: (D != 0).sum(1) <= k),
        (with_booleans, lambda D, x: (D != 0) @ w <= r),
        (either, lambda D, x: (D[:, :2] <= 0).any(1)),
        (in_pairs, lambda D, x: D[:, :2].sum(1) % 2 == 0),
    ]
    return choices[random.integers(len(choices))]


def whole_case(seed, *, scaled=False, rows=6):
    """Draw a few budgets on counts from 0 to 4, the last three of which may be one category.

    If `scaled`, the weights run from 1e-6 to 1e8.
    """
    random = np.random.default_rng(seed)
    budgets = [_whole_budget(random) for _ in range(random.integers(1, 5))]
    X, c = random.integers(0, 5, (rows, FEATURES)).astype(float), random.normal(size=FEATURES)
    if random.random() < 0.4:  # near ties among many points
        c = np.rint(2 * c) + random.choice([0, 1e-12, 1e-7]) * random.normal(size=FEATURES)
    c *= 10.0 ** random.integers(-6, 9, FEATURES) if scaled else 1
    threat = rerm.Integer(range(FEATURES)) & rerm.Bounds(0, 4)
    for part, _ in budgets:
        threat &= part
    grid = np.array(list(itertools.product(range(5), repeat=FEATURES)), dtype=float)
    if random.random() < 0.3:
        X[:, 2:] = np.eye(3)[random.integers(0, 3, rows)]
        threat, grid = threat & rerm.OneHot([2, 3, 4]), grid[grid[:, 2:].sum(1) == 1]
    if len(frozen := np.flatnonzero(random.random(FEATURES) < 0.15)):
        threat &= rerm.Frozen(frozen)

    def members(x):
        tests = [(grid == x)[:, frozen].all(1), *(test(grid - x, x) for _, test in budgets)]
        return grid[np.all(tests, axis=0)]

    sets = [members(x) for x in X]
    minima = np.array([(points @ c).min() for points in sets])
    return Case(threat, X, c, minima, 4 * np.abs(c).sum() + 1e-9), sets
