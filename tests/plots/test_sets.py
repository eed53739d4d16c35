"""Pictures of sets and verdicts show the geometry that can be worked out by hand."""

import itertools
import subprocess
import sys

import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.collections import PolyCollection
from matplotlib.path import Path
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial import ConvexHull
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import rerm
from rerm import plots
from tests.figures import drawn, legend_of, points_of

X, y = np.array([[1.0, 1.0], [3.0, 4.0], [5.0, 1.0]]), np.array([-1, 1, 1])
MODEL = ([1.0, 1.0], -4.5)  # the rows' margins are 2.5, 2.5 and 1.5
SHEAR = np.array([[3.0, -2.5], [0.5, 0.5]])
HULL = "convex hull of U(x)"


def polygons(ax, gid=None):
    sets = [c for c in ax.collections if isinstance(c, PolyCollection) and c.get_gid() == gid]
    return [path.vertices for collection in sets for path in collection.get_paths()]


def area(corners):
    across, up = (corners - corners[0]).T
    return abs(across @ np.roll(up, -1) - up @ np.roll(across, -1)) / 2


def disc(c, x):
    return x - c / np.linalg.norm(c)


@pytest.mark.parametrize(
    ("threat", "areas", "label"),
    [
        (rerm.Ball(0.5, 2), np.pi / 4, "U(x)"),
        (rerm.Ball(1, 1) & rerm.Bounds(upper=5), [2, 2, 1], "U(x)"),
        (rerm.Relative(0.1), 0.04 * X.prod(axis=1), "U(x)"),
        (lambda z, x: [cp.norm(SHEAR @ (z - x)) <= 1], np.pi / np.linalg.det(SHEAR), "U(x)"),
        (rerm.Ball(1.5, np.inf) & rerm.Integer([0]), 6, HULL),
        (rerm.Ball(1, 1, scale=[1, 0]) | rerm.Ball(2, 1, scale=[0, 1]), 4, HULL),
        (rerm.PointSet(lambda x: x + np.eye(2)), 0.5, HULL),
        (rerm.SupportSet(disc), np.pi, HULL),
        (rerm.Ball(0, 2), 0, "U(x)"),
    ],
    ids=["disc", "clipped", "relative", "shift", "integer", "union", "points", "callback", "x"],
)
def test_an_outline_has_the_area_of_its_hull_and_only_convex_sets_are_filled(threat, areas, label):
    ax = plots.plot_sets(X, y, threat)
    assert_allclose([area(corners) for corners in polygons(ax)], areas, rtol=0.01)
    [sets] = drawn(ax, label)
    assert (sets.get_facecolor()[0, 3] > 0) == (label == "U(x)")
    corners = np.vstack(polygons(ax))
    assert (corners.min(axis=0) > [ax.get_xlim()[0], ax.get_ylim()[0]]).all()
    assert (corners.max(axis=0) < [ax.get_xlim()[1], ax.get_ylim()[1]]).all()


def test_features_in_very_different_units_are_both_resolved():
    scale = np.array([1e-4, 1e6])
    ax = plots.plot_sets(X * scale, y, rerm.Ball(1, 2, scale=scale))
    assert_allclose([area(corners / scale) for corners in polygons(ax)], np.pi, rtol=0.01)
    assert ax.get_aspect() == "auto"


def test_the_dots_of_a_set_that_is_not_convex_are_members(either_route):
    ax = plots.plot_sets(X[:1], None, rerm.Ball(2.3, 2) & rerm.Integer([0, 1]))
    members = [m for m in itertools.product(range(-2, 3), repeat=2) if np.hypot(*m) <= 2.3]
    assert {tuple(move) for move in points_of(ax, "points of U(x)") - X[0]} <= set(members)
    assert area(polygons(ax)[0]) == pytest.approx(ConvexHull(members).volume)
    # Whole numbers under a curved budget leave a solver's bounds apart.
    assert (HULL if either_route else f"{HULL}:\nonly the part that was found") in legend_of(ax)


def test_an_unbounded_set_covers_what_it_should_of_the_frame():
    ax = plots.plot_sets(X[:2], None, lambda z, x: [z[0] + z[1] <= x[0] + x[1] + 0.5])
    assert "U(x), unbounded" in legend_of(ax)
    low, high = np.transpose([ax.get_xlim(), ax.get_ylim()])
    probes = np.random.default_rng(0).uniform(low, high, (300, 2))
    for x, corners in zip(X, polygons(ax), strict=False):
        assert_array_equal(Path(corners).contains_points(probes), probes.sum(1) <= x.sum() + 0.5)


def test_an_unbounded_set_that_takes_no_limits_is_not_passed_off_as_whole():
    ax = plots.plot_sets(X, y, rerm.PointSet(lambda x: [x + 1]).then(rerm.IncreaseOnly([0, 1])))
    assert f"{HULL}:\nonly the part that was found" in legend_of(ax)
    assert all((corners >= x).all() for x, corners in zip(X, polygons(ax), strict=True))


