"""What the `shift` and `conic` routes share: membership, projections and cuts by a solver."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from rerm.data.table import Table
from rerm.errors import SolverError
from rerm.numerics.arrays import Floats, Mask
from rerm.numerics.cones import Nonnegative, Zero
from rerm.numerics.intervals import Interval
from rerm.numerics.norms import norm
from rerm.numerics.rounding import add_up, values_at
from rerm.oracles.backends.clarabel import Clarabel
from rerm.oracles.canonical.feasibility import outside
from rerm.oracles.conic.model import ConicModel
from rerm.oracles.conic.programme import RowData, ScaledProgramme
from rerm.oracles.conic.projection import Projection, nearest
from rerm.oracles.declared import DeclaredOracle
from rerm.oracles.interface import Cut, ExportedPiece, towards
from rerm.proofs.convex_pieces import ConicConstraints
from rerm.proofs.duality import EQUALITY_TOLERANCE, ConicSystem
from rerm.proofs.kinds import ConicProof, Proof
from rerm.runtime.clock import Clock

_NEAR = 1e-8  # in units of the set's extent: closer than this, a solver cannot tell in from out
_UNSURE = 1e-5  # and farther than this, it has failed if it cannot
_PROJECTION_ERROR = 1e-6  # as a share of the move


class SolverOracle(DeclaredOracle):
    """Regions that take a solver. All but `minimize` is the same on the solver routes."""

    def __init__(self, model: ConicModel, table: Table) -> None:
        super().__init__(model.checks, table)
        self._model = model
        if len(table) == 1:  # the others are checked when their turn comes, on the job's clock
            self._require_witnesses(0, self._x[None], Clock())

    def contains(self, z: Floats) -> bool:
        if not super().contains(z):
            return False
        if not self._model.form.auxiliaries or np.array_equal(z, self._x):
            return True
        found = self._nearest(z)
        return not found.least > _NEAR and self._solved(found).distance <= _UNSURE

    def project(self, z: Floats) -> Floats:
        if self.contains(z):
            return z
        found = self._solved(nearest(self._programme, self._row, z - self._x, np.ones_like(z), 2))
        repair = self._model.repair(self._programme, self._row, found.v[None])
        if not repair.thoroughly(Clock()).is_feasible[0] and found.v[: len(z)].any():
            raise SolverError("No point near the projection could be checked to lie in the set.")
        return np.asarray(repair.Z[0])

    def member_near(self, z: Floats, allowance: Floats) -> Floats | None:
        if (member := super().member_near(z, allowance)) is not None:
            return member
        for point in (z, towards(z, self._x, allowance)):
            cut = self.separate(point)
            if cut is not None and cut.normal @ z - np.abs(cut.normal) @ allowance > cut.offset:
                return None
        # Drawing in cannot mend an equality, or any constraint that is tight at x too.
        nearest = self.project(z)
        if (missed := norm(nearest - z)) <= norm(allowance) and self.contains(nearest):
            return nearest
        if missed > norm(allowance) + _PROJECTION_ERROR * norm(z - self._x):
            return None
        raise SolverError("it is too close to the set's edge for the solver to move it inside")

    def unlimited(self) -> Mask:
        """A feature is known to be unlimited if moving it only ever loosens inequalities."""
        system, features = self._model.form.system, self.table.features.count
        entries = system.A[:, :features].tocoo()
        first = system.cones.count(Zero)
        linear = (entries.row >= first) & (entries.row < first + system.cones.count(Nonnegative))
        free = self._box.unlimited()
        free[0, entries.col[~linear | (entries.data < 0)]] = False
        free[1, entries.col[~linear | (entries.data > 0)]] = False
        return free

    def pieces(self, proofs: Sequence[Proof]) -> list[ExportedPiece]:
        model, X = self._model, self.table.dense(slice(None))
        known = [proof if isinstance(proof, ConicProof) else None for proof in proofs]
        b = model.form.right_side(X[:1] if model.form.moves_with_x else X)
        found = constraints_of(model.form.system, b, model.redundant_auxiliaries, known)

        def find(centre: int, z: Floats) -> Floats:
            row = model.rows(X[centre : centre + 1])
            return _nearest_in_units(self._programme_for(row), row, z - X[centre]).v[len(z) :]

        candidates = [proof.auxiliaries for proof in known if proof is not None]
        if found.objective_cutoff.any():
            # An unbounded auxiliary near 0 gets no tolerance, so it must lie strictly inside.
            row, zero = model.rows(X[:1]), np.zeros(model.form.system.A.shape[1])
            session = self._programme_for(row).start(Clarabel, zero, 1e-9, Clock())
            inner = session.solve(row, Clock())[0][:, X.shape[1] :]
            candidates += [u + share * (inner - u) for u in candidates for share in (1e-11, 1e-9)]
        return [
            ExportedPiece(replace(self._box.piece(self.table), constraints=found), candidates, find)
        ]

    def _cuts(self, z: Floats) -> Iterator[Cut]:
        yield from self._own_rows(z)
        found = self._solved(self._nearest(z))
        sizes = np.abs(found.normal) * self._programme.units[: len(z)]
        # Noise on a feature that moves freely would leave no halfspace with this normal.
        noise = (sizes < 1e-7 * sizes.max()) & ~self._programme.enclosure.bounded()[: len(z)]
        if sizes.any():
            normal = np.where(noise, 0.0, found.normal)
            yield self._supporting(normal / np.abs(normal).max())
        if found.distance > _UNSURE:
            raise SolverError("z is outside the set, but no cut that excludes it could be proven.")

    def _own_rows(self, z: Floats) -> Iterator[Cut]:
        """Yield the linear constraints on z alone that it breaks. They are exact cuts."""
        system, b, move = self._model.form.system, self._row.b[0], z - self._x
        equalities = system.cones.count(Zero)
        A = system.A[: equalities + system.cones.count(Nonnegative)]
        plain = np.diff(A[:, len(z) :].indptr) == 0
        reached, top, bottom = A[:, : len(z)] @ move, b.upper[: len(plain)], b.lower[: len(plain)]
        below = (reached < bottom) & (np.arange(len(plain)) < equalities)
        for row in np.flatnonzero(plain & ((reached > top) | below)):
            sign, limit = (-1.0, -bottom[row]) if below[row] else (1.0, top[row])
            normal = sign * A[[row], : len(z)].toarray()[0]
            yield Cut(normal, float(add_up(values_at(self._x[None], normal)[1], limit)[0]))

    @cached_property
    def _row(self) -> RowData:
        return self._model.rows(self._x[None])

    @cached_property
    def _programme(self) -> ScaledProgramme:
        return self._programme_for(self._row)

    def _programme_for(self, row: RowData) -> ScaledProgramme:
        return ScaledProgramme(self._model.form.system, row, Clock())

    def _nearest(self, z: Floats) -> Projection:
        return _nearest_in_units(self._programme, self._row, z - self._x)

    @staticmethod
    def _solved(found: Projection) -> Projection:
        if not np.isfinite(found.distance):
            raise SolverError("Clarabel could not find the nearest point of the set.")
        return found

    def _require_witnesses(self, start: int, X: Floats, clock: Clock) -> None:
        """Check that each row has values of the user's auxiliary variables that admit it."""
        model, checks = self._model, self._checks
        if not model.form.auxiliaries:
            return
        v, waiting = np.zeros(model.form.system.A.shape[1]), np.arange(len(X))
        while len(waiting) and not clock.is_spent():
            values = {
                **checks.values(X[waiting], X[waiting]),
                **model.form.auxiliary_values(v[None]),
            }
            waiting = waiting[~checks.everything.holds(values, EQUALITY_TOLERANCE)]
            if len(waiting):
                row = model.rows(X[waiting[:1]])
                programme = self._programme_for(row)
                found = _nearest_in_units(programme, row, np.zeros(X.shape[1]))
                provable = programme.enclosure.bounded().all()
                if found.least > _NEAR or (found.distance > _UNSURE and not provable):
                    clauses = " and ".join(
                        str(c) for c in checks.structure.rest if checks.has_auxiliaries(c)
                    )
                    cause = f"no values of the auxiliary variables satisfy {clauses} at z = x"
                    raise outside(self.table, start + waiting[0], cause)
                v, waiting = found.v, waiting[1:]


