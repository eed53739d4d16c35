"""Mirror steps and projections, against CVXPY and against their optimality conditions."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from rerm.numerics.norms import dual_exponent, norm
from rerm.solvers.mirror_descent.mirror_maps import choose_mirror_map, with_extreme_exponent_rounded
from rerm.solvers.mirror_descent.problem import NoisyLabelProblem
from rerm.solvers.mirror_descent.step_kernel import mirror_step, project_on_ball, vector_norm

D = 6


def solve(objective, constraints):
    cp.Problem(cp.Minimize(objective), constraints).solve(solver=cp.CLARABEL)


def projected(point, q):
    nearest = np.empty_like(point)
    project_on_ball(point, float(q), nearest)
    return nearest


@pytest.mark.parametrize("q", [2, 2.5, 3, 11, np.inf])
@pytest.mark.parametrize("size", [0.1, 1, 5])
def test_projection_matches_cvxpy(q, size):
    point = size * np.random.default_rng(0).normal(size=D)
    v = cp.Variable(D)
    solve(cp.norm(v - point), [cp.norm(v, q) <= 1])
    assert_allclose(projected(point, q), v.value, atol=3e-4)


@pytest.mark.parametrize("q", [2.001, 3, 21, 1001, 100_001])
@pytest.mark.parametrize("size", [0.7, 3, 1e3])
def test_projection_is_optimal_where_solvers_struggle(q, size):
    point = size * np.random.default_rng(1).normal(size=200)
    point[:3] = 0, 1e-300, 1
    nearest = projected(point, q)
    residual = point - nearest
    assert norm(nearest, q) == pytest.approx(1, abs=1e-8)
    # No point of the ball lies further along the residual than the projection does.
    assert residual @ nearest == pytest.approx(norm(residual, dual_exponent(q)), rel=1e-6)


@pytest.mark.parametrize("p", [1, 1.5, 2, 3, 5])
@pytest.mark.parametrize("size", [0.05, 1])
def test_step_minimises_the_bregman_objective(p, size):
    q, mirror_map = dual_exponent(p), choose_mirror_map(float(p), D)
    potential_exponent = min(q, 2)
    dual, w = np.zeros(D), np.zeros(D)
    for move in size * np.random.default_rng(2).normal(size=(3, D)):
        v = cp.Variable(D)
        scale = np.linalg.norm(w, potential_exponent) ** (2 - potential_exponent)
        slope = scale * np.sign(w) * np.abs(w) ** (potential_exponent - 1)
        potential = cp.square(cp.norm(v, potential_exponent)) / 2
        solve(potential + (move - slope) @ v, [cp.norm(v, q) <= 1])
        mirror_step(mirror_map, dual, w, move)
        assert_allclose(w, v.value, atol=3e-4)


def test_entropy_step_minimises_the_relative_entropy():
    dual, w, halves = np.zeros(D), np.zeros(D), np.full(2 * D, 1 / (2 * D))
    for move in np.random.default_rng(3).normal(size=(3, D)):
        v = cp.Variable(2 * D)
        solve(move @ (v[:D] - v[D:]) + cp.sum(cp.rel_entr(v, halves)), [cp.sum(v) == 1])
        halves = v.value
        mirror_step(choose_mirror_map(np.inf, D), dual, w, move)
        assert_allclose(w, halves[:D] - halves[D:], atol=3e-4)


@pytest.mark.parametrize("p", [1, 1.5, 2, 3, 100, np.inf])
def test_no_move_stays_put_and_a_huge_one_reaches_the_sphere(p):
    mirror_map, dual, w = choose_mirror_map(float(p), D), np.zeros(D), np.zeros(D)
    mirror_step(mirror_map, dual, w, np.zeros(D))
    assert_array_equal(w, 0)
    move = 1e8 * np.random.default_rng(4).normal(size=D)
    mirror_step(mirror_map, dual, w, move)
    assert norm(w, dual_exponent(p)) == pytest.approx(1)
    assert -move @ w == pytest.approx(norm(move, p))


@pytest.mark.parametrize("p", [1, 1.5, 2, 7, np.inf])
@pytest.mark.parametrize("scale", [1e-200, 1, 1e200])
def test_compiled_norm_neither_overflows_nor_underflows(p, scale):
    values = np.random.default_rng(5).normal(size=D)
    assert vector_norm(scale * values, float(p)) / scale == pytest.approx(np.linalg.norm(values, p))


def test_rounding_the_exponent_only_makes_the_task_harder():
    def rounded(p):
        return with_extreme_exponent_rounded(
            NoisyLabelProblem(0.05, p, 0.1, "leaky", 0.05, True), 50
        )

    assert (rounded(1000).p, rounded(1000).radius) == (np.inf, 0.05)
    assert rounded(1000).margin == pytest.approx(0.1 / np.linalg.norm(np.ones(50), 1000))
    assert (rounded(1.001).p, rounded(1.001).margin) == (1, 0.1)
    assert rounded(1.001).radius == pytest.approx(0.05 * np.linalg.norm(np.ones(50), 1001))
    assert [rounded(p).p for p in (1.1, 2, 50)] == [1.1, 2, 50]