@pytest.mark.parametrize("kind", [np.array, sparse.csr_array, pd.DataFrame, np.ndarray.tolist])
def test_verdicts_attacks_and_the_boundary(kind):
    _, given = plt.subplots()
    ax = plots.plot_verdicts(MODEL, kind(X), y, rerm.Ball(1, np.inf), ax=given)
    assert ax is given
    assert ax.get_title() == "2 of 3 rows robust"
    [attacked] = polygons(ax, "attacked")
    assert_allclose([attacked.min(axis=0), attacked.max(axis=0)], [[4, 0], [6, 2]])
    assert len(polygons(ax, "robust")) == 2
    assert_allclose(points_of(ax, "attack"), [[4, 0]])
    assert_allclose(points_of(ax, "boundary")[:2].sum(axis=1), 4.5)
    [side] = drawn(ax, "predicted 1")
    assert Path(side.get_xy()).contains_points(X).tolist() == [False, True, True]


def test_unknown_and_unchecked_rows_do_not_look_robust():
    ax = plots.plot_verdicts(MODEL, X, y, rerm.SupportSet(disc))
    assert ax.get_title() == "3 of 3 rows robust, 3 of them unchecked"
    assert (len(polygons(ax, "robust")), len(polygons(ax, "robust, unchecked"))) == (0, 3)

    single = rerm.LinearModel(np.float32([1, 1]), np.float32(-4.5))
    ax = plots.plot_verdicts(single, X, y, rerm.Ball(0.75 - 1e-9, np.inf))
    assert {"robust (2)", "unknown (1)"} <= set(legend_of(ax))


@pytest.mark.parametrize(
    "model", [make_pipeline(StandardScaler(), LogisticRegression()), MultinomialNB()], ids=repr
)
def test_borders_between_three_classes_are_where_the_best_two_tie(model):
    rows = pd.DataFrame([[1, 9], [2, 8], [5, 5], [6, 6], [9, 1], [8, 2]], columns=["u", "v"])
    model.fit(rows, list("aabbcc"))
    ax = plots.plot_verdicts(model, rows, list("aabbcc"), rerm.Ball(0.1, np.inf))
    line = points_of(ax, "boundary")
    middles = (line[1:] + line[:-1]) / 2
    middles = pd.DataFrame(middles[~np.isnan(middles[:, 0])], columns=rows.columns)
    chances = np.sort(model.predict_proba(middles), axis=1)
    assert len(chances) >= 2
    assert_allclose(chances[:, -1], chances[:, -2], rtol=1e-6)


def test_users_text_is_never_mathematics():
    names, labels = [r"$\nonsense{$", "from $1 to $2"], ["_$^$", "$a_$", "$a_$"]
    model = rerm.LinearModel(*MODEL, classes=labels[:2], feature_names=names)
    ax = plots.plot_verdicts(model, X, labels, rerm.Frozen(names[0]) & rerm.Ball(1, 1))
    curves = plots.plot_certified_accuracy({"_$^$": model}, X, labels, 2)
    plots.plot_attack(model, X, labels, rerm.Ball(9, 1), row=0, shape=(1, 2))
    plt.show()  # none of this text parses as mathematics, so it would raise
    assert ax.get_ylabel() == r"from \$1 to \$2"
    assert legend_of(curves) == [r"_\$^\$"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"X": np.ones((3, 3))}, "X has 3 feature"),
        ({"X": [1, 2]}, r"shape \(rows, features\)"),
        ({"X": [[1, "a"]] * 3}, "not a real number"),
        ({"X": np.full((3, 2), np.nan)}, "NaN in row 0"),
        ({"y": [1, 1]}, "each of 3 rows"),
        ({"y": [1, None, 1]}, "no label in row 1"),
        ({"X": np.ones((11, 2)), "y": range(11)}, "11 classes"),
        ({"threat": rerm.Bounds(0, 2)}, "Row 1"),
        ({"ax": "left"}, "one Matplotlib Axes"),
    ],
)
def test_bad_input_is_named_and_leaves_no_figure(arguments, message):
    with pytest.raises(rerm.InputError, match=message):
        plots.plot_sets(**{"X": X, "y": y, "threat": rerm.Ball(1, 1), **arguments})
    assert not plt.get_fignums()


def test_matplotlib_is_optional():
    script = """
import inspect, sys, rerm
dir(rerm), rerm.Certificate, rerm.Solution
assert "matplotlib" not in sys.modules
sys.modules["matplotlib"] = None
assert "plots" not in dir(rerm)
try:
    rerm.plots
except ImportError as error:
    print(isinstance(error, rerm.RermError), error)
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert run.stdout == "True rerm.plots needs an extra: pip install 'rerm[plot]'.\n"