def _nearest_in_units(programme: ScaledProgramme, row: RowData, move: Floats) -> Projection:
    """Find the allowed move nearest to `move` in ℓ∞, each feature counted in the set's extent."""
    return nearest(programme, row, move, programme.units[: len(move)], np.inf)


def constraints_of(
    system: ConicSystem, b: Interval, redundant: Mask, proofs: Sequence[ConicProof | None]
) -> ConicConstraints:
    """Gather each rival's proofs for a certificate. A dual of 0 stands in for a missing one."""
    known = {rival: proof for rival, proof in enumerate(proofs) if proof is not None}
    shape = len(proofs), max((len(proof.duals) for proof in known.values()), default=1)
    duals, objective_cutoff = np.zeros((*shape, system.A.shape[0])), np.zeros(shape, dtype=bool)
    boundedness_certificates = {
        id(boundedness): boundedness
        for proof in known.values()
        for boundedness in proof.boundedness
        if boundedness is not None
    }
    numbers, boundedness_index = (
        {key: at for at, key in enumerate(boundedness_certificates)},
        np.full(shape, -1),
    )
    for rival, proof in known.items():
        duals[rival], objective_cutoff[rival] = proof.duals, proof.objective_cutoff
        boundedness_index[rival] = [
            numbers.get(id(boundedness), -1) for boundedness in proof.boundedness
        ]
    return ConicConstraints(
        *(system, b, redundant, np.zeros_like(redundant), np.zeros((1, len(redundant)))),
        *(duals, objective_cutoff, boundedness_index, tuple(boundedness_certificates.values())),
    )
