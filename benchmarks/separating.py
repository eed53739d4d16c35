"""A robust separator against the linear programme that one would derive by hand."""

from functools import partial

import highspy
import numpy as np
from scipy import sparse

import rerm
from benchmarks.data import clipped_box, mnist
from benchmarks.harness import Job

_RADIUS = 0.1


def box_margins(X, y, radius):
    """Return M with worst-case margins M @ (w⁺, w⁻, t⁺, t⁻, b), given t± = radius · Σw±.

    A pixel at 0 can only rise, and costs radius · |w| if that hurts. Moving that common cost into
    the scalars t⁺ and t⁻ keeps the rows as sparse as X.
    """
    lowest, highest = np.maximum(X - radius, 0), np.minimum(X + radius, 1) - radius
    positive = (y > 0)[:, None]
    plus, minus = np.where(positive, lowest, -highest), np.where(positive, -highest, lowest)
    scalars = np.column_stack([-1.0 * (y < 0), -1.0 * (y > 0), y])
    return sparse.csr_array(np.hstack([plus, minus, scalars]))


def hand_derived_lp(X, y, algorithm, cost):
    """Find w⁺, w⁻ >= 0 and b with every worst-case margin at least 1."""
    rows, features = X.shape
    totals = np.hstack([np.kron(np.eye(2), np.full(features, _RADIUS)), -np.eye(2, 3)])
    A = sparse.vstack([box_margins(X, y, _RADIUS), sparse.csr_array(totals)], "csr")
    width = A.shape[1]
    solver = highspy.Highs()
    solver.setOptionValue("output_flag", False)
    solver.setOptionValue("solver", algorithm)
    solver.addVars(width, np.append(np.zeros(width - 1), -np.inf), np.full(width, np.inf))
    solver.changeColsCost(2, np.array([width - 3, width - 2], dtype=np.int32), np.full(2, cost))
    sides = np.append(np.ones(rows), [0, 0]), np.append(np.full(rows, np.inf), [0, 0])
    solver.addRows(rows + 2, *sides, A.nnz, A.indptr[:-1], A.indices, A.data)
    solver.run()
    found = np.array(solver.getSolution().col_value)
    return found[:features] - found[features : 2 * features], found[-1]


def jobs():
    X, y = mnist(0, 1)
    threat = clipped_box(_RADIUS)
    yield Job(
        "a separator for MNIST 0 v 1, clipped ℓ∞",
        lambda: rerm.find_separator(X, y, threat),
        {
            f"sparse LP in HiGHS, {algorithm}, {aim}": partial(
                hand_derived_lp, X, y, algorithm, cost
            )
            for algorithm in ("simplex", "ipm")
            for aim, cost in (("any point", 0.0), ("least ℓ1", 1.0))
        },
        3,
        lambda ours, model: (
            ours.status == "separated" and rerm.certify_model(model, X, y, threat).robust.all()
        ),
    )
