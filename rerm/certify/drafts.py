"""Turning the certifier's claims into ones that the checker will follow, a block at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import final

import numpy as np

from rerm.numerics.arrays import Floats, Indices, Mask
from rerm.oracles.interface import ExportedPiece
from rerm.oracles.repair import repair, steps_between
from rerm.proofs.certificate_blocks import Block, blocks_of
from rerm.proofs.certificate_file import CLAIMS, CertificateData
from rerm.proofs.checker import is_misclassified, piece_checkers, recheck_block
from rerm.proofs.conic_checker import Enclosures
from rerm.proofs.convex_pieces import ConvexPiece, of_centres
from rerm.proofs.piece_checker import PieceChecker
from rerm.proofs.sparse_rows import SparseRows, SparseRowsBuilder
from rerm.runtime.clock import Clock

# A lower bound may lose this share of a score's terms, to spare its row an enclosure of its own.
_BOUND_TOLERANCE = 1e-9


@final
class DraftChecker:
    """Runs the checker over a draft, whose sets are the `exports`.

    Attributes
    ----------
    document
        The draft with its pieces. A pass over the points, dense or sparse, corrects its claims
        and fills in the auxiliary values that belong with them.
    """

    def __init__(self, draft: CertificateData, exports: Sequence[ExportedPiece]) -> None:
        pieces = tuple(_with_room_for_auxiliaries(export.piece) for export in exports)
        claims = {name: getattr(draft, name).copy() for name in CLAIMS}
        self.document = replace(draft, pieces=pieces, **claims)
        self._exports, self._enclosures = exports, Enclosures(are_shared=True)

    def dense_points(self, clock: Clock) -> Iterator[Floats]:
        for block in blocks_of(self.document):
            yield self._settle(block, _Placement(block, self._exports, self._enclosures), clock)

    def sparse_points(self, groups: Indices, clock: Clock) -> SparseRows:
        """Round each point to a multiple of its group's template, where that serves as well."""
        builder = SparseRowsBuilder()
        # Only a box or a ball is tested strictly enough to refuse a point that rounding moved out.
        is_strict = all(p.constraints is None and p.separable is None for p in self.document.pieces)
        is_strict &= self.document.weights.feature_map is None
        for block in blocks_of(self.document):
            placement = _Placement(block, self._exports, self._enclosures)
            match = builder.match(placement.points, groups[block.span], scaled=is_strict)
            if (match.scales != 1).any():
                rounded = match.rounded(placement.points)
                rows = np.flatnonzero((rounded != placement.points).any(axis=1))
                placement.offer(rows, rounded[rows])
            builder.add(self._settle(block, placement, clock), match)
        return builder.rows()

    def _settle(self, block: Block, placement: "_Placement", clock: Clock) -> Floats:
        """Record a block's claims and auxiliary values, and return its points."""
        draft = replace(block.data, points=placement.points)
        checked = _weakened_to_proofs(draft, placement.unplaced, self._enclosures)
        for name in CLAIMS:
            getattr(self.document, name)[block.span] = getattr(checked, name)
        for piece, (number, centres) in zip(checked.pieces, block.sources, strict=True):
            if (values := self.document.pieces[number].auxiliaries) is not None:
                values[centres] = piece.auxiliaries
        clock.advance(len(checked.y))
        return np.asarray(checked.points)


@final
class _Placement:
    """Puts each point of a block in one of its pieces, whose auxiliary values it fills in.

    On a badly scaled set a solver's auxiliary values may be too rough for a point on the edge. An
    attack with margin to spare is then moved a little way towards x.

    Attributes
    ----------
    points, unplaced
        The points as they now stand, and those that could not be shown to be in their sets.
    """

    def __init__(
        self, block: Block, exports: Sequence[ExportedPiece], enclosures: Enclosures
    ) -> None:
        self._draft = draft = block.data
        each = zip(block.sources, piece_checkers(draft, enclosures), strict=True)
        self._parts = [(exports[number], centres, checker) for (number, centres), checker in each]
        self.points, self.unplaced = draft.points, (draft.points != draft.X).any(axis=1)
        for part in self._parts:
            _place(*part, self.points, self.unplaced)
        steps = steps_between(1e-6, 0.1)
        repair(draft.points, draft.X, steps, self.unplaced & draft.attacked, self.offer)

    def offer(self, rows: Indices, points: Floats) -> Mask:
        """Take the new points of some rows that are in their sets, and lose no attack."""
        moved, waiting = self.points.copy(), np.zeros(len(self.points), dtype=bool)
        moved[rows], waiting[rows] = points, True
        draft = self._draft
        waiting &= ~draft.attacked | is_misclassified(draft.weights, draft.y, moved)
        tried = waiting.copy()
        for part in self._parts:
            _place(*part, moved, waiting)
        taken = tried & ~waiting
        self.points = np.where(taken[:, None], moved, self.points)
        self.unplaced &= ~taken
        return np.asarray(taken[rows])


def _with_room_for_auxiliaries(piece: ConvexPiece) -> ConvexPiece:
    if (values := piece.auxiliaries) is None:
        return piece
    return piece.with_auxiliaries(values + np.zeros((len(piece.owners), 1)))


def _place(
    export: ExportedPiece, centres: Indices, checker: PieceChecker, Z: Floats, waiting: Mask
) -> None:
    """Clear the `waiting` rows whose points are in a piece, and fill in the values that show it.

    The checker's piece holds these `centres` of the export's.
    """
    owners, values = checker.piece.owners, checker.piece.auxiliaries
    if not waiting[owners].any():
        return
    in_box = checker.may_contain(points := Z[owners])

    def offer(candidate: Floats | None) -> None:
        fits = checker.contains(points, candidate, among=in_box & waiting[owners])
        waiting[owners[fits]] = False
        if values is not None and candidate is not None:
            values[fits] = np.broadcast_to(candidate, values.shape)[fits]

    if values is None:
        offer(None)
        return
    for candidate in export.candidates:
        offer(of_centres(candidate, centres))
    if export.find is not None:
        found = values.copy()
        for at in np.flatnonzero(waiting[owners] & in_box):
            if (u := export.find(int(centres[at]), points[at])) is not None:
                found[at] = u
        offer(found)


def _weakened_to_proofs(
    draft: CertificateData, unplaced: Mask, enclosures: Enclosures
) -> CertificateData:
    """Weaken each bound to what its proof shows.

    A verdict with no proof is marked as unchecked, or withdrawn if its set is one that has proofs.
    """
    if unplaced.any():
        # A point that cannot be shown to be in its set is given up, unless the verdict needs it.
        needed = draft.attacked & ~is_misclassified(draft.weights, draft.y, draft.X)
        points = np.where((unplaced & ~needed)[:, None], draft.X, draft.points)
        draft = replace(draft, points=points)
    shown = recheck_block(draft, enclosures, _BOUND_TOLERANCE, ~unplaced)
    robust = draft.robust & (shown.is_robust | ~shown.is_provable)
    checked = shown.is_inside & (shown.is_robust | ~robust)
    lower = np.where(checked | shown.is_provable, np.minimum(draft.lower, shown.lower), draft.lower)
    upper = np.maximum(draft.upper, shown.upper)
    # Rows that were certified again for their points need not have met the same attacks.
    attacked = draft.attacked & shown.is_misclassified
    return replace(
        draft, robust=robust, attacked=attacked, checked=checked, lower=lower, upper=upper
    )
