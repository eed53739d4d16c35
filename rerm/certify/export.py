"""Building a certificate's worst points, and the contents of its file, from oracle results."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from itertools import islice
from typing import Any, final

import numpy as np

from rerm.certify.certificate import Certificate, RowWriter
from rerm.certify.changes import UnhelpfulChanges, in_blocks
from rerm.certify.drafts import DraftChecker
from rerm.certify.sample import ClassRows, Sample
from rerm.data.blocks import row_blocks
from rerm.models.job import Job
from rerm.models.scores import Scores
from rerm.numerics.arrays import Floats, Indices, Mask, Matrix
from rerm.oracles.interface import ExportedPiece
from rerm.oracles.query import Query, Workspace
from rerm.oracles.results import OracleResult
from rerm.proofs.certificate_file import CLAIMS, CertificateData, file_contents
from rerm.proofs.pairwise_margin import PairwiseMargin, Weights
from rerm.proofs.sparse_rows import (
    BLOCK_CELLS,
    ComputedRows,
    SparseRows,
    SparseRowsBuilder,
    sparse_rows,
)
from rerm.runtime.clock import Clock

NO_RIVAL = -1  # stands for the rival of a worst point that is x itself
SEARCHED = -2  # stands for that of a point which a search for another vote found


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
    searched: Mapping[int, Floats] = field(default_factory=dict)  # the points of `SEARCHED` members

    def points(self, members: Indices, rival: int) -> Floats:
        """Return the points against one rival, for some of the group's rows."""
        if rival == SEARCHED:
            return np.array([self.searched[member] for member in members.tolist()])
        result = self.by_rival.get(rival)
        return self.group.oracle.table.dense(members) if result is None else result.points(members)

    def attacked_by_x(self, rows: Indices) -> "ClassResults":
        """Return the same, with each of some rows of the table as its own worst point."""
        worst_rival = self.worst_rival.copy()
        worst_rival[np.isin(self.group.rows, rows)] = NO_RIVAL
        return replace(self, worst_rival=worst_rival)

    def pieces(self, scores: Scores) -> Iterator[ExportedPiece]:
        """Describe the sets. A file holds a proof for every rival, so the pruned get theirs now."""
        own, oracle, proofs = self.group.position, self.group.oracle, []
        for rival in scores.rivals_of(own).tolist():
            result = self.by_rival.get(rival)
            if self.is_pruned[rival]:
                query = margin_query(PairwiseMargin(scores, own, rival), True, Clock(), Workspace())
                result = oracle.minimize(query)
            proofs.append(None if result is None else result.proof)
        return (self._with_searched(e).within(self.group.rows) for e in oracle.pieces(proofs))

    def _with_searched(self, export: ExportedPiece) -> ExportedPiece:
        """Show the searched points in a solver's form, if they need auxiliary values from one."""
        piece, shown = export.piece, []
        if piece.auxiliaries is None or export.find is not None:
            return export
        for centre in np.flatnonzero(self.worst_rival[piece.owners] == SEARCHED)[:, None]:
            z = self.searched[int(piece.owners[centre[0]])]
            for part in islice(export.restate(centre), 1):
                if part.find is not None and (values := part.find(0, z)) is not None:
                    shown.append(part.piece.with_auxiliaries(values[None]))
        return replace(export, piece=replace(piece, restatements=(*piece.restatements, *shown)))


