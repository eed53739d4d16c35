"""The losses, their gradients and their minimisers, against the paper's formulas."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, sparse

from rerm.data.reading import read_table
from rerm.datasets import make_margin_data
from rerm.numerics.norms import dual_exponent
from rerm.solvers.mirror_descent.batch_kernel import BatchSettings, PackedRows, batch_gradient
from rerm.solvers.mirror_descent.mirror_maps import BIAS, Iterate
from rerm.solvers.mirror_descent.optimizer import ColumnSummary, MirrorDescent
from rerm.solvers.mirror_descent.problem import NoisyLabelProblem
from rerm.solvers.mirror_descent.surrogates import SURROGATES, GeneralizedLinear, Leaky


def test_leak_is_that_of_theorem_4_5_at_half_the_margin():
    loss = Leaky(noise_rate=0.2, epsilon=0.05, undefended=0.5, relative_margin=0.1)
    assert loss.leak == pytest.approx((0.05 * 0.1 / 2 + 0.2) / (1 + 0.05 * 0.1))
    assert loss.sufficient_gap == pytest.approx(loss.leak - 0.2)


@pytest.mark.parametrize("label", [0, 1])
@pytest.mark.parametrize("score", [-0.7, -0.04, 0.06, 0.3])
def test_glm_loss_is_the_integral_of_the_link(label, score):
    rate, margin = 0.2, 0.1

    def residual(s):
        return np.interp(s, [-margin, margin], [rate, 1 - rate]) - label

    expected, _ = integrate.quad(residual, 0, score, points=[-margin, margin])
    t = np.array([(2 * label - 1) * score / margin])
    assert_allclose(margin * GeneralizedLinear(rate, 0.05, 0.5, margin).values(t), expected)


@pytest.mark.parametrize("surrogate", SURROGATES)
@pytest.mark.parametrize("rate", [0, 0.2, 0.45])
@pytest.mark.parametrize("undefended", [0.1, 0.5, 1])
def test_a_sufficient_gap_implies_the_promised_error(surrogate, rate, undefended):
    epsilon, margin = 0.05, 0.1
    loss = SURROGATES[surrogate](rate, epsilon, undefended, margin)

    def expected_loss(t):
        return (1 - rate) * loss.values(t) + rate * loss.values(-t)

    truth = expected_loss(np.linspace(1, 1 / margin, 500)).max()
    safe = expected_loss(np.linspace(-1 / margin, 1 / margin, 2001)).min()
    attacked = expected_loss(np.linspace(-1 / margin, 1 - undefended, 2001)).min()
    # The cheapest way to lose more than epsilon on noisy labels must already cost the gap.
    share = epsilon / (1 - rate)
    assert share * attacked + (1 - share) * safe - truth >= loss.sufficient_gap * (1 - 1e-9)


@pytest.mark.parametrize("surrogate", SURROGATES)
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_gradient_matches_finite_differences(surrogate, container):
    generator = np.random.default_rng(0)
    X = generator.normal(size=(40, 5)) * (generator.random((40, 5)) < 0.6)
    signs, centre = generator.choice([-1.0, 1.0], 40), generator.normal(size=5)
    point, batch, margin = generator.normal(size=6) / 2, np.arange(3, 40, 2), 0.8
    loss = SURROGATES[surrogate](0.2, 0.05, 0.5, 0.1)

    def total(v):
        return margin * loss.values(signs * ((X - centre) @ v[:5] + v[5]) / margin)[batch].sum()

    iterate, gradient = Iterate.at_origin(5), np.empty(5)
    iterate.w[:], iterate.scalars[BIAS] = point[:5], point[5]
    settings = BatchSettings(margin, loss.leak, loss.is_smooth, centre, 1.0, 16)
    in_bias, _ = batch_gradient(
        PackedRows.of(container(X), signs), batch, settings, iterate, gradient
    )
    expected = [(total(point + h) - total(point - h)) / 2e-6 for h in 1e-6 * np.eye(6)]
    assert_allclose([*gradient, in_bias], expected, atol=1e-6)


@pytest.mark.parametrize("surrogate", SURROGATES)
@pytest.mark.parametrize("p", [1, 1.5, 2, 3, np.inf])
def test_descent_reaches_the_optimum_that_cvxpy_finds(surrogate, p):
    X, y, _ = make_margin_data(300, 5, p=p, noise_rate=0.2, intercept=0.2, random_state=0)
    signs, problem = y.astype(float), NoisyLabelProblem(0.05, float(p), 0.1, surrogate, 0.05, True)
    table = read_table(X)
    descent = MirrorDescent(problem, 0.2, ColumnSummary.of(table), np.random.default_rng(0))
    descent.run(table, signs, passes=1000)

    w, b, leak = cp.Variable(5), cp.Variable(), descent.loss.leak
    t = cp.multiply(signs, X @ w + b) / problem.margin
    leaky = cp.maximum(leak * (1 - t), (1 - leak) * (1 - t))
    losses = leaky if surrogate == "leaky" else (0.5 - leak) * cp.huber(t) / 2 - t / 2
    problem = cp.Problem(cp.Minimize(cp.mean(losses)), [cp.norm(w, dual_exponent(p)) <= 1])
    optimum = problem.solve(solver=cp.CLARABEL)
    assert optimum - 1e-6 <= descent.objective(table, signs) <= optimum + 3e-3
