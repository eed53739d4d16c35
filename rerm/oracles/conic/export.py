"""A conic set and its proofs, as the numbers that a certificate holds."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rerm.data.table import Table
from rerm.numerics.arrays import Floats
from rerm.numerics.intervals import Interval
from rerm.oracles.backends.clarabel import Clarabel
from rerm.oracles.conic.model import ConicModel
from rerm.oracles.conic.projection import nearest_in_units
from rerm.oracles.interface import ExportedPiece
from rerm.proofs.convex_pieces import ConicConstraints
from rerm.proofs.kinds import ConicProof, Proof
from rerm.runtime.clock import Clock


def export_piece(model: ConicModel, table: Table, proofs: Sequence[Proof]) -> ExportedPiece:
    """Describe the sets of a table's rows, with one proof for each rival class."""
    features = table.features.count
    known = {rival: proof for rival, proof in enumerate(proofs) if isinstance(proof, ConicProof)}
    constraints = _constraints(model, table, known, len(proofs))

    def find(centre: int, z: Floats) -> Floats:
        (x,) = table.dense(slice(centre, centre + 1))
        row, programme = model.alone(x)
        return nearest_in_units(programme, row, z - x).v[features:]

    candidates = [proof.auxiliaries for proof in known.values()]
    if constraints.objective_cutoff.any():
        # An unbounded auxiliary near 0 gets no tolerance, so it must lie strictly inside.
        row, programme = model.alone(table.dense(slice(1))[0])
        solver = programme.start(Clarabel, np.zeros(len(programme.units)), 1e-9, Clock())
        centre = solver.solve(row, Clock())[0][:, features:]
        candidates += [u + step * (centre - u) for u in candidates for step in (1e-11, 1e-9)]
    piece = replace(model.checks.structure.box.piece(table), constraints=constraints)
    return ExportedPiece(piece, candidates, find)


def _constraints(
    model: ConicModel, table: Table, proofs: dict[int, ConicProof], rivals: int
) -> ConicConstraints:
    """A dual of 0 stands in for a missing proof. Rows share their boundedness certificates."""
    form, redundant = model.form, model.redundant_auxiliaries
    shape = rivals, max((len(proof.duals) for proof in proofs.values()), default=1)
    duals, has_cutoff = np.zeros((*shape, form.system.A.shape[0])), np.zeros(shape, dtype=bool)
    distinct = {id(c): c for proof in proofs.values() for c in proof.boundedness if c is not None}
    position, index = {key: at for at, key in enumerate(distinct)}, np.full(shape, -1)
    for rival, proof in proofs.items():
        duals[rival], has_cutoff[rival] = proof.duals, proof.objective_cutoff
        index[rival] = [position.get(id(certificate), -1) for certificate in proof.boundedness]
    spans = [slice(1)] if form.is_translation_invariant else table.dense_blocks()
    sides = [form.right_side(table.dense(span)) for span in spans]
    return ConicConstraints(
        system=form.system,
        b=Interval(np.vstack([b.lower for b in sides]), np.vstack([b.upper for b in sides])),
        redundant=redundant,
        whole=np.zeros_like(redundant),
        auxiliaries=np.zeros((1, len(redundant))),
        duals=duals,
        objective_cutoff=has_cutoff,
        boundedness_index=index,
        boundedness_certificates=tuple(distinct.values()),
    )
