"""The solutions of the course's exercises are right. The site's build runs the rest of the code."""

from pathlib import Path
from types import SimpleNamespace

import cvxpy as cp
import jupytext
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import linprog, minimize_scalar

from tests.figures import without_windows

LESSONS = sorted((Path(__file__).parents[1] / "examples" / "course").glob("*.py"))


def erm(e):
    assert e.library.objective_ - 0.02 < e.bound <= e.library.objective_

    def worst_error(w):
        return np.mean((np.abs(w * e.bills[:, 0] - e.tips) + 0.3 * abs(w) * e.bills[:, 0]) ** 2)

    best = minimize_scalar(worst_error, bounds=(0, 1), options={"xatol": 1e-8}).x
    assert_allclose([e.slope, e.regressor.coef_[0]], best, atol=1e-3)
    assert best < 0.95 * (e.bills[:, 0] @ e.tips) / np.sum(e.bills**2)  # least squares


def oracles(e):
    for row in range(5):
        x, c, intercept = e.X[row], e.y[row] * e.w, e.y[row] * e.b
        # The variables are each feature's rise, and then each one's fall.
        bounds = [(0, limit) for limit in np.minimum(0.4, [*1 - x, *x])]
        gains, spent, clean = np.concatenate([c, -c]), np.ones(128), c @ x + intercept
        margin = clean + linprog(gains, [spent], [3], bounds=bounds).fun
        assert c @ e.minimize(c, x) + intercept == pytest.approx(margin)
        assert e.radii[row] == pytest.approx(linprog(spent, [gains], [-clean], bounds=bounds).fun)
    assert not e.trusted.checked.any()


def ellipsoid(e):
    def least(c):
        move = cp.Variable(len(c))
        return cp.Problem(cp.Minimize(c @ move), e.threat(move, 0)).solve(cp.CLARABEL)

    robust = e.X @ e.w5 + e.b5 + least(e.w5) > 0
    assert 10 < robust.sum() < 30
    assert_array_equal(e.own_verdicts, np.where(robust, "robust", "attacked"))
    assert_array_equal(e.black_box.robust, robust[:5])
    assert least(e.w) - 1e-4 <= e.lower <= least(e.w) <= e.upper + 1e-7 <= least(e.w) + 1e-4


def rerm(e):
    angles = np.linspace(0, 2 * np.pi, 400_000)
    clean = e.y * (np.column_stack([np.cos(angles), np.sin(angles)]) @ e.X.T)
    widest = (clean - 0.3 - 0.3 * np.abs(e.X[:, 0])).min(axis=1).max()
    assert_allclose([e.gamma, e.widest.margin], widest, atol=5e-5)

    for signed in e.points:
        assert (np.abs(signed - e.y[:, None] * e.X) @ [1 / 0.6, 1]).min() <= 1.25 + 1e-9
    assert e.weights.min() >= 0
    assert_allclose([e.weights.sum(), *e.weights @ e.points], [1, 0, 0], atol=1e-9)
    assert e.refusal.status == "inseparable"


def necessity(e):
    (linear, square), intercept = e.dip
    assert (np.polyval([square, linear, intercept], [-0.4, 0, 0.4]) > 0).all()
    assert e.certificate.attacked.all()
    assert_allclose(e.certificate.adversarial[0], [0.2, 0.04], atol=1e-3)
    assert_allclose(list(e.powers.values()), [1, 2, 3], atol=0.45)


def label_noise(e):
    assert max(e.errors[0.05], e.errors[0.2]) <= 0.15
    assert min(e.errors[0], e.errors[0.025], e.errors[0.3]) > 0.3
    distances = e.y_round[50_000:] * (e.X_round[50_000:] @ e.w_round) / np.linalg.norm(e.w_round)
    assert 1 - e.held_out.robust_accuracy == pytest.approx(np.mean(distances <= 0.05))
    assert np.mean(distances <= 0.05) <= 0.25


@pytest.mark.parametrize("lesson", LESSONS, ids=lambda path: path.stem)
def test_the_solutions_are_right(lesson):
    cells = [cell for cell in jupytext.read(lesson).cells if cell.cell_type == "code"]
    tags = [cell.metadata.get("tags") for cell in cells]
    assert tags.count(["solution"]) == 2
    code = [cell.source for cell, tag in zip(cells, tags, strict=True) if tag != ["drawing"]]
    names = {"__name__": "__main__"}
    with without_windows():
        exec(compile("\n".join(code), lesson.name, "exec"), names)
    globals()[lesson.stem.split("_", 1)[1]](SimpleNamespace(**names))
