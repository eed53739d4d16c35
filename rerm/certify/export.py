"""Building a certificate's worst points, and the contents of its file, from oracle results."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import final

import numpy as np

from rerm.certify.certificate import PER_ROW_FIELDS, Certificate
from rerm.certify.sample import ClassRows, Sample
from rerm.models.scores import Scores
from rerm.numerics.arrays import Floats, Indices, Mask
from rerm.oracles.interface import ExportedPiece
from rerm.oracles.query import Query, Workspace
from rerm.oracles.repair import repair, steps_between
from rerm.oracles.results import OracleResult
from rerm.proofs.certificate_file import CertificateData
from rerm.proofs.checker import piece_checkers, recheck, upper_at
from rerm.proofs.convex_pieces import ConvexPiece
from rerm.proofs.pairwise_margin import PairwiseMargin, Weights
from rerm.proofs.piece_checker import PieceChecker
from rerm.runtime.clock import Clock
from rerm.runtime.memory import require_memory


def margin_query(margin: PairwiseMargin, tight: bool, clock: Clock, workspace: Workspace) -> Query:
    """Return the query whose result bounds this margin."""
    errors = margin.direction_error, margin.threshold_error
    return Query(margin.c, -margin.offset, tight, *errors, clock, workspace=workspace)


@final
@dataclass(frozen=True)
class ClassResults:
    """The oracle's results for the rows of one class."""

    group: ClassRows
    by_rival: Mapping[int, OracleResult]
    worst_rival: Indices  # whose result holds each row's worst point; with no result, that is x
    is_pruned: Mask  # the rivals that a quick bound ruled out

    def pieces(self, scores: Scores) -> Iterator[ExportedPiece]:
        """Describe the sets. A file holds a proof for every rival, so the pruned get theirs now."""
        own, oracle, proofs = self.group.position, self.group.oracle, []
        for rival in np.delete(np.arange(len(scores.coef)), own).tolist():
            result = self.by_rival.get(rival)
            if self.is_pruned[rival]:
                query = margin_query(PairwiseMargin(scores, own, rival), True, Clock(), Workspace())
                result = oracle.minimize(query)
            proofs.append(None if result is None else result.proof)
        return (piece.within(self.group.rows) for piece in oracle.pieces(proofs))


@final
@dataclass(frozen=True)
class StoredResults:
    """A `ProofSource` that holds the oracle's results for every class."""

    scores: Scores
    sample: Sample
    by_class: Sequence[ClassResults]

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.sample.table), self.sample.table.features.count

    def points(self, certificate: Certificate, rows: Indices) -> Floats:
        table, positions = self.sample.table, self.sample.positions[rows]
        table.require_unchanged(rows)
        Z = np.empty((len(rows), table.features.count))
        for own in self.by_class:
            places = np.flatnonzero(positions == own.group.position)
            members = np.searchsorted(own.group.rows, rows[places])
            for rival in np.unique(own.worst_rival[members]).tolist():
                at = np.flatnonzero(own.worst_rival[members] == rival)
                result = own.by_rival.get(rival)
                build = own.group.oracle.table.dense if result is None else result.points
                for span in table.dense_blocks(len(at)):
                    Z[places[at[span]]] = build(members[at[span]])
        return Z

    def document(self, certificate: Certificate) -> CertificateData:
        """Return the certificate's claims, as far as the checker will be able to follow them."""
        scores, sample, everything = self.scores, self.sample, np.arange(self.shape[0])
        remedy, names = "Certify the rows in several parts.", sample.table.features.names
        require_memory("The rows, points and proofs", (4, *self.shape), remedy)
        draft = CertificateData(
            weights=Weights(**{f.name: getattr(scores, f.name) for f in fields(Weights)}),
            classes=None if scores.classes is None else list(scores.classes),
            feature_names=None if names is None else list(names),
            threat=sample.route.threat,
            solver=sample.route.solver,
            X=sample.table.dense(everything),
            y=sample.positions,
            pieces=(),
            points=self.points(certificate, everything),  # the user may write to `adversarial`
            **{name: getattr(certificate, name) for name in PER_ROW_FIELDS if name != "reason"},
        )
        pieces = [piece for own in self.by_class for piece in own.pieces(scores)]
        return _weakened_to_proofs(*_with_pieces(draft, pieces))


