"""Turning a certifier's work into the contents of a certificate file."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, final

import numpy as np

from rerm.models.scores import Scores
from rerm.numerics.arrays import Floats, Indices, Mask
from rerm.oracles.interface import ExportedPiece
from rerm.oracles.query import Query, Workspace
from rerm.oracles.repair import repair, steps_between
from rerm.oracles.results import OracleResult
from rerm.proofs.certificate_file import CertificateData
from rerm.proofs.checker import examine, piece_checkers, upper_at
from rerm.proofs.convex_pieces import ConvexPiece
from rerm.proofs.pairwise_margin import PairwiseMargin, Weights
from rerm.proofs.piece_checker import PieceChecker
from rerm.runtime.clock import Clock
from rerm.runtime.memory import require_memory

if TYPE_CHECKING:
    from rerm.certify.certificate import Certificate
    from rerm.certify.sample import Sample


ITSELF = -1  # the source of a worst point that is x


def query_of(pairwise: PairwiseMargin, tight: bool, clock: Clock, workspace: Workspace) -> Query:
    """Return the question to an oracle whose answer bounds this margin."""
    errors = pairwise.direction_error, pairwise.threshold_error
    return Query(pairwise.c, -pairwise.offset, tight, *errors, clock, workspace=workspace)


@final
@dataclass(frozen=True)
class Evidence:
    scores: Scores
    sample: "Sample"
    results: Mapping[tuple[int, int], OracleResult]  # by class and rival
    sources: tuple[Indices, ...]  # by group: the rival whose answer has each row's worst point
    pruned: tuple[Mask, ...]  # by group: the rivals that a cheaper bound ruled out

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.sample.table), self.sample.table.features.count

    def points(self, rows: Indices) -> Floats:
        """Build the worst points of these rows, a block at a time."""
        table, positions = self.sample.table, self.sample.positions[rows]
        table.require_unchanged(rows)
        Z = np.empty((len(rows), table.features.count))
        for group, sources in zip(self.sample.groups, self.sources, strict=True):
            at = np.flatnonzero(positions == group.position)
            members = np.searchsorted(group.rows, rows[at])
            for rival in np.unique(sources[members]).tolist():
                chosen, result = (
                    sources[members] == rival,
                    self.results.get((group.position, rival)),
                )
                build = group.oracle.table.dense if result is None else result.points
                places, own = at[chosen], members[chosen]
                for span in table.dense_blocks(len(own)):
                    Z[places[span]] = build(own[span])
        return Z

    def exports(self) -> list[ExportedPiece]:
        found = []
        for group, pruned in zip(self.sample.groups, self.pruned, strict=True):
            own = group.position
            # A file holds a proof for every rival, so those that were pruned get theirs now.
            results = [
                group.oracle.minimize(
                    query_of(PairwiseMargin(self.scores, own, rival), True, Clock(), Workspace())
                )
                if pruned[rival]
                else self.results.get((own, rival))
                for rival in range(len(self.scores.coef))
                if rival != own
            ]
            proofs = [None if result is None else result.proof for result in results]
            found += [export.within(group.rows) for export in group.oracle.pieces(proofs)]
        return found

    def document(self, certificate: "Certificate") -> CertificateData:
        """Claim what the certificate does, as far as the checker will be able to follow."""
        scores, sample = self.scores, self.sample
        # The points are built afresh, since the user may have written to `adversarial`.
        remedy = "Certify the rows in several parts."
        require_memory("The rows, points and proofs", (4, *self.shape), remedy)
        everything = np.arange(len(sample.table))
        X, Z = sample.table.dense(everything), self.points(everything)
        names = sample.table.features.names
        draft = CertificateData(
            weights=Weights(
                **{field.name: getattr(scores, field.name) for field in fields(Weights)}
            ),
            classes=None if scores.classes is None else list(scores.classes),
            feature_names=None if names is None else list(names),
            threat=sample.route.threat,
            solver=sample.route.solver,
            X=X,
            y=sample.positions,
            pieces=(),
            points=Z,
            **{
                name: getattr(certificate, name)
                for name in ("robust", "attacked", "checked", "lower", "upper")
            },
        )
        return _as_far_as_shown(*_with_pieces(draft, self.exports()))


def _with_pieces(
    draft: CertificateData, exports: list[ExportedPiece]
) -> tuple[CertificateData, Mask]:
    """Add the sets, with values that show each point to be in one. Also return the rows without.

    On a badly scaled set a solver's auxiliary values may be too rough for a point on the edge. An
    attack with margin to spare is then drawn a little way in.
    """
    X, Z, pieces = draft.X, draft.points.copy(), [export.piece for export in exports]
    checkers = [PieceChecker(piece, X, draft.weights) for piece in pieces]

    def accept(rows: Indices, points: Floats) -> Mask:
        drawn, waiting = Z.copy(), np.isin(np.arange(len(X)), rows)
        drawn[rows] = points
        waiting &= (drawn == Z).all(axis=1) | (upper_at(draft, drawn) <= 0)
        tried, each = waiting.copy(), zip(exports, pieces, checkers, strict=True)
        pieces[:] = [_with_auxiliaries(*parts, drawn, waiting) for parts in each]
        Z[tried & ~waiting] = drawn[tried & ~waiting]
        return np.asarray((tried & ~waiting)[rows])

    unplaced = (Z != X).any(axis=1)
    unplaced &= ~repair(draft.points, X, [0.0], unplaced, accept)
    unplaced &= ~repair(
        draft.points, X, steps_between(1e-6, 0.1), unplaced & draft.attacked, accept
    )
    return replace(draft, pieces=tuple(pieces), points=Z), unplaced


def _with_auxiliaries(
    export: ExportedPiece, piece: ConvexPiece, check: PieceChecker, Z: Floats, waiting: Mask
) -> ConvexPiece:
    """Fill in the values that put the `waiting` rows' points in a piece, and tick those off."""
    owners, points = piece.owners, Z[piece.owners]
    if piece.constraints is None or not len(piece.constraints.redundant):
        waiting[owners[check.admits(points)]] = False
        return piece
    values = piece.constraints.auxiliaries + np.zeros((len(owners), 1))

    def offer(candidate: Floats) -> None:
        fits = check.admits(points, candidate) & waiting[owners]
        values[fits], waiting[owners[fits]] = np.broadcast_to(candidate, values.shape)[fits], False

    for candidate in export.candidates:
        offer(candidate)
    if export.find is not None and waiting[owners].any():
        found, in_box = values.copy(), check.may_admit(points)
        for centre in np.flatnonzero(waiting[owners] & in_box):
            if (u := export.find(int(centre), points[centre])) is not None:
                found[centre] = u
        offer(found)
    return replace(piece, constraints=replace(piece.constraints, auxiliaries=values))


def _as_far_as_shown(draft: CertificateData, unplaced: Mask) -> CertificateData:
    """Weaken each bound to what its proof shows.

    A verdict with no proof is marked as unchecked, or withdrawn if its set allows no such excuse.
    """
    # A point that cannot be shown to be in its set is given up, unless the verdict needs it.
    needed = draft.attacked & (upper_at(draft, draft.X) > 0)
    points = np.where((unplaced & ~needed)[:, None], draft.X, draft.points)
    shown = examine(replace(draft, points=points), piece_checkers(draft))
    robust = draft.robust & (shown.is_robust | ~shown.is_provable)
    checked = shown.is_inside & (shown.is_robust | ~robust)
    lower = np.where(checked | shown.is_provable, np.minimum(draft.lower, shown.lower), draft.lower)
    upper = np.maximum(draft.upper, shown.upper)
    return replace(draft, points=points, robust=robust, checked=checked, lower=lower, upper=upper)
