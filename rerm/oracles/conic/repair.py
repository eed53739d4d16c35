"""Turning a solver's points, which lie just outside the set, into checked members of it."""

from collections.abc import Iterable
from typing import Self, final

import numpy as np
from scipy.sparse.linalg import lsqr

from rerm.numerics.arrays import Floats, Indices, Mask
from rerm.numerics.cones import Zero
from rerm.numerics.conjugate import conjugate_gradients
from rerm.numerics.intervals import Interval
from rerm.numerics.rounding import gamma
from rerm.oracles.backends.clarabel import Clarabel
from rerm.oracles.canonical.conic_form import ConicForm
from rerm.oracles.canonical.membership import FeasibilityChecks
from rerm.oracles.conic.programme import RowData, ScaledProgramme
from rerm.oracles.repair import repair, steps_between
from rerm.runtime.clock import Clock

# An inequality must hold with this share of its terms to spare, so that the user's own check
# passes whatever order it adds things up in.
SPARE_ROOM = -gamma(8)
_SHORT_STEPS = steps_between(1e-13, 1e-7)
_CONJUGATE_STEPS = 20
_ROUNDING_TRIALS = 4096
_NO_MOVE = np.zeros(1)


@final
class PrimalRepair:
    """Moves some rows' proposed points into their sets, with as much effort as is asked for.

    Each point is clipped to the box, corrected for the equalities, and drawn towards x or a central
    point (see `oracles.repair`) until the user's own constraints hold for it in floating point.

    Attributes
    ----------
    is_feasible : (rows,)
    Z : (rows, features)
        The checked points; x itself for a row that has none.
    V : (rows, variables)
        The moves and auxiliary values that they were checked with.
    """

    def __init__(
        self,
        checks: FeasibilityChecks,
        form: ConicForm,
        programme: ScaledProgramme,
        rows: RowData,
        V: Floats,
    ) -> None:
        self._checks, self._form, self._programme, self._rows = checks, form, programme, rows
        # An enclosure under an objective cutoff may leave out good auxiliary values.
        self._box = rows.box if programme.has_cutoff else rows.box & programme.enclosure
        self._proposed = _clip(V, self._box)
        self._equalities = programme.system.A[: programme.system.cones.count(Zero)]
        self.Z, self.V = rows.X.copy(), np.zeros_like(self._proposed)
        self.is_feasible: Mask = np.zeros(len(rows), dtype=bool)

    def quickly(self) -> Self:
        """For points that are most likely in the set already, or else not worth the trouble."""
        self._draw_towards(_NO_MOVE, _SHORT_STEPS[::4], self._meets_equalities())
        return self

    def roughly(self) -> Self:
        """For a first-order method's points: give up as much of the move as it takes."""
        for _ in range(3 * bool(self._equalities.nnz)):
            self._approach_equalities()
        self._draw_towards(_NO_MOVE, [1e-6, *steps_between(1e-3, 0.3)], self._meets_equalities())
        return self

    def thoroughly(self, clock: Clock, *, is_coarse: bool = False) -> Self:
        """For a solver's points. If `is_coarse`, they may give up more, to be solved for anew."""
        self._draw_towards(_NO_MOVE, _SHORT_STEPS, balanced := self._meets_equalities())
        if self._equalities.nnz and not self.is_feasible.all():
            for row in np.flatnonzero(~self.is_feasible).tolist():
                self._solve_equalities(
                    np.arange(self._equalities.shape[0]), row, self._proposed[row]
                )
            self._draw_towards(_NO_MOVE, _SHORT_STEPS, balanced := self._meets_equalities())
        self._draw_towards(_NO_MOVE, steps_between(1e-6, 1e-3) if is_coarse else (), balanced)
        # Drawing towards x cannot mend a constraint that is tight at x too. A central point can,
        # and an interior-point solver with no objective gives one.
        waiting = balanced & ~self.is_feasible
        while waiting.any() and not clock.is_spent():
            first = np.flatnonzero(waiting)[:1]
            solver = self._programme.start(Clarabel, np.zeros(self.V.shape[1]), 1e-10, clock)
            centre = solver.solve(self._rows[first], clock)[0][0]
            self._draw_towards(centre, _SHORT_STEPS, waiting)
            self._without_spare_room(int(first[0]), centre)
            waiting[first] = False
            waiting &= ~self.is_feasible
        return self

    def _draw_towards(
        self, anchor: Floats, steps: Iterable[float], among: Mask, allowance: float = SPARE_ROOM
    ) -> None:
        def accept(rows: Indices, V: Floats) -> Mask:
            X = self._rows.X[rows]
            Z = self._checks.structure.box.place(X, V[:, : X.shape[1]])
            values = {**self._checks.values(X, Z), **self._form.auxiliary_values(V)}
            passed = self._checks.with_auxiliaries.holds(values, allowance) & np.isfinite(Z).all(
                axis=1
            )
            self.Z[rows[passed]], self.V[rows[passed]] = Z[passed], V[passed]
            return np.asarray(passed)

        if (waiting := among & ~self.is_feasible).any():
            anchors = _clip(anchor, self._box)
            self.is_feasible |= repair(self._proposed, anchors, steps, waiting, accept)

    def _without_spare_room(self, row: int, centre: Floats) -> None:
        """Accept a point as it evaluates, since the set may have no interior."""
        only = np.arange(len(self.Z)) == row
        for step in (0.0, 1e-13, 1e-9, *steps_between(1e-6, 0.5)):
            if step == 1e-6 and not self.is_feasible[row]:
                self._try_roundings(row, centre)
            for anchor in (centre, _NO_MOVE):
                self._draw_towards(anchor, [step], only, allowance=0.0)

    def _try_roundings(self, row: int, centre: Floats) -> None:
        """Handle inequalities that add up to an equality, which only lucky rounding satisfies."""
        system, units, b = self._programme.system, self._programme.units, self._rows.b[row]
        ends = np.stack([self._proposed[row], centre])
        with np.errstate(all="ignore"):
            is_active = np.abs(b.midpoint() - ends @ system.A.T) <= 1e-7 * (system.sizes @ units)
        implicit = np.flatnonzero(is_active.all(axis=0))
        if not (implicit >= self._equalities.shape[0]).any():
            return
        ends[0] += 1e-8 * (ends[1] - ends[0])
        for end in ends:
            self._solve_equalities(implicit, row, end)
        V = ends[0] + np.linspace(0, 1e-8, _ROUNDING_TRIALS)[:, None] * (ends[1] - ends[0])
        # Moves on a common grid cancel exactly, if it is coarse enough for x + δ not to round.
        grids = np.outer(2.0 ** -(50 + np.arange(len(V)) % 8), units)
        V = (np.rint(V / grids) + np.random.default_rng(0).integers(-1, 2, V.shape)) * grids
        copies = self._rows[np.full(len(V), row)]
        trial = PrimalRepair(self._checks, self._form, self._programme, copies, V)
        trial._draw_towards(_NO_MOVE, [0.0], trial._meets_equalities(), allowance=0.0)
        for lucky in np.flatnonzero(trial.is_feasible)[:1]:
            self.Z[row], self.V[row], self.is_feasible[row] = trial.Z[lucky], trial.V[lucky], True

    def _meets_equalities(self) -> Mask:
        """Say which moves meet the equalities on their own scale, which may be far below x's."""
        A, b = self._equalities, self._rows.b[:, : self._equalities.shape[0]]
        with np.errstate(all="ignore"):
            reached, allowed = self._proposed @ A.T, 1e-9 * (abs(A) @ self._programme.units)
            is_met = (reached >= b.lower - allowed) & (reached <= b.upper + allowed)
        return np.asarray(is_met.all(axis=1))

    def _approach_equalities(self) -> None:
        """Correct all the points at once: quicker than `_solve_equalities`, and less exact."""
        A, V = self._equalities, self._proposed
        with np.errstate(all="ignore"):
            room, b = self._room(V, self._box), self._rows.b[:, : A.shape[0]].midpoint()
            Y = conjugate_gradients(lambda Y: (Y @ A * room) @ A.T, b - V @ A.T, _CONJUGATE_STEPS)
            V[:] = _clip(V + Y @ A * room, self._box)

    def _solve_equalities(self, constraints: Indices, row: int, v: Floats) -> None:
        """Make constraints hold with equality, in place, by weighted least squares."""
        A, box = self._programme.system.A[constraints], self._box[row]
        b = self._rows.b[row].midpoint()[constraints]
        with np.errstate(all="ignore"):
            for _ in range(2):
                sizes = abs(A) @ (room := self._room(v, box))
                weights = np.divide(1, sizes, out=np.zeros_like(sizes), where=sizes > 0)
                matrix = A * room * weights[:, None]
                step = lsqr(matrix, weights * (b - A @ v), atol=1e-14, btol=1e-14)[0]
                v[:] = _clip(v + room * step, box)

    def _room(self, V: Floats, box: Interval) -> Floats:
        """Weigh each variable by its distance from the box, so that those with room move most."""
        return np.clip(np.minimum(V - box.lower, box.upper - V), 0, self._programme.units)


def _clip(V: Floats, box: Interval) -> Floats:
    finite = np.nan_to_num(V, posinf=0, neginf=0)
    return np.asarray(np.minimum(np.maximum(finite, box.lower), box.upper))