def _with_pieces(
    draft: CertificateData, exports: list[ExportedPiece]
) -> tuple[CertificateData, Mask]:
    """Add the sets, with auxiliary values that put each point in one. Return the failures too.

    On a badly scaled set a solver's auxiliary values may be too rough for a point on the edge. An
    attack with margin to spare is then moved a little way towards x.
    """
    X, Z, pieces = draft.X, draft.points.copy(), [export.piece for export in exports]
    checkers = [PieceChecker(piece, X, draft.weights) for piece in pieces]

    def accept(rows: Indices, points: Floats) -> Mask:
        moved, waiting = Z.copy(), np.isin(np.arange(len(X)), rows)
        moved[rows] = points
        if (is_moved := (moved != Z).any(axis=1)).any():
            waiting &= ~is_moved | (upper_at(draft, moved) <= 0)
        tried, each = waiting.copy(), zip(exports, pieces, checkers, strict=True)
        pieces[:] = [_with_auxiliaries(*parts, moved, waiting) for parts in each]
        Z[tried & ~waiting] = moved[tried & ~waiting]
        return np.asarray((tried & ~waiting)[rows])

    unplaced = (Z != X).any(axis=1)
    unplaced &= ~repair(draft.points, X, [0.0], unplaced, accept)
    steps = steps_between(1e-6, 0.1)
    unplaced &= ~repair(draft.points, X, steps, unplaced & draft.attacked, accept)
    return replace(draft, pieces=tuple(pieces), points=Z), unplaced


def _with_auxiliaries(
    export: ExportedPiece, piece: ConvexPiece, check: PieceChecker, Z: Floats, waiting: Mask
) -> ConvexPiece:
    """Fill in the values that put the `waiting` rows' points in a piece, and clear those rows."""
    owners, points = piece.owners, Z[piece.owners]
    if piece.constraints is None or not len(piece.constraints.redundant):
        waiting[owners[check.contains(points)]] = False
        return piece
    values = piece.constraints.auxiliaries + np.zeros((len(owners), 1))

    def offer(candidate: Floats) -> None:
        fits = check.contains(points, candidate) & waiting[owners]
        values[fits], waiting[owners[fits]] = np.broadcast_to(candidate, values.shape)[fits], False

    for candidate in export.candidates:
        offer(candidate)
    if export.find is not None and waiting[owners].any():
        found, in_box = values.copy(), check.may_contain(points)
        for centre in np.flatnonzero(waiting[owners] & in_box):
            if (u := export.find(int(centre), points[centre])) is not None:
                found[centre] = u
        offer(found)
    return replace(piece, constraints=replace(piece.constraints, auxiliaries=values))


def _weakened_to_proofs(draft: CertificateData, unplaced: Mask) -> CertificateData:
    """Weaken each bound to what its proof shows.

    A verdict with no proof is marked as unchecked, or withdrawn if its set is one that has proofs.
    """
    # A point that cannot be shown to be in its set is given up, unless the verdict needs it.
    needed = draft.attacked & (upper_at(draft, draft.X) > 0)
    points = np.where((unplaced & ~needed)[:, None], draft.X, draft.points)
    shown = recheck(replace(draft, points=points), piece_checkers(draft))
    robust = draft.robust & (shown.is_robust | ~shown.is_provable)
    checked = shown.is_inside & (shown.is_robust | ~robust)
    lower = np.where(checked | shown.is_provable, np.minimum(draft.lower, shown.lower), draft.lower)
    upper = np.maximum(draft.upper, shown.upper)
    return replace(draft, points=points, robust=robust, checked=checked, lower=lower, upper=upper)
