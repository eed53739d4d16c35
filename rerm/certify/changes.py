"""Undoing the changes that do not help an attack, such as a solver's noise."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, final

import numpy as np
from scipy import sparse

from rerm.data.blocks import row_blocks
from rerm.errors import SolverError
from rerm.models.job import Job
from rerm.numerics.arrays import Floats, Indices, Mask, Matrix
from rerm.proofs.pairwise_margin import PairwiseMargin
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

    def undo(self, rows: Indices, X: Floats, Z: Floats, attacked: Mask) -> Floats:
        """Return the points Z of the rows X. Those that are `attacked` remain attacks."""
        if not self.sample.route.checks_membership:
            return Z
        positions, kept = self.sample.positions[rows], Z.copy()
        gains = self._gains(positions, X, Z)
        share = 0.0 if self.sample.route.is_tight_to_rounding else _NOISE
        noise = share * np.abs(gains).sum(axis=1, keepdims=True)
        unhelpful = (self._by_column(X != Z) > 0) & (gains <= noise)
        for at in np.flatnonzero(unhelpful.any(axis=1)):
            columns = np.flatnonzero(unhelpful[at])
            columns = columns[np.argsort(np.abs(gains[at, columns]), kind="stable")]
            kept[at] = self._put_back(rows[at], X[at], Z[at], columns)
        edited = np.flatnonzero(attacked & (kept != Z).any(axis=1))
        is_attack = self._margins(positions[edited], kept[edited]).min(axis=1) <= 0
        is_attack &= self.job.confirms(rows[edited], kept[edited], positions[edited], Clock())
        kept[edited[~is_attack]] = Z[edited[~is_attack]]
        return kept

    def _put_back(self, row: int, x: Floats, z: Floats, columns: Indices) -> Floats:
        """Try all the columns together, and else each in turn."""
        with suppress(SolverError):
            oracle = self.sample.route.oracle_for(self.sample.table.take(np.array([row])))
            if oracle.contains(whole := np.where(np.isin(self._owners, columns), x, z)):
                return whole
            for column in columns[:_MOST_TRIES] if len(columns) > 1 else ():
                if oracle.contains(candidate := np.where(self._owners == column, x, z)):
                    z = candidate
        return z

    def _gains(self, positions: Indices, X: Floats, Z: Floats) -> Floats:
        """Return how much each column's change lowers the margin over the point's worst rival."""
        coef, intercept = self.job.scores.coef, self.job.scores.intercept
        with np.errstate(all="ignore"):
            scores = Z @ coef.T + intercept
            scores[np.arange(len(Z)), positions] = -np.inf
            return self._by_column((X - Z) * (coef[positions] - coef[scores.argmax(axis=1)]))

    def _margins(self, positions: Indices, Z: Floats) -> Floats:
        """Bound each point's margin over each rival from above."""
        scores = self.job.scores
        upper = np.full((len(Z), len(scores.coef)), np.inf)
        for own in np.unique(positions).tolist():
            at = positions == own
            for rival in set(range(len(scores.coef))) - {own}:
                upper[at, rival] = PairwiseMargin(scores, own, rival).upper_at(Z[at])
        return upper

    def _by_column(self, terms: Any) -> Floats:
        """Add up each column's terms, in the place of its first feature."""
        is_plain = self.sample.table.features.layout is None
        return np.asarray(terms if is_plain else terms @ self._grouping)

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

    @cached_property
    def _grouping(self) -> Any:
        count = len(self._owners)
        return sparse.csr_array((np.ones(count), (np.arange(count), self._owners)), (count, count))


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
