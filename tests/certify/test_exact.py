"""No verdict is wrong against rational arithmetic, at any scale and however close the margin."""

from fractions import Fraction

import cvxpy as cp
import numpy as np
import pytest

import rerm
from tests import exact
from tests.catalogue import SOLVERS

MARGINS = [sign * size for size in (1e-9, 1e-7, 1e-4, 1e-1) for sign in (1, -1)] + [0.0]


def draw(seed, features):
    """Return feature sizes from 1e-6 to 1e8, a row, and weights that may or may not undo them."""
    random = np.random.default_rng(seed)
    sizes = 10.0 ** random.uniform(-6, 8, features)
    sizes[:2] = 1e-6, 1e8
    w = random.normal(size=features) / (sizes if seed % 3 else np.sqrt(sizes))
    return random, sizes, sizes * random.uniform(0.05, 1, features), w


def clipped_rooms(x, steps, tops):
    x, steps, tops = map(exact.rational, (x, steps, tops))
    down = [min(step, value) for step, value in zip(steps, x, strict=True)]
    return down, [min(step, top - value) for step, value, top in zip(steps, x, tops, strict=True)]


def box(random, sizes, x, w):
    def threat(z, x):
        return [cp.abs(z - x) <= 0.2 * sizes, z >= 0, z <= sizes]

    return threat, exact.drop_in_box(w, *clipped_rooms(x, 0.2 * sizes, sizes))


def relative(random, sizes, x, w):
    room = [Fraction(0.07) * value for value in exact.rational(x)]
    return rerm.Relative(0.07), exact.drop_in_box(w, room, room)


def l1(random, sizes, x, w):
    threat = rerm.Ball(0.9, 1, scale=sizes) & rerm.Bounds(0, sizes)
    return threat, exact.drop_with_l1_budget(w, *clipped_rooms(x, sizes, sizes), sizes, 0.9)


def l2(random, sizes, x, w):
    return rerm.Ball(0.3, 2, scale=sizes), exact.drop_in_l2_ball(w, sizes, 0.3)


def tiny_l2(random, sizes, x, w):
    """A move that is lost in the rounding of the largest feature."""
    return rerm.Ball(1e-7, 2), exact.drop_in_l2_ball(w, np.ones_like(w), 1e-7)


def polytope(random, sizes, x, w):
    G = np.vstack([random.normal(size=(4, len(x))), np.eye(len(x)), -np.ones(len(x))]) / sizes
    h = random.uniform(0.1, 0.5, len(G))
    return lambda z, x: [G @ (z - x) <= h], exact.drop_in_polytope(w, G, h)


def balanced(random, sizes, x, w):
    a, (down, up) = 1 / sizes, clipped_rooms(x, 0.2 * sizes, sizes)
    G = np.vstack([a, -a, np.eye(len(x)), -np.eye(len(x))])

    def threat(z, x):
        return [a @ z == a @ x, cp.abs(z - x) <= 0.2 * sizes, z >= 0, z <= sizes]

    return threat, exact.drop_in_polytope(w, G, [0, 0, *up, *down])


def rebuilt(random, sizes, x, w):
    room = exact.rational(0.25 * x)
    return lambda z, x: [cp.abs(z - x) <= 0.25 * np.abs(x)], exact.drop_in_box(w, room, room)


CASES = [
    (family, solver)
    for family in (box, relative, l1, l2, tiny_l2, polytope, balanced, rebuilt)
    for solver in (None, *SOLVERS)
    if solver != "highs" or family not in (l2, tiny_l2)
]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("family", "solver"), CASES)
def test_no_verdict_is_wrong(family, solver, seed):
    random, sizes, x, w = draw(seed, 3 if family in (polytope, balanced) else 7)
    threat, drop = family(random, sizes, x, w)
    least, scale = exact.dot(w, x) - drop, np.abs(w) @ sizes
    for wanted in MARGINS:
        b = float(Fraction(wanted) - least)
        margin = least + Fraction(b)
        found = rerm.certify_model((w, b), [x], [1], threat, solver=solver)
        assert Fraction(found.lower[0]) <= margin <= Fraction(found.upper[0])
        assert not found.robust[0] or margin > 0
        if found.attacked[0]:
            assert exact.dot(w, found.adversarial[0]) + Fraction(b) <= 0
        assert not found.unknown[0] or abs(margin) < 1e-7 * scale, found.reason


@pytest.mark.parametrize("solver", [None, *SOLVERS])
@pytest.mark.parametrize("seed", range(5))
def test_attacks_keep_to_bounds_exactly(seed, solver):
    random, sizes, _, w = draw(seed, 7)
    X = sizes * random.uniform(0, 1, (20, 7))
    threat = rerm.Ball(0.1, np.inf, scale=sizes) & rerm.Bounds(0, sizes) & rerm.Relative(0.3)
    threat &= rerm.Frozen([2]) & rerm.Ball(0.4, 1, scale=sizes)
    Z = rerm.certify_model((w, 0), X, np.ones(20), threat, solver=solver).adversarial
    assert (Z[:, 2] == X[:, 2]).all()
    assert ((Z >= 0) & (sizes >= Z)).all()
    assert (np.abs((Z - X) / sizes).sum(axis=1) <= 0.4).all()
    for x, z in zip(map(exact.rational, X), map(exact.rational, Z), strict=True):
        for before, after, size in zip(x, z, exact.rational(sizes), strict=True):
            assert abs(after - before) <= min(Fraction(0.1) * size, Fraction(0.3) * before)


@pytest.mark.parametrize("seed", range(5))
def test_rows_of_very_different_sizes_are_each_decided(seed):
    random = np.random.default_rng(seed)
    X = 10.0 ** np.arange(-6, 9)[:, None] * random.uniform(0.5, 1, (15, 4))
    w = random.normal(size=4)

    def threat(z, x):
        return [cp.norm1(z - x) <= 0.3 * cp.sum(x), cp.norm(z - x) <= cp.sum(x), z >= 0]

    found = rerm.certify_model((w, 0), X, np.ones(15), threat)
    for x, lower, upper in zip(X, found.lower, found.upper, strict=True):
        budget = Fraction(0.3) * sum(exact.rational(x))
        drop = exact.drop_with_l1_budget(w, exact.rational(x), [budget] * 4, np.ones(4), budget)
        assert Fraction(lower) <= exact.dot(w, x) - drop <= Fraction(upper)
        assert upper - lower <= 1e-6 * x.sum()


def test_a_point_on_a_rounded_edge_is_inside_it():
    def threat(z, x):
        return [3 * z <= 1, cp.abs(z - x) <= 0.9 * cp.abs(x)]

    (z,) = rerm.certify_model(([-1], 0.31), [[0.3]], [1], threat).adversarial[0]
    assert 0.999999 < 3 * Fraction(z) <= 1
