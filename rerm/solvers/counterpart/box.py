"""The drop over a box."""

from dataclasses import dataclass
from typing import final

import cvxpy as cp
import numpy as np
from scipy import sparse

from rerm.numerics.arrays import Floats, Indices, Mask, Sparse
from rerm.solvers.counterpart.moves import Direction, Expression, Moves, at_rows, by_row


@final
@dataclass(frozen=True)
class BoxMoves(Moves):
    """A box of moves with centre m and half-widths h, whose drop is ⟨h, |c|⟩ − ⟨m, c⟩.

    Most rows have the same m and h in most features: under clipped ℓ∞, wherever a pixel is 0. That
    usual box is written once, and each row holds only its difference from it, which is sparse.
    ⟨m, c⟩ joins the score ⟨x, c⟩, so a difference in m takes room only where x `is_zero`.
    """

    limits: Floats
    is_zero: Mask

    def drop(self, direction: Direction, rows: Indices, signs: Floats) -> Expression:
        limits = at_rows(self.limits, rows)
        if (is_infinite := limits == np.inf).any():
            for sign in np.unique(signs):
                unlimited = at_rows(is_infinite, np.flatnonzero(signs == sign)).any(axis=0)
                direction.require_bounded(unlimited if sign > 0 else unlimited[::-1])
            limits = np.where(is_infinite, 0.0, limits)  # no move that way lowers the score now
        if not len(features := np.flatnonzero(limits.any(axis=(0, 1)))):
            return cp.Constant(0.0)
        down, up = limits[:, 0, features] / 2, limits[:, 1, features] / 2
        width, widths = _usual_and_rest(up + down)
        centre, centres = _usual_and_rest(up - down, at_rows(self.is_zero, rows)[:, features])
        c, drop = direction.c[features], cp.Constant(0.0)
        # A row may be narrower than is usual, and CVXPY's rules refuse a negative multiple of |c|.
        sizes = direction.sizes(features) if width.any() and widths.nnz else cp.abs(c)
        if width.any() or centre.any():
            sides, index = np.unique(signs if centre.any() else 0 * signs, return_inverse=True)
            usual = sparse.csr_array(-np.outer(sides, centre)) @ c
            if width.any():
                usual += sparse.csr_array(np.tile(width, (len(sides), 1))) @ sizes
            drop = by_row(usual, index, np.ones(1))
        if widths.nnz:
            drop = drop + widths @ sizes
        if centres.nnz:
            drop = drop - (sparse.diags_array(signs) @ centres) @ c
        return drop


def _usual_and_rest(values: Floats, counts: Mask | bool = True) -> tuple[Floats, Sparse]:
    """Write rows as a usual row plus a matrix, with the fewest nonzeros where a cell `counts`."""
    if len(values) == 1:
        return values[0], sparse.csr_array(values.shape)
    ordered = np.sort(np.where(counts, values, np.nan), axis=0)  # no NaN equals the one before it
    is_first = np.diff(ordered, axis=0, prepend=np.nan) != 0
    ranks = np.arange(len(values))[:, None]
    repeats = ranks - np.maximum.accumulate(ranks * is_first, axis=0)
    mode = ordered[repeats.argmax(axis=0), np.arange(values.shape[1])]
    usual = np.where(repeats.max(axis=0) > ((values == 0) & counts).sum(axis=0) + 1, mode, 0.0)
    return usual, sparse.csr_array(values - usual)
