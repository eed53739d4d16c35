"""Splitting a conic set into independent parts, where that lets rows share more of its dual.

Take a ball on the numbers and a rule for each categorical variable. Few rows agree in all of them,
but all agree in the ball, and the rows with the same level agree in that level's rule.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from rerm.numerics.arrays import Indices, Mask
from rerm.numerics.cones import ConeProduct
from rerm.solvers.counterpart.conic import ConicMoves
from rerm.solvers.counterpart.moves import distinct, picking

_MOST_PARTS = 32  # since each costs CVXPY a few expressions to compile


def independent_parts(moves: ConicMoves) -> Iterator[ConicMoves]:
    """Yield sets whose drops add up to that of `moves`, in which every row has the same A."""
    of_rows, of_columns = _components(moves)
    of_features = of_columns[: moves.limits.shape[2]]
    groups: dict[bytes, list[int]] = {}
    for component in np.unique(of_features[moves.limits.any(axis=(0, 1))]):
        limits = moves.limits[:, :, of_features == component]
        first, index = distinct(moves.b[:, of_rows == component], limits)
        key = index.tobytes()  # components go together if the same rows agree in them
        is_apart = 2 * len(first) <= len(index) and (key in groups or len(groups) < _MOST_PARTS)
        groups.setdefault(key if is_apart else b"", []).append(component)
    for components in groups.values():
        yield _restricted(moves, np.isin(of_rows, components), np.isin(of_features, components))


def _components(moves: ConicMoves) -> tuple[Indices, Indices]:
    """Number the components of the graph of cones and variables, for A's rows and its columns."""
    cone_of_row = moves.cones.cone_of_row
    count = int(cone_of_row.max()) + 1
    links = picking(cone_of_row, count).T @ abs(moves.matrices[0])
    labels = connected_components(sparse.block_array([[None, links], [links.T, None]]))[1]
    return labels[cone_of_row], labels[count:]


def _restricted(moves: ConicMoves, rows: Mask, features: Mask) -> ConicMoves:
    matrices = np.empty(len(moves.b), dtype=object)
    matrices.fill(moves.matrices[0][np.flatnonzero(rows)])
    kept = (replace(part, count=int(rows[span].sum()) // part.size) for part, span in moves.cones)
    limits = np.where(features, moves.limits, 0.0)
    return ConicMoves(matrices, moves.b[:, rows], limits, ConeProduct(tuple(kept)))
