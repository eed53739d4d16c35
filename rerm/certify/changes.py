"""Undoing the changes that do not help an attack, such as a solver's noise."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, final

import numpy as np
from scipy import sparse

from rerm.data.blocks import row_blocks
from rerm.errors import SolverError
from rerm.models.job import Job
from rerm.numerics.arrays import Floats, Indices, Mask, Matrix
from rerm.oracles.interface import Route
from rerm.proofs.sparse_rows import BLOCK_CELLS, csr_of
from rerm.runtime.clock import Clock

if TYPE_CHECKING:
    from rerm.certify.sample import Sample

_NOISE = 1e-7  # a solver's change is noise if it lowers the margin by less than this share of all
_MOST_TRIES = 64  # columns of one row that are put back one by one


@final
@dataclass(frozen=True)
class UnhelpfulChanges:
    """Puts back the columns of a point that do not lower its margin, if it stays in its set.

    A column's features are its own, its hidden indicators, and its images.
    """

    job: Job
    sample: "Sample"

    def undo(
        self, rows: Indices, X: Floats, Z: Floats, attacked: Mask, spare: Floats | None = None
    ) -> Floats:
        """Return the points Z of the rows X, or Z itself if nothing changes.

        Those that are `attacked` remain attacks. The least helpful changes go too, as long as
        together they lower a margin by no more than it has to `spare`.
        """
        positions, route = self.sample.positions[rows], self.sample.route
        columns, is_changed, gains = self._gains(positions, X, Z)
        share = 0.0 if route.is_tight_to_rounding else _NOISE
        noise = share * np.abs(gains).sum(axis=1, keepdims=True)
        is_spare = False if spare is None else _least_that_fit(gains, spare)
        unhelpful = is_changed & ((gains <= noise) | is_spare)
        if not (route.checks_membership and unhelpful.any()):
            return Z
        kept, together = Z.copy(), np.zeros(Z.shape, dtype=bool)
        together[:, columns] = unhelpful
        unhelpful[self._put_back(rows, X, kept, together[:, self._owners])] = False
        # Where a test may take a solve, what raises a worst point's margin is taken to be forced.
        slow = [k for k in np.unique(positions) if route.of_class(k).meets_clauses is None]
        unhelpful &= (gains >= -noise) | ~np.isin(positions, slow)[:, None]
        order = np.argsort(np.where(unhelpful, np.abs(gains), np.inf), axis=1, kind="stable")
        for tried in order.T[: min(unhelpful.sum(axis=1).max(), _MOST_TRIES)]:
            is_due = unhelpful[np.arange(len(rows)), tried]
            self._put_back(rows, X, kept, is_due[:, None] & (self._owners == columns[tried, None]))
        edited = np.flatnonzero(attacked & (kept != Z).any(axis=1))
        is_attack = self.job.scores.misclassifies(positions[edited], kept[edited])
        is_attack &= self.job.confirms(rows[edited], kept[edited], positions[edited], Clock())
        kept[edited[~is_attack]] = Z[edited[~is_attack]]
        return kept

    def _put_back(self, rows: Indices, X: Floats, Z: Floats, chosen: Mask) -> Indices:
        """Give Z the chosen features of X, in the rows where it stays in its set. Return those."""
        at = np.flatnonzero(chosen.any(axis=1))
        candidates = np.where(chosen[at], X[at], Z[at])
        stays, positions = np.zeros(len(at), dtype=bool), self.sample.positions[rows[at]]
        for position in np.unique(positions):
            own, route = positions == position, self.sample.route.of_class(position)
            if route.meets_clauses is not None:
                stays[own] = route.meets_clauses(X[at[own]], candidates[own])
            else:
                stays[own] = [*map(partial(self._contains, route), rows[at[own]], candidates[own])]
        Z[at[stays]] = candidates[stays]
        return at[stays]

    def _contains(self, route: Route, row: int, z: Floats) -> bool:
        with suppress(SolverError):
            return route.oracle_for(self.sample.table.take(np.array([row]))).contains(z)
        return False

    def _gains(self, positions: Indices, X: Floats, Z: Floats) -> tuple[Indices, Mask, Floats]:
        """Return the columns that any point changes, and which points change them.

        Also return how much each change lowers the margin over the point's worst rival.
        """
        scores, differs, every = self.job.scores, X != Z, np.arange(len(Z))
        moved = np.flatnonzero(differs.any(axis=0))
        with np.errstate(all="ignore"):
            values = Z @ scores.coef.T + scores.intercept
            ours, theirs = scores.rows_of(positions[:, None], np.arange(scores.class_count))
            margins = values[every[:, None], ours] - values[every[:, None], theirs]
            margins[every, positions] = np.inf
            worst = scores.rows_of(positions, margins.argmin(axis=1))
            own, rival = (scores.coef[:, moved][row] for row in worst)
            gains = (X[:, moved] - Z[:, moved]) * (own - rival)
        if self.sample.table.features.layout is None:
            return moved, differs[:, moved], gains
        columns, places = np.unique(self._owners[moved], return_inverse=True)
        entries = np.ones(len(moved)), (np.arange(len(moved)), places)
        sums = sparse.csr_array(entries, (len(moved), len(columns)))
        return columns, differs[:, moved] @ sums > 0, gains @ sums

    @cached_property
    def _owners(self) -> Indices:
        """The first feature of the column that each feature belongs to."""
        features = self.sample.table.features
        owners, layout = np.arange(features.count), features.layout
        for column in () if layout is None else layout.columns:
            hidden = [at for at in (column.other, column.missing) if at is not None]
            owners[[*range(column.start, column.stop), *hidden]] = column.start
        if layout is not None and (images := layout.feature_map) is not None:
            owners[images.first : images.stop] = np.append(images.sources, images.rounded_sources)
        return owners


def _least_that_fit(gains: Floats, room: Floats) -> Mask:
    """Choose each row's least gains, as long as the positive ones add up to at most its room."""
    order, fits = np.argsort(gains, axis=1, kind="stable"), np.empty(gains.shape, dtype=bool)
    totals = np.cumsum(np.maximum(np.take_along_axis(gains, order, axis=1), 0.0), axis=1)
    np.put_along_axis(fits, order, totals <= room[:, None], axis=1)
    return fits


def in_blocks(
    block: Callable[[Indices], tuple[Floats, Floats]], rows: Indices, width: int, *, as_sparse: bool
) -> tuple[Matrix, Matrix]:
    """Join the rows and the points that `block` gives for a few rows at a time."""
    spans = list(row_blocks(len(rows), width=width, cells=BLOCK_CELLS))
    if as_sparse:
        pairs = [tuple(map(csr_of, block(rows[span]))) for span in spans]
        sides = zip([sparse.csr_array((0, width))] * 2, *pairs, strict=True)
        X, Z = (sparse.vstack(side, "csr") for side in sides)
        return X, Z
    X, Z = np.empty((len(rows), width)), np.empty((len(rows), width))
    for span in spans:
        X[span], Z[span] = block(rows[span])
    return X, Z
