"""What the `shift` and `conic` routes share: membership, projections and cuts by a solver."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from rerm.data.table import Table
from rerm.errors import SolverError
from rerm.numerics.arrays import Floats, Mask
from rerm.numerics.cones import Nonnegative, Zero
from rerm.numerics.norms import norm
from rerm.numerics.rounding import add_up, values_at
from rerm.oracles.canonical.row_checks import outside_set_error
from rerm.oracles.conic.distance import nearest_by_solver
from rerm.oracles.conic.export import export_piece
from rerm.oracles.conic.model import ConicModel
from rerm.oracles.conic.programme import RowData, ScaledProgramme
from rerm.oracles.conic.projection import Projection, nearest, nearest_in_units
from rerm.oracles.declared import DeclaredOracle, require_auxiliaries
from rerm.oracles.distance import Nearest
from rerm.oracles.interface import Cut, ExportedPiece, towards
from rerm.proofs.duality import EQUALITY_TOLERANCE
from rerm.proofs.kinds import Proof
from rerm.runtime.clock import Clock

# Distances in units of the set's extent. A solver cannot tell a point that is closer than the first
# from one inside. It has failed if it cannot prove that one beyond the second is outside.
_SURELY_INSIDE = 1e-8
_SURELY_OUTSIDE = 1e-5
_PROJECTION_ERROR = 1e-6  # as a share of the move


class SolverOracle(DeclaredOracle):
    """Answers the questions about one point z by solving for the point of the set nearest to it."""

    def __init__(self, model: ConicModel, table: Table) -> None:
        super().__init__(model.checks, table)
        self._model = model
        if len(table) == 1:  # the others are checked when their turn comes, on the job's clock
            self._require_auxiliaries(0, self._x[None], Clock())

    def contains(self, z: Floats) -> bool:
        if not super().contains(z):
            return False
        if not self._model.form.auxiliaries or np.array_equal(z, self._x):
            return True
        found = self._nearest(z)
        return (
            not found.lower_bound > _SURELY_INSIDE
            and self._solved(found).distance <= _SURELY_OUTSIDE
        )

    def project(self, z: Floats) -> Floats:
        if self.contains(z):
            return z
        row, programme = self._alone
        found = self._solved(nearest(programme, row, z - self._x, np.ones_like(z), 2))
        repair = self._model.repair(programme, row, found.v[None])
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

    def nearest(self, z: Floats) -> Nearest:
        return nearest_by_solver(self.contains, self._model, self._x, z)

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
        return [export_piece(self._model, self.table, proofs)]

    def _cuts(self, z: Floats) -> Iterator[Cut]:
        yield from self._violated_linear_cuts(z)
        found, (_, programme) = self._solved(self._nearest(z)), self._alone
        sizes = np.abs(found.normal) * programme.units[: len(z)]
        # Noise on a feature that moves freely would leave no halfspace with this normal.
        noise = (sizes < 1e-7 * sizes.max()) & ~programme.enclosure.bounded()[: len(z)]
        if sizes.any():
            normal = np.where(noise, 0.0, found.normal)
            yield self._supporting(normal / np.abs(normal).max())
        if found.distance > _SURELY_OUTSIDE:
            raise SolverError("z is outside the set, but no separating hyperplane could be proven.")

    def _violated_linear_cuts(self, z: Floats) -> Iterator[Cut]:
        """Yield the linear constraints on z alone that it breaks. They are exact cuts."""
        system, b, move = self._model.form.system, self._alone[0].b[0], z - self._x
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
    def _alone(self) -> tuple[RowData, ScaledProgramme]:
        return self._model.alone(self._x)

    def _nearest(self, z: Floats) -> Projection:
        row, programme = self._alone
        return nearest_in_units(programme, row, z - self._x)

    @staticmethod
    def _solved(found: Projection) -> Projection:
        if not np.isfinite(found.distance):
            raise SolverError("Clarabel could not find the nearest point of the set.")
        return found

    def _require_auxiliaries(self, start: int, X: Floats, clock: Clock) -> None:
        """Check that each row has values of the user's auxiliary variables that admit it."""
        model, checks = self._model, self._checks
        if not model.form.auxiliaries:
            return

        def admits(rows: Floats, V: Floats) -> Mask:
            values = {**checks.values(rows, rows), **model.form.auxiliary_values(V)}
            return checks.with_auxiliaries.holds(values, EQUALITY_TOLERANCE)

        def find(at: int) -> Floats:
            row, programme = model.alone(X[at])
            found = nearest_in_units(programme, row, np.zeros(X.shape[1]))
            is_provable = programme.enclosure.bounded().all()
            if found.lower_bound > _SURELY_INSIDE or (
                found.distance > _SURELY_OUTSIDE and not is_provable
            ):
                clauses = (
                    str(c) for c in checks.structure.other_clauses if checks.has_auxiliaries(c)
                )
                cause = f"no values of the auxiliary variables satisfy {' and '.join(clauses)}"
                raise outside_set_error(self.table, start + at, f"{cause} at z = x")
            return found.v

        require_auxiliaries(X, np.zeros(model.form.system.A.shape[1]), admits, find, clock)
