"""`robust_margins`: scores less their drops, against one rival class or the best of several."""

from collections.abc import Mapping
from itertools import combinations
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from rerm.numerics.arrays import Indices, Sparse
from rerm.oracles.canonical.trees import cvxpy_guard
from rerm.sets.base import Threat, as_set
from rerm.solvers.counterpart.arguments import read_classes, read_rows, read_weights
from rerm.solvers.counterpart.moves import Direction, Expression, Moves, as_vector
from rerm.solvers.counterpart.reading import read_moves


def robust_margins(
    w: Any,
    b: Any,
    X: Any,
    y: Any,
    threat: Threat,
    *,
    row_data: Mapping[str, Any] | None = None,
    classes: Any = None,
) -> tuple[cp.Expression, list[cp.Constraint]]:
    """Write each row's worst-case margin as a CVXPY expression, for use in your own problem.

    The margin is the minimum over z in U(x) of ±(⟨w, z⟩ + b). With several classes, it is that of
    the true class's score less the best rival's. Duality turns the minimum into a maximum over
    further variables, so a problem that rewards large margins is solved exactly.

    Parameters
    ----------
    w : affine expression or array of shape (n_features,) or (n_classes, n_features)
    b : affine expression or array of shape () or (n_classes,)
    X : array, DataFrame or sparse matrix of shape (n_rows, n_features), or a stack of images
        It holds only numbers.
    y : array of shape (n_rows,), or one-hot of shape (n_rows, n_classes)
    threat : set, or function (z, x) -> CVXPY constraints
        Its `cp.Parameter`s are read now. Any `cp.Variable` in it is the adversary's to choose.
    row_data : dict of arrays of shape (n_rows,) or (n_rows, length), optional
        A value or a vector for each row, for the threat functions with a parameter of that name.
    classes : sequence, optional
        The label of each row of w, or the negative and the positive label if w is a vector. By
        default they are y's labels in sorted order. If y lacks some, they are 0 (or −1) and 1 for
        a vector, and 0, 1, 2, … for a matrix.

    Returns
    -------
    margins : concave expression of shape (n_rows,)
        Under the constraints it is never above the true margins, and it can reach them all at
        once. After a solve, a row that the problem does not press on may be left lower.
    constraints : list
        Add them all to the problem. If a set is unbounded, they keep w where its margin is finite.

    Raises
    ------
    DeclarationError
        If the set has no exact counterpart, as with a black box and most sets of whole numbers.
        `RobustClassifier` trains against those.
    """
    table, threat = read_rows(X, row_data), as_set(threat)
    with cvxpy_guard(threat):
        w, b = read_weights(w, b, table.features)
        labels = read_classes(y, table, classes, w.size // table.features.visible)
        moves = read_moves(threat, table, labels)
        rows = sparse.csr_array(table.block(slice(None))[:, : table.features.visible], copy=True)
        return (_two_classes if w.ndim == 1 else _many_classes)(w, b, rows, labels.positions, moves)


def _two_classes(
    w: Expression, b: Expression, X: Sparse, positions: Indices, moves: Moves
) -> tuple[Expression, list[cp.Constraint]]:
    direction, signs = Direction(w), 2.0 * positions - 1
    drop = moves.drop(direction, np.arange(len(signs)), signs)
    return cp.multiply(signs, X @ w + b) - drop, direction.constraints


def _many_classes(
    w: Expression, b: Expression, X: Sparse, positions: Indices, moves: Moves
) -> tuple[Expression, list[cp.Constraint]]:
    """A pair of classes has one direction, which serves the rows of both."""
    count, classes = len(positions), w.shape[0]
    drops, cells, constraints = [], [], []
    for first, second in combinations(range(classes), 2):
        if len(rows := np.flatnonzero((positions == first) | (positions == second))):
            direction, is_first = Direction(w[first] - w[second]), positions[rows] == first
            drops.append(as_vector(moves.drop(direction, rows, 2.0 * is_first - 1), len(rows)))
            cells.append(rows * classes + np.where(is_first, second, first))
            constraints += direction.constraints
    scores = cp.vec(X @ w.T, order="C") + b[np.tile(np.arange(classes), count)]
    rivals = np.concatenate(cells)
    raised = scores[np.sort(rivals)] + cp.hstack(drops)[np.argsort(rivals)]
    best = cp.max(cp.reshape(raised, (count, classes - 1), order="C"), axis=1)
    return scores[np.arange(count) * classes + positions] - best, constraints
