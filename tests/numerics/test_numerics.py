"""The small routines that every proof leans on, against exact or brute-force answers."""

import math

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from rerm.numerics import cones
from rerm.numerics.ellipsoid import Ellipsoid
from rerm.numerics.norms import norm
from rerm.numerics.simplex import minimize_on_simplex
from rerm.proofs.boundedness import least_singular_value
from tests.catalogue import plain_solve


@pytest.mark.parametrize("size", [1e-200, 1e-140, 1, 1e200])
@pytest.mark.parametrize(("p", "length"), [(1, 7), (2, 5), (3, 91 ** (1 / 3)), (np.inf, 4)])
def test_norms_neither_overflow_nor_underflow(p, length, size):
    assert norm(size * np.array([3.0, -4.0]), p) == pytest.approx(size * length, rel=1e-14, abs=0)


def members(cone, random, count=300):
    """Draw points of a cone, most of them on its boundary."""
    a, b = np.exp(2 * random.normal(size=(2, count)))
    t = 3 * random.normal(size=count)
    if isinstance(cone, cones.Exponential):
        return np.column_stack([t * a, a, a * np.exp(t)])
    if isinstance(cone, cones.Power):
        return np.column_stack([a, b, np.sign(t) * a**cone.alpha * b ** (1 - cone.alpha)])
    u = random.normal(size=(count, 3))
    if isinstance(cone, cones.SecondOrder):
        return np.column_stack([np.linalg.norm(u, axis=1), u])
    pairs = [(0, 0), (1, 0), (2, 0), (1, 1), (2, 1), (2, 2)]
    return np.column_stack([u[:, i] * u[:, j] * (1 if i == j else 2**0.5) for i, j in pairs])


@pytest.mark.parametrize(
    "cone",
    [
        cones.SecondOrder(1, 4),
        cones.Semidefinite(1, 6),
        cones.Exponential(1, 3),
        cones.Power(1, 3, 0.1),
    ],
)
def test_cones(cone):
    random = np.random.default_rng(0)
    S, Y = members(cone, random), random.normal(size=(200, 1, cone.size))
    lifted = cone.round_into_dual(Y)[:, 0]
    assert lifted.any(axis=1).all()
    assert (lifted @ S.T).min() >= 0
    assert np.all(np.linalg.norm(S, axis=1) <= cones.NORM_RATIO * (S @ cone.centre()))
    lower, upper = S - 0.1 * np.abs(S) * random.random(S.shape), S + 0.1 * np.abs(S)
    lower[::2, -1], upper[::2, -1] = -np.inf, np.inf
    cone.tighten(lower, upper)
    assert np.all((lower <= S) & (upper >= S))
    assert np.isfinite(lower).all()


@pytest.mark.parametrize("least", [1, 1e-3, 0])
def test_the_least_singular_value_is_bounded_from_below(least):
    Q = np.linalg.qr(np.random.default_rng(0).normal(size=(8, 5)))[0]
    A = Q * [3, 2, 2, 1, least] @ np.linalg.qr(np.random.default_rng(1).normal(size=(5, 5)))[0]
    assert least / 8 <= least_singular_value(sparse.csr_array(A)) <= least


@pytest.mark.parametrize("size", [1, 2, 5])
def test_a_cut_keeps_the_allowed_part_in_a_smaller_ellipsoid(size):
    random, ellipsoid = (
        np.random.default_rng(size),
        Ellipsoid(np.zeros(size), np.arange(1.0, size + 1)),
    )
    for depth in (0, 0.3, 0.9):
        U, direction = random.normal(size=(20_000, size)), random.normal(size=size)
        points = ellipsoid.centre + U / np.linalg.norm(U, axis=1)[:, None] @ ellipsoid.factor.T
        middle, volume = direction @ ellipsoid.centre, abs(np.linalg.det(ellipsoid.factor))
        level = middle + depth * (ellipsoid.highest(direction) - middle)
        assert ellipsoid.cut(direction, level)
        kept = np.linalg.solve(
            ellipsoid.factor, (points[points @ direction >= level] - ellipsoid.centre).T
        )
        assert np.linalg.norm(kept, axis=0).max() <= 1 + 1e-9
        assert abs(np.linalg.det(ellipsoid.factor)) <= volume * math.exp(-1 / (2 * size + 2))
    assert not ellipsoid.cut(direction, ellipsoid.highest(direction) + 1e-9)


@pytest.mark.parametrize("seed", range(12))
def test_the_master_matches_cvxpy_from_any_start(seed):
    random = np.random.default_rng(seed)
    points = random.normal(size=(30, [1, 3, 40][seed % 3])) + seed % 4
    points[-5:] = points[:5]
    gains, shares = random.normal(size=30) * (seed % 2), cp.Variable(30, nonneg=True)
    optimum = plain_solve(
        cp.sum_squares(shares @ points) / 2 - gains @ shares, [cp.sum(shares) == 1]
    )
    for start in (None, np.ones(30), np.arange(30) < 2):
        weights, mixture = minimize_on_simplex(
            points, gains, None if start is None else 1.0 * start
        )
        assert weights.min() >= 0
        assert_allclose([weights.sum(), *mixture], [1, *(weights @ points)], atol=1e-12)
        assert mixture @ mixture / 2 - gains @ weights == pytest.approx(optimum, abs=1e-7)
