"""Pictures of methods at work, of curves and of images."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.path import Path
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

import rerm
from rerm import plots
from tests.figures import drawn, legend_of, points_of

X = np.array([[-2.4, -3.0], [-0.2, -0.9], [2.6, -1.3], [-2.4, 0.8], [-1.0, 0.2], [2.7, 2.7]])
y = np.repeat([-1, 1], 3)
BOX, WIDE_BOX = rerm.Ball(0.2, np.inf), rerm.Ball(0.9, np.inf)


@pytest.fixture(scope="module")
def ellipsoid():
    return rerm.find_separator(X, y, BOX, method="ellipsoid", fit_intercept=False)


def test_a_panel_shows_its_round_and_the_last_the_outcome():
    solution = rerm.find_separator(X, y, rerm.Relative(0.3), max_margin=True)
    first, model = solution.history[0], solution.model
    [[one, two, outcome]] = plots.plot_rounds(solution, X, y, rerm.Relative(0.3), rounds=[0, 1])
    assert_allclose(points_of(one, "boundary")[:2] @ first.coef, -first.intercept, atol=1e-9)
    assert_array_equal(points_of(one, "this round's cutting planes"), first.points)
    assert_array_equal(points_of(two, "earlier cutting planes"), first.points)
    assert_allclose(model.decision_function(points_of(outcome, "boundary")[:2]), 0, atol=1e-9)
    assert outcome.get_title() == f"Separated after {len(solution.history)} rounds"


def test_no_separator_is_ever_outside_an_ellipse_or_ruled_out(ellipsoid):
    rounds = range(len(ellipsoid.history))
    grid = plots.plot_rounds(ellipsoid, X, y, BOX, rounds=rounds)
    assert grid.shape == (2, len(rounds) + 1)
    W = np.random.default_rng(0).uniform(-0.3, 0.3, (2000, 2))
    margins = (y * (W @ X.T)).min(axis=1) - 0.2 * np.abs(W).sum(axis=1)
    separators = W[margins > 1e-3]
    assert len(separators) > 10
    for ax, round_ in zip(grid[1], ellipsoid.history, strict=False):
        [ellipse] = drawn(ax, "weights in question")
        assert Path(ellipse.get_xy()).contains_points(separators).all()
        assert len(drawn(ax, "ruled out")) == len(round_.rows)
        for cut in drawn(ax, "ruled out"):
            wrong = y[round_.rows[0]] * (W @ round_.points[0]) < 0
            assert_array_equal(Path(cut.get_xy()).contains_points(W), wrong)


def test_with_an_intercept_the_ellipsoid_is_a_shadow_with_no_cut():
    solution = rerm.find_separator(X, y, BOX, method="ellipsoid", max_margin=True)
    _, axes = plt.subplots(2, 4)
    assert_array_equal(plots.plot_rounds(solution, X, y, BOX, axes=axes), axes)
    [shadow] = drawn(axes[1, 2], "weights in question,\nwith some intercept")
    last = solution.history[-1]
    reach = np.sqrt(np.diag(last.ellipsoid @ last.ellipsoid.T))[:2]
    assert_allclose(shadow.get_xy().max(axis=0) - last.coef, reach, rtol=1e-3)
    assert not any(drawn(ax, "ruled out") for ax in axes.flat)


def test_an_outcome_is_not_overstated():
    with pytest.warns(ConvergenceWarning):
        stopped = rerm.find_separator(X, y, BOX, method="ellipsoid", max_iter=1)
    assert plots.plot_rounds(stopped, X, y, BOX)[0, -1].get_title() == "Undecided after 1 round"
    box = rerm.SupportSet(lambda c, x: x - 0.2 * np.sign(c))
    [[outcome]] = plots.plot_rounds(rerm.find_separator(X, y, box), X, y, box, rounds=[])
    assert outcome.get_title().endswith("(unchecked)")


def test_an_animation_has_a_frame_for_each_round_and_the_outcome(ellipsoid, tmp_path):
    animation = plots.animate_rounds(ellipsoid, X, y, BOX, rounds=[0, 1], seconds_per_round=0.5)
    animation.save(tmp_path / "rounds.gif", writer="pillow", dpi=40)
    with Image.open(tmp_path / "rounds.gif") as gif:
        assert (gif.n_frames, gif.info["duration"]) == (3, 500)


def test_the_means_of_a_witness_meet():
    solution = rerm.find_separator(X, y, WIDE_BOX)
    witness = solution.witness
    means = points_of(plots.plot_witness(solution, X, y, WIDE_BOX), "mean of both classes")
    assert_allclose(means, [witness.weights @ witness.points] * 2, atol=1e-6)


def test_without_an_intercept_they_share_a_ray():
    rows, labels = [[1, 1], [3, 3]], [-1, 1]
    solution = rerm.find_separator(rows, labels, BOX, fit_intercept=False)
    ax = plots.plot_witness(solution, rows, labels, BOX)
    near, far = points_of(ax, "mean of a class")
    assert_allclose(near / np.linalg.norm(near), far / np.linalg.norm(far), atol=1e-5)
    assert_allclose(points_of(ax, "ray from the origin"), [[0, 0], far])


def test_a_replay_refuses_what_it_cannot_show(ellipsoid):
    wide = rerm.find_separator(np.eye(3), [0, 1, 1], BOX)
    for call, message in [
        (lambda: plots.plot_witness(ellipsoid, X, y, BOX), "separated, so it has no witness"),
        (lambda: plots.plot_rounds(ellipsoid, X + 1, y, BOX), "for other rows"),
        (lambda: plots.plot_rounds(ellipsoid, X[2:4], y[2:4], BOX), "for other rows"),
        (lambda: plots.plot_rounds(ellipsoid, X, y, BOX, rounds=[99]), "positions in the history"),
        (lambda: plots.plot_rounds(ellipsoid, X, y, BOX, rounds=3), "a list of positions"),
        (lambda: plots.plot_rounds(ellipsoid, X, y, BOX, axes=[1]), "2 rows of 4"),
        (lambda: plots.plot_rounds(ellipsoid.model, X, y, BOX), "from find_separator"),
        (lambda: plots.plot_rounds(wide, X, y, BOX), "has 3 feature"),
    ]:
        with pytest.raises(rerm.InputError, match=message):
            call()


def height(curve, radius):
    return curve[np.searchsorted(curve[:, 0], radius, side="right") - 1, 1]


def test_an_accuracy_curve_is_the_share_of_margins_above_the_dual_norm():
    models = {"flat": np.array([0.0, 1.0]), "wrong": np.array([1.0, 0.5])}
    ax = plots.plot_certified_accuracy({name: (w, 0) for name, w in models.items()}, X, y, "inf")
    assert (legend_of(ax), ax.get_xlabel()) == (["flat", "wrong"], "ℓ∞ radius")
    for name, w in models.items():
        for radius in np.random.default_rng(0).uniform(*ax.get_xlim(), 50):
            expected = np.mean(y * (X @ w) > radius * np.abs(w).sum())
            assert height(points_of(ax, name), radius) == pytest.approx(expected)


@pytest.mark.solver_routes
def test_an_accuracy_curve_counts_only_what_is_proven():
    # Every row starts out right, and no move is allowed, but this oracle is the user's own.
    ax = plots.plot_certified_accuracy(([0, 1], 0), X, y, 2, within=rerm.SupportSet(lambda c, x: x))
    assert legend_of(ax) == ["certified (6 rows unchecked)"]

    # The nearest mistake is at (1, 1), but the relaxation has one at (0.6, 0.6).
    ax = plots.plot_certified_accuracy(
        ([-1, -1], 1.2), [[0, 0]], [1], 2, within=rerm.Integer([0, 1])
    )
    assert "neither proven nor attacked" in legend_of(ax)
    assert height(ax.lines[0].get_xydata(), np.sqrt(2)) == 0


def test_an_accuracy_curve_may_count_changes():
    # Each change takes at most 1 off a margin, so these rows fall to one, two and three.
    rows, within = np.outer([0.2, 0.5, 0.9], np.ones(3)), rerm.Ball(1, np.inf)
    ax = plots.plot_certified_accuracy((np.ones(3), 0), rows, [1, 1, 1], 0, within=within)
    assert (legend_of(ax), ax.get_xlabel()) == (["certified"], "ℓ0 radius")
    heights = [height(points_of(ax, "certified"), changes) for changes in (0.5, 1.5, 2.5, 3.1)]
    assert heights == pytest.approx([1, 2 / 3, 1 / 3, 0])


def test_the_gap_of_an_estimator_is_that_of_a_fit_stopped_there():
    options = {"threat": rerm.Ball(0.5, 2), "method": "projected_gradient"}
    full = rerm.RobustClassifier(**options).fit(X, y)
    with pytest.warns(ConvergenceWarning):
        early = rerm.RobustClassifier(**options, max_iter=7).fit(X, y)
    curve = points_of(plots.plot_convergence(full), "proven gap")
    assert len(curve) == full.n_iter_
    assert_allclose(curve[6], [7, early.gap_ / full.objective_])


def test_the_gap_of_a_separator_bounds_its_distance_from_the_widest_margin():
    rows, labels = [[-1.0, 0.0], [-1.0, 3.0], [2.0, 1.0]], [-1, -1, 1]  # the widest is 1.5 − 0.2
    solution = rerm.find_separator(rows, labels, BOX, method="ellipsoid", max_margin=True)
    gaps = points_of(plots.plot_convergence(solution), "proven gap")[:, 1]
    best = np.maximum.accumulate([r.margin if r.widening else 0 for r in solution.history])
    shown = ~np.isnan(gaps)
    assert (gaps[shown] >= 1 - best[shown] / 1.3 - 1e-9).all()
    assert gaps[-1] <= 1e-5


def test_a_closed_gap_is_marked_and_unlike_gaps_are_not_mixed(ellipsoid):
    refusal = rerm.find_separator(X, y, WIDE_BOX)
    assert "proven gap: 0, to rounding" in legend_of(plots.plot_convergence(refusal))
    fit = rerm.RobustRegressor(BOX).fit(X, y)
    for runs, message in [
        ({"a": ellipsoid, "b": fit}, "different things"),
        (rerm.RobustClassifier(), "has been fitted"),
        ([fit, fit], "a dict of several"),
        ({}, "a dict of several"),
    ]:
        with pytest.raises(rerm.InputError, match=message):
            plots.plot_convergence(runs)


IMAGES, WEIGHTS = np.array([[0.0] * 6, [1, 0, 0.5, 0, 0, 0]]), np.array([1.0, -1, 1, 1, -1, 1])


@pytest.mark.parametrize("kind", [np.array, sparse.coo_matrix])
@pytest.mark.parametrize(
    ("radius", "title"),
    [
        (0.5, "Attack\npredicted -1"),
        (0.25, "Attack\na tie"),
        (0.1, "Robust: its worst point\npredicted 1"),
    ],
)
def test_an_image_and_its_worst_point_share_a_scale(kind, radius, title):
    threat = rerm.Ball(radius, np.inf)
    axes = plots.plot_attack((WEIGHTS, 0), kind(IMAGES), [-1, 1], threat, row=-1, shape=(2, 3))
    before, after, change = (ax.images[0].get_array().ravel() for ax in axes)
    assert_allclose(change, -radius * WEIGHTS)
    assert_allclose(after - before, change / np.ptp([IMAGES[1], IMAGES[1] + change]))
    assert [ax.get_title() for ax in axes[:2]] == ["Row 1, class 1\npredicted 1", title]


def test_a_change_of_colour_does_not_cancel_and_bad_images_are_refused():
    arguments = ([1, -1, 0, 0, 0, 0], 0), IMAGES, [-1, 1], rerm.Ball(0.1, 2)
    axes = plots.plot_attack(*arguments, row=1, shape=(1, 2, 3))
    assert_allclose(np.abs(axes[2].images[0].get_array()), [[0.1 / np.sqrt(2), 0]])
    for options, message in [
        ({"row": 2}, "from 0 to 1"),
        ({"shape": (2, 2)}, "picture of 6 features"),
        ({"shape": (1, 3, 2)}, "for colour"),
    ]:
        with pytest.raises(rerm.InputError, match=message):
            plots.plot_attack(*arguments, **{"row": 0, "shape": (2, 3), **options})
