"""A separable set and its proofs, as the numbers that a certificate holds."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from rerm.data.table import Table
from rerm.numerics.arrays import Indices
from rerm.oracles.interface import BatchOracle, ExportedPiece
from rerm.oracles.separable.declared_set import SeparableSet
from rerm.proofs.convex_pieces import ConvexPiece, of_centres
from rerm.proofs.kinds import Proof, SeparableProof
from rerm.proofs.separable.form import NO_KNOTS, SeparableConstraints, Trees


def export_piece(
    declared: SeparableSet,
    table: Table,
    proofs: Sequence[Proof],
    solver_for: Callable[[Indices], BatchOracle],
) -> ExportedPiece:
    """Describe the sets of a table's rows, with one proof for each rival class."""
    form, terms = declared.form, declared.form.terms
    spans = table.dense_blocks() if form.coefficients.varies.any() else [slice(1)]
    parts = [form.numbers(table.dense(span)) for span in spans]
    numbers = parts[0]._replace(by_row=np.concatenate([part.by_row for part in parts]))
    known = {rival: p for rival, p in enumerate(proofs) if isinstance(p, SeparableProof)}
    none = Trees.missing(1, terms.coupling)
    trees = tuple(known[rival].trees if rival in known else none for rival in range(len(proofs)))
    knots = tuple(known[k].knots if k in known else NO_KNOTS for k in range(len(proofs)))
    knots = () if declared.feature_map is None else knots
    auxiliaries = np.zeros((1, len(terms.whole) - table.features.count))

    def restatements(rival: int, proof: SeparableProof) -> Iterator[ConvexPiece]:
        theirs = [proof.fallback if other == rival else None for other in range(len(proofs))]
        for export in solver_for(proof.unsettled).pieces(theirs) if len(proof.improved) else ():
            if (piece := _where_improved(export.within(proof.unsettled), proof)) is not None:
                yield piece

    def restate(centres: Indices) -> Iterator[ExportedPiece]:
        exports = solver_for(centres).pieces([None] * len(proofs))
        return (export.within(centres) for export in exports)

    piece = replace(
        declared.box.piece(table),
        whole=declared.checks.structure.declaration.whole,
        separable=SeparableConstraints(terms, numbers, auxiliaries, trees, knots),
        restatements=tuple(p for rival, proof in known.items() for p in restatements(rival, proof)),
    )
    return ExportedPiece(piece, [proof.auxiliaries for proof in known.values()], restate=restate)


def _where_improved(export: ExportedPiece, proof: SeparableProof) -> ConvexPiece | None:
    """Return a solver's piece for the rows that rest on it, with its points' auxiliary values."""
    centres = np.flatnonzero(np.isin(export.piece.owners, proof.improved))
    if export.piece.is_opaque or not len(centres):
        return None
    piece = export.piece.take(centres)
    if piece.auxiliaries is None:
        return piece
    if export.candidates:
        return piece.with_auxiliaries(np.nan_to_num(of_centres(export.candidates[0], centres)))
    values = np.zeros((len(centres), piece.auxiliaries.shape[1]))
    if export.find is not None and proof.points is not None:
        points = proof.points[np.searchsorted(proof.improved, piece.owners)]
        for at, (centre, z) in enumerate(zip(centres.tolist(), points, strict=True)):
            if (u := export.find(centre, z)) is not None:
                values[at] = u
    return piece.with_auxiliaries(values)