@final
@dataclass(frozen=True)
class StoredResults:
    """A `ProofSource` that holds the oracle's results for every class."""

    scores: Scores
    sample: Sample
    by_class: Sequence[ClassResults]
    job: Job | None = None  # if its pipeline must confirm the attacks

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.sample.table), self.sample.table.features.count

    @property
    def is_sparse(self) -> bool:
        return bool(self.sample.table.storage.is_sparse)

    @property
    def names(self) -> Sequence[Hashable] | None:
        return self.sample.table.features.names

    def moves(
        self, certificate: Certificate, rows: Indices, *, as_sparse: bool
    ) -> tuple[Matrix, Matrix]:
        self.sample.table.require_unchanged(rows)
        undo = self._unhelpful.undo

        def block(at: Indices) -> tuple[Floats, Floats]:
            X = self.sample.table.dense(at)
            return X, undo(at, X, self._points(at), certificate.attacked[at])

        return in_blocks(block, rows, self.shape[1], as_sparse=as_sparse)

    def undone(self, certificate: Certificate, rows: Indices) -> Indices:
        unhelpful, found = self._unhelpful, [np.zeros((2, 0), dtype=np.intp)]
        for span in row_blocks(len(rows), width=self.shape[1], cells=BLOCK_CELLS):
            X, Z = self.sample.table.dense(at := rows[span]), self._points(at)
            if (kept := unhelpful.undo(at, X, Z, certificate.attacked[at])) is not Z:
                places, features = np.nonzero(kept != Z)
                found.append(np.stack([at[places], features]))
        return np.hstack(found)

    @property
    def _unhelpful(self) -> UnhelpfulChanges:
        return UnhelpfulChanges(self.job or Job(self.scores, self.sample.table), self.sample)

    def points(self, certificate: Certificate, rows: Indices, *, as_sparse: bool) -> Matrix:
        self.sample.table.require_unchanged(rows)
        points = ComputedRows(self.shape, self._points)
        return sparse_rows(points, rows) if as_sparse else points[rows]

    def compact_points(self) -> SparseRows:
        self.sample.table.require_unchanged()
        points, directions = ComputedRows(self.shape, self._points), self._directions()
        builder = SparseRowsBuilder()
        for span in row_blocks(self.shape[0], width=self.shape[1], cells=BLOCK_CELLS):
            builder.add(block := points[span], builder.match(block, directions[span]))
        return builder.rows()

    def _points(self, rows: Indices) -> Floats:
        table = self.sample.table
        Z = np.empty((len(rows), table.features.count))
        for own in self.by_class:
            members = np.searchsorted(own.group.rows, rows).clip(max=len(own.group.rows) - 1)
            members = members[places := np.flatnonzero(own.group.rows[members] == rows)]
            for rival in np.unique(own.worst_rival[members]).tolist():
                at = np.flatnonzero(own.worst_rival[members] == rival)
                for span in table.dense_blocks(len(at)):
                    Z[places[at[span]]] = own.points(members[at[span]], rival)
        return Z

    def contents(self, certificate: Certificate, write: RowWriter, clock: Clock) -> dict[str, Any]:
        """Return the certificate's claims, as far as the checker will be able to follow them."""
        table = self.sample.table
        table.require_unchanged()
        exports = [piece for own in self.by_class for piece in own.pieces(self.scores)]
        checker = DraftChecker(self._draft(certificate), exports)
        if not self.is_sparse:
            write("X", self.shape, map(table.dense, table.stored_blocks()))
            write("points", self.shape, checker.dense_points(clock))
            return file_contents(checker.document)
        X, points = table.block(slice(None)), checker.sparse_points(self._directions(), clock)
        return file_contents(replace(checker.document, X=X, points=points))

    def _draft(self, certificate: Certificate) -> CertificateData:
        scores, sample, names = self.scores, self.sample, self.sample.table.features.names
        weights = Weights(**{f.name: getattr(scores, f.name) for f in fields(Weights)})
        layout = sample.table.features.layout
        return CertificateData(
            weights=replace(weights, feature_map=layout and layout.feature_map),
            classes=None if scores.classes is None else list(scores.classes),
            feature_names=None if names is None else list(names),
            threat=sample.route.threat,
            solver=sample.route.solver,
            X=ComputedRows(self.shape, sample.table.dense),
            y=sample.positions,
            pieces=(),
            layout=layout,
            points=ComputedRows(self.shape, self._points),  # the user may write to `adversarial`
            **{name: getattr(certificate, name) for name in CLAIMS},
        )

    def _directions(self) -> Indices:
        """Number each row by its class and its worst rival, which set the way its point moves."""
        numbers = self.sample.positions * (self.scores.class_count + 2)
        for own in self.by_class:
            numbers[own.group.rows] += own.worst_rival
        return numbers
