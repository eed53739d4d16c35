"""Turning a certifier's work into the contents of a certificate file."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, final

import numpy as np

from rerm.certify.scores import Scores
from rerm.clock import Clock
from rerm.numerics.arrays import Floats, Indices, Mask
from rerm.numerics.memory import require_memory
from rerm.oracles.answers import Answer, Query
from rerm.oracles.export import Export
from rerm.proofs.checker import examine, rechecks, upper_at
from rerm.proofs.document import Document
from rerm.proofs.margins import Contest, Weights
from rerm.proofs.pieces import Piece
from rerm.proofs.recheck import Recheck

if TYPE_CHECKING:
    from rerm.certify.certificate import Certificate
    from rerm.certify.sample import Sample


ITSELF = -1  # the source of a worst point that is x
_STEPS_TO_INTERIOR = (0.0, 1e-6, 1e-4, 1e-3, 1e-2, 0.1)  # shares of the way from a point to x


def query_of(contest: Contest, tight: bool, clock: Clock) -> Query:
    """Return the question to an oracle whose answer settles this contest."""
    return Query(contest.c, -contest.offset, tight, contest.blur, contest.cushion, clock)


@final
@dataclass(frozen=True)
class Evidence:
    scores: Scores
    sample: "Sample"
    answers: Mapping[tuple[int, int], Answer]  # by class and rival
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
                chosen, answer = (
                    sources[members] == rival,
                    self.answers.get((group.position, rival)),
                )
                build = group.regions.table.dense if answer is None else answer.points
                places, own = at[chosen], members[chosen]
                for span in table.spans(len(own)):
                    Z[places[span]] = build(own[span])
        return Z

    def exports(self) -> list[Export]:
        found = []
        for group, pruned in zip(self.sample.groups, self.pruned, strict=True):
            own = group.position
            # A file holds a proof for every rival, so those that were pruned get theirs now.
            answers = [
                group.regions.minimize(query_of(Contest(self.scores, own, rival), True, Clock()))
                if pruned[rival]
                else self.answers.get((own, rival))
                for rival in range(len(self.scores.coef))
                if rival != own
            ]
            found += [export.within(group.rows) for export in group.regions.pieces(answers)]
        return found

    def document(self, certificate: "Certificate") -> Document:
        """Claim what the certificate does, as far as the checker will be able to follow."""
        scores, sample = self.scores, self.sample
        # The points are built afresh, since the user may have written to `adversarial`.
        remedy = "Certify the rows in several parts."
        require_memory("The rows, points and proofs", (4, *self.shape), remedy)
        everything = np.arange(len(sample.table))
        X, Z = sample.table.dense(everything), self.points(everything)
        names = sample.table.features.names
        draft = Document(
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


def _with_pieces(draft: Document, exports: list[Export]) -> tuple[Document, Mask]:
    """Add the sets, with values that show each point to be in one. Also return the rows without.

    On a badly scaled set a solver's auxiliary values may be too rough for a point on the edge. An
    attack with margin to spare is then drawn a little way in.
    """
    X, Z, pieces = draft.X, draft.points.copy(), [export.piece for export in exports]
    checks, unplaced = [Recheck(p, X, draft.weights) for p in pieces], (Z != X).any(axis=1)
    for share in _STEPS_TO_INTERIOR:
        drawn = draft.points + share * (X - draft.points) if share else Z
        tried = unplaced & (upper_at(draft, drawn) <= 0) if share else unplaced.copy()
        if (waiting := tried.copy()).any():
            each = zip(exports, pieces, checks, strict=True)
            pieces = [_with_auxiliaries(*parts, drawn, waiting) for parts in each]
            Z[tried & ~waiting], unplaced[tried & ~waiting] = drawn[tried & ~waiting], False
        if not (unplaced & draft.attacked).any():
            break
    return replace(draft, pieces=tuple(pieces), points=Z), unplaced


def _with_auxiliaries(
    export: Export, piece: Piece, check: Recheck, Z: Floats, waiting: Mask
) -> Piece:
    """Fill in the values that put the `waiting` rows' points in a piece, and tick those off."""
    owners, points = piece.owners, Z[piece.owners]
    if piece.constraints is None or not len(piece.constraints.idle):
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


def _as_far_as_shown(draft: Document, unplaced: Mask) -> Document:
    """Weaken each bound to what its proof shows.

    A verdict with no proof is marked as unchecked, or withdrawn if its set allows no such excuse.
    """
    # A point that cannot be shown to be in its set is given up, unless the verdict needs it.
    needed = draft.attacked & (upper_at(draft, draft.X) > 0)
    points = np.where((unplaced & ~needed)[:, None], draft.X, draft.points)
    shown = examine(replace(draft, points=points), rechecks(draft))
    robust = draft.robust & (shown.is_robust | ~shown.is_provable)
    checked = shown.is_inside & (shown.is_robust | ~robust)
    lower = np.where(checked | shown.is_provable, np.minimum(draft.lower, shown.lower), draft.lower)
    upper = np.maximum(draft.upper, shown.upper)
    return replace(draft, points=points, robust=robust, checked=checked, lower=lower, upper=upper)
