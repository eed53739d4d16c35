"""A conic system made ready for a solver, for a block of rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import final

import numpy as np

from rerm.numerics.arrays import Floats, Indices, Mask
from rerm.numerics.intervals import Interval
from rerm.numerics.rounding import extended_product, power_of_two
from rerm.oracles.backends.contract import MOST_ITERATIONS, Backend, ConicProblem, ConicSolution
from rerm.oracles.conic.enclosure import enclose
from rerm.oracles.conic.equilibration import RowScaling
from rerm.oracles.conic.interior_point import BatchedInteriorPoint
from rerm.oracles.conic.pdhg import BatchedPDHG
from rerm.proofs.boundedness import move_error_past_cutoff, proven_box, with_objective_cutoff
from rerm.proofs.duality import ConicSystem, dual_bound
from rerm.runtime.clock import Clock
from rerm.runtime.deadline import needs_process, yielded_within

# In units. It stands in for an infinite side of the box, where other rows have a finite one.
_FARTHEST_SIDE = 2.0**30


@final
@dataclass(frozen=True)
class RowData:
    """Some rows x, each with its right-hand side and its box on v = (δ, auxiliaries)."""

    X: Floats
    b: Interval
    box: Interval

    @classmethod
    def around(cls, X: Floats, b: Interval, moves: Interval, redundant: Mask) -> "RowData":
        """Box in the moves, hold the `redundant` auxiliaries at 0, and leave the others free."""
        free = np.tile(np.where(redundant, 0.0, np.inf), (len(X), 1))
        return cls(X, b, Interval(np.hstack([moves.lower, -free]), np.hstack([moves.upper, free])))

    def __len__(self) -> int:
        return len(self.X)

    def __getitem__(self, rows: Indices | Mask) -> "RowData":
        return RowData(self.X[rows], self.b[rows], self.box[rows])


@final
class ScaledProgramme:
    """A conic system in two forms: as declared for the proofs, and scaled for the solvers.

    Solvers see variables divided by `units` and rows scaled by `RowScaling`, without the variables
    that are fixed at 0. Points and duals are mapped back before anything is concluded from them.

    Parameters
    ----------
    objective_cutoff
        A direction c. Only the part of the set with ⟨c, v⟩ <= 0 is then enclosed. It holds every
        point that is at least as good as x, and is often bounded where the whole set is not.

    Attributes
    ----------
    enclosure, boundedness
        A box that is proven to hold the sets of all the rows, and the certificate that it took.
    units
        A power of two near each variable's size.
    """

    def __init__(
        self,
        system: ConicSystem,
        rows: RowData,
        clock: Clock,
        *,
        objective_cutoff: Floats | None = None,
    ) -> None:
        self.system, self._cutoff = system, objective_cutoff
        b, box = rows.b.hull(), rows.box.hull()
        enclosed, self.has_cutoff = (system, b), objective_cutoff is not None
        if objective_cutoff is not None:
            enclosed = with_objective_cutoff(system, b, objective_cutoff, rows.X.shape[1])
        self.enclosure, self.units, self.boundedness = enclose(*enclosed, box, clock.remaining())
        self._free = self.enclosure.magnitude() > 0
        reduced, self._kept = system.restricted(self._free)
        self._scaling = RowScaling(reduced, b[self._kept], self.units[self._free])
        self._scaled = self._scaling.system
        self._has_bounds = np.isfinite([rows.box.lower, rows.box.upper]).any(axis=1)

    def start(
        self,
        backend: type[Backend],
        c: Floats,
        tolerance: float,
        clock: Clock,
        iterations: int = MOST_ITERATIONS,
    ) -> "LoadedSolver":
        problem, size = self._problem(c, tolerance, clock)
        return LoadedSolver(self, backend, replace(problem, iterations=iterations), size)

    def start_together(
        self, c: Floats, tolerance: float
    ) -> Callable[[RowData], tuple[Floats, Floats]]:
        """Return a function that finds some rows' unchecked points and duals, all at once."""
        problem, size = self._problem(c, tolerance, Clock())
        method = BatchedInteriorPoint(problem)
        return lambda rows: self._from_solver(*method.solve(*self._to_solver(rows)), size)

    def first_order_steps(
        self, c: Floats, rows: RowData, V: Floats, Y: Floats, steps: int
    ) -> tuple[Floats, Floats]:
        """Take these points and duals some first-order steps towards each row's own."""
        (scaled, size), (b, box) = self._objective(c), self._to_solver(rows)
        with np.errstate(all="ignore"):
            start = (
                (V / self.units)[:, self._free],
                self._scaling.duals_to_solver(Y[:, self._kept] / size),
            )
            V, Y = BatchedPDHG(self._scaled, scaled).advance(b, box, *start, steps)
        return self._from_solver(np.nan_to_num(V), np.nan_to_num(Y), size)

    def lower_bound(self, c: Floats, Y: Floats, rows: RowData) -> tuple[Floats, Floats]:
        """Return proven bounds on min ⟨c, v⟩ from any duals `Y`, and the duals that prove them."""
        box, Y = rows.box & self.enclosure, self.system.cones.round_into_dual(Y)
        bound = dual_bound(self.system, c, Y, rows.b, box)
        if np.isinf(bound).any():
            # Dropping the cones that hold an unbounded variable is a relaxation, and may be enough.
            cone_of_row = self.system.cones.cone_of_row
            touched = self.system.sizes @ ~self.enclosure.bounded() > 0
            relaxed = np.where(
                np.isinf(bound)[:, None] & np.isin(cone_of_row, cone_of_row[touched]), 0.0, Y
            )
            bound, Y = dual_bound(self.system, c, relaxed, rows.b, box), relaxed
        return bound, Y

    def move_error(self, rows: RowData, direction_error: Floats) -> Floats:
        """Return the part of each row's `objective_error` that is due to its moves."""
        features = len(direction_error)
        if (c := self._cutoff) is None:
            longest = (rows.box & self.enclosure).magnitude()[:, :features]
            return np.asarray(extended_product(longest, direction_error).sum(axis=1))

        def box_below(level: float) -> Interval:
            if not level:
                return self.enclosure
            part = with_objective_cutoff(self.system, rows.b.hull(), c, features, level)
            return proven_box(*part, rows.box.hull(), self.boundedness)

        return np.full(len(rows), move_error_past_cutoff(box_below, direction_error))

    def _problem(self, c: Floats, tolerance: float, clock: Clock) -> tuple[ConicProblem, float]:
        (scaled, size), seconds = self._objective(c), max(clock.remaining(), 1e-3)
        has_lower, has_upper = np.asarray(self._has_bounds)[:, self._free]
        return ConicProblem(self._scaled, scaled, has_lower, has_upper, tolerance, seconds), size

    def _objective(self, c: Floats) -> tuple[Floats, float]:
        scaled = (c * self.units)[self._free]
        size = float(power_of_two(np.abs(scaled).max(initial=0.0)))
        return scaled / size, size

    def _to_solver(self, rows: RowData) -> tuple[Floats, Interval]:
        units = self.units[self._free]
        # A side far outside the set changes nothing, but would spoil the solver's accuracy.
        far = np.minimum(2 * self.enclosure.magnitude()[self._free] / units, _FARTHEST_SIDE)
        with np.errstate(all="ignore"):
            box = rows.box[:, self._free]
            b = self._scaling.sides(rows.b.midpoint()[:, self._kept])
            return b, Interval(box.lower / units, box.upper / units) & Interval(-far, far)

    def _from_solver(self, points: Floats, duals: Floats, size: float) -> tuple[Floats, Floats]:
        V, Y = np.zeros((len(points), len(self.units))), np.zeros((len(duals), len(self._kept)))
        with np.errstate(all="ignore"):
            V[:, self._free] = points * self.units[self._free]
            Y[:, self._kept] = self._scaling.duals_from_solver(duals * size)
        return V, Y


