"""The losses, their gradients and their minimisers, against the paper's formulas."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, sparse

from rerm.data.reading import read_table
from rerm.datasets import make_margin_data
from rerm.numerics.norms import dual_exponent
from rerm.solvers.mirror_descent.batch_kernel import BatchSettings, batch_gradient
from rerm.solvers.mirror_descent.loss_kernel import loss_and_slopes
from rerm.solvers.mirror_descent.mirror_maps import BIAS, Iterate
from rerm.solvers.mirror_descent.optimizer import MirrorDescent
from rerm.solvers.mirror_descent.problem import NoisyLabelProblem
from rerm.solvers.mirror_descent.row_kernel import PackedRows
from rerm.solvers.mirror_descent.surrogates import (
    SMOOTHED_ERROR,
    SURROGATES,
    GeneralizedLinear,
    Leaky,
    Perspectron,
    RowLoss,
)


def evaluate(loss, t, labels):
    """Return the total loss of scores of shape (n, K), and its gradient."""
    slopes = np.empty(t.shape)
    return loss_and_slopes(loss, np.array(t, float), np.array(labels, np.intp), slopes), slopes


def values(surrogate, leads):
    """Return the loss of two classes at each lead of the label."""
    loss, label, slopes = surrogate.at_width(1.0), np.ones(1, np.intp), np.empty((1, 2))
    return np.array(
        [loss_and_slopes(loss, t[None], label, slopes) for t in np.c_[0 * leads, leads].copy()]
    )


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
    assert_allclose(margin * values(GeneralizedLinear(rate, 0.05, 0.5, margin), t), expected)


@pytest.mark.parametrize("surrogate", SURROGATES)
@pytest.mark.parametrize("rate", [0, 0.2, 0.45])
@pytest.mark.parametrize("undefended", [0.1, 0.5, 1])
def test_a_sufficient_gap_implies_the_promised_error(surrogate, rate, undefended):
    epsilon, margin = 0.05, 0.1
    loss = SURROGATES[surrogate](rate, epsilon, undefended, margin)

    def expected_loss(t):
        return (1 - rate) * values(loss, t) + rate * values(loss, -t)

    truth = expected_loss(np.linspace(1, 1 / margin, 500)).max()
    safe = expected_loss(np.linspace(-1 / margin, 1 / margin, 2001)).min()
    attacked = expected_loss(np.linspace(-1 / margin, 1 - undefended, 2001)).min()
    # The cheapest way to lose more than epsilon on noisy labels must already cost the gap.
    share = epsilon / (1 - rate)
    assert share * attacked + (1 - share) * safe - truth >= loss.sufficient_gap * (1 - 1e-9)


@pytest.mark.parametrize("kind", [Leaky, GeneralizedLinear, Perspectron, "smoothed error"])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("n_classes", [2, 4])
def test_gradient_matches_finite_differences(kind, container, n_classes):
    generator = np.random.default_rng(0)
    X = generator.normal(size=(40, 5)) * (generator.random((40, 5)) < 0.6)
    labels, centre = generator.integers(n_classes, size=40), generator.normal(size=5)
    iterate, batch, margin = Iterate.at_origin(n_classes, 5), np.arange(3, 40, 2), 0.8
    point = generator.normal(size=(len(iterate.w), 6)) / 2
    if kind == "smoothed error":
        loss = RowLoss(SMOOTHED_ERROR, margin, 0.0, 0.7, generator.normal(size=(n_classes,) * 2))
    else:
        loss = kind(0.2, 0.05, 0.5, 0.1).at_width(margin)

    def total(v):
        t = np.zeros((40, n_classes))
        t[:, -len(v) :] = ((X - centre) @ v[:, :5].T + v[:, 5]) / margin
        return margin * evaluate(loss, t[batch], labels[batch])[0]

    iterate.w[:], iterate.scalars[:, BIAS] = point[:, :5], point[:, 5]
    rows, gradient = PackedRows.of(container(X), labels), np.empty_like(iterate.w)
    slopes = batch_gradient(rows, batch, BatchSettings(loss, centre, 1.0, 16), iterate, gradient)
    moves = 1e-6 * np.eye(point.size).reshape(-1, *point.shape)
    expected = [(total(point + h) - total(point - h)) / 2e-6 for h in moves]
    assert_allclose(np.column_stack([gradient, slopes.sum(axis=0)]).ravel(), expected, atol=1e-6)


def test_with_no_radius_the_perspectron_takes_the_published_step():
    rate, t = 0.3, np.linspace(-4, 4, 20)
    for y in (-1, 1):
        loss, scores = Perspectron(rate, 0.05, 1.0, 0.1).at_width(1.0), np.c_[0 * t, t]
        slopes = evaluate(loss, scores, [y > 0] * len(t))[1][:, 1]
        assert_allclose(2 * slopes, ((1 - 2 * rate) * np.sign(t) - y) / (abs(t) + 1))


@pytest.mark.parametrize("bound", [0, 0.2, 0.45])
@pytest.mark.parametrize("band", [0, 0.5, 0.9])
def test_the_perspectrons_gradient_bounds_the_robust_error(bound, band):
    """⟨g, w − w*⟩ >= robust error − η on each row, whatever its leads and its chance of a flip."""
    generator = np.random.default_rng(0)
    t, flips = generator.uniform(-3, 3, 5000), generator.uniform(0, bound, 5000)
    true_lead = 1 + generator.exponential(size=5000) * generator.integers(2, size=5000)
    loss = Perspectron(bound, 0.05, 1 - band, 0.1).at_width(1.0)
    kept, flipped = (evaluate(loss, np.c_[0 * t, t], [y] * len(t))[1][:, 1] for y in (1, 0))
    robust_error = (1 - flips) * (t <= band) + flips * (-t <= band)
    product = ((1 - flips) * kept + flips * flipped) * (t - true_lead)
    assert (product >= robust_error - bound - 1e-12).all()


@pytest.mark.parametrize("n_classes", [2, 3, 7])
def test_uniform_flips_leave_no_gradient_beyond_the_margin(n_classes):
    rate, scores = 0.3, np.tile(np.r_[2.0, np.linspace(-1, 0.5, n_classes - 1)], (n_classes, 1))
    chances = np.r_[1 - rate, np.full(n_classes - 1, rate / (n_classes - 1))]
    loss = GeneralizedLinear(rate, 0.05, 0.5, 0.1).at_width(1.0)
    assert_allclose(chances @ evaluate(loss, scores, range(n_classes))[1], 0, atol=1e-12)


def test_the_smoothed_error_credits_only_a_class_that_wins_by_the_band():
    loss = RowLoss(SMOOTHED_ERROR, 1.0, 0.0, 8.0, np.array([[5.0, -1, -2], [0, 0, 0], [0, 0, 0]]))
    scores = np.array([[30, 0, 0], [0, 0, 800], [1, 0, -900]])
    assert_allclose([-evaluate(loss, t[None], [0])[0] for t in scores], [5, -2, 0], atol=0.005)


@pytest.mark.parametrize("surrogate", SURROGATES)
@pytest.mark.parametrize("p", [1, 1.5, 2, 3, np.inf])
def test_descent_reaches_the_optimum_that_cvxpy_finds(surrogate, p):
    X, y, _ = make_margin_data(300, 5, p=p, noise_rate=0.2, intercept=0.2, random_state=0)
    signs, problem = y.astype(float), NoisyLabelProblem(0.05, float(p), 0.1, surrogate, 0.05, True)
    table, labels = read_table(X), (y > 0).astype(np.intp)
    descent = MirrorDescent.start(problem, 0.2, table, 2, np.random.default_rng(0))
    descent.run(table, labels, passes=1000)

    w, b, leak = cp.Variable(5), cp.Variable(), descent.loss.leak
    t = cp.multiply(signs, X @ w + b) / problem.margin
    leaky = cp.maximum(leak * (1 - t), (1 - leak) * (1 - t))
    losses = leaky if surrogate == "leaky" else (0.5 - leak) * cp.huber(t) / 2 - t / 2
    problem = cp.Problem(cp.Minimize(cp.mean(losses)), [cp.norm(w, dual_exponent(p)) <= 1])
    optimum = problem.solve(solver=cp.CLARABEL)
    assert optimum - 1e-6 <= descent.objective(table, labels) <= optimum + 3e-3