@final
@dataclass(frozen=True)
class LoadedSolver:
    """A solver loaded with a programme and an objective."""

    programme: ScaledProgramme
    backend: type[Backend]
    problem: ConicProblem
    objective_size: float

    def solve(self, rows: RowData, clock: Clock) -> tuple[Floats, Floats, list[ConicSolution]]:
        """Return unchecked points and duals for the first rows: all, if time allows."""
        b, box = self.programme._to_solver(rows)
        if needs_process(self.problem.system.A.nnz, seconds := clock.remaining()):
            work = partial(_attempts, partial(self.backend, self.problem), b, box)
            attempts = yielded_within(seconds, work)
        else:
            attempts = _attempts(lambda: self._solver, b, box)
        solutions = []
        for found in attempts:
            solutions.append(found)
            if clock.is_spent():
                break
        solutions = solutions or [ConicSolution.empty(self.problem, "out of time")]
        V, Y = (
            np.array([found.v for found in solutions]),
            np.array([found.y for found in solutions]),
        )
        return *self.programme._from_solver(V, Y, self.objective_size), solutions

    @cached_property
    def _solver(self) -> Backend:
        return self.backend(self.problem)


def _attempts(load: Callable[[], Backend], b: Floats, box: Interval) -> Iterator[ConicSolution]:
    solver = load()
    for row in range(len(b)):
        yield solver.attempt(b[row], box[row])
