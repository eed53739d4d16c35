"""Turning a solver's points, which lie just outside the set, into checked members of it."""

from collections.abc import Sequence
from typing import final

import numpy as np
from scipy.sparse.linalg import lsqr

from rerm.clock import Clock
from rerm.numerics.arrays import Floats, Indices, Mask
from rerm.numerics.cones import Zero
from rerm.numerics.conjugate import conjugate_gradients
from rerm.numerics.rounding import gamma
from rerm.oracles.backends.clarabel import Clarabel
from rerm.oracles.programmes.programme import Programme, Rows
from rerm.oracles.reading.conic_form import ConicForm
from rerm.oracles.routes.declared import Checks

# Shares of the way from the solver's point to an anchor inside the set.
_NUDGES = (1e-13, 1e-11, 1e-10, 1e-9, 1e-8, 1e-7)
_SHOVES = (0.0, 1e-13, 1e-9, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 0.1, 0.5)
_RETREATS = (1e-6, 1e-3, 0.01, 0.03, 0.1, 0.3)
_MOST_CONJUGATE = 20  # steps
_TEETH = 4096
# Room to spare, so that the user's own check passes whatever order it adds things up in.
_SPARE_ROOM = -gamma(8)


@final
class Admission:
    """The points admitted so far for some rows. A row with none has x itself.

    Attributes
    ----------
    Z : (rows, features)
    V : (rows, variables), the moves and auxiliary values that `Z` was checked with
    """

    def __init__(
        self, checks: Checks, form: ConicForm, programme: Programme, rows: Rows, V: Floats
    ) -> None:
        self._checks, self._form, self._programme, self._rows = checks, form, programme, rows
        # A downhill enclosure may leave out auxiliary values that are as good as any others.
        self._box = rows.box if programme.is_downhill else rows.box & programme.enclosure
        self._proposed = self._clip(V, self._box.lower, self._box.upper)
        self._equalities = programme.system.A[: programme.system.cones.count(Zero)]
        self.Z, self.V = rows.X.copy(), np.zeros_like(self._proposed)
        self.admitted: Mask = np.zeros(len(rows), dtype=bool)

    def try_quickly(self) -> "Admission":
        self._pull(np.zeros(1), _NUDGES[::4], _SPARE_ROOM, self._balanced())
        return self

    def try_roughly(self) -> "Admission":
        """Give up as much of a rough point's move as it takes."""
        for _ in range(3 * bool(self._equalities.nnz)):
            self._rebalance()
        self._pull(np.zeros(1), _RETREATS, _SPARE_ROOM, self._balanced())
        return self

    def try_hard(self, clock: Clock, *, is_coarse: bool = False) -> "Admission":
        """Points that are `is_coarse` can be solved for again, so they may give up more instead."""
        balanced = self._balanced()
        self._pull(np.zeros(1), _NUDGES, _SPARE_ROOM, balanced)
        if len(self._equalities.data) and not self.admitted.all():
            for row in np.flatnonzero(~self.admitted):
                self._meet(np.arange(self._equalities.shape[0]), int(row), self._proposed[row])
            balanced = self._balanced()
            self._pull(np.zeros(1), _NUDGES, _SPARE_ROOM, balanced)
        self._pull(np.zeros(1), _SHOVES[3:7] if is_coarse else (), _SPARE_ROOM, balanced)
        # Pulling towards x cannot mend a constraint that is tight at x too. A central point can.
        waiting = ~self.admitted & balanced
        while waiting.any() and not clock.is_spent():
            first = np.flatnonzero(waiting)[:1]
            session = self._programme.start(Clarabel, np.zeros(self.V.shape[1]), 1e-10, clock)
            centre = session.solve(self._rows[first], clock)[0]
            self._pull(centre, _NUDGES, _SPARE_ROOM, waiting)
            self._persist(int(first[0]), centre[0])
            waiting[first] = False
            waiting &= ~self.admitted
        return self

    def _persist(self, row: int, centre: Floats) -> None:
        """Admit a point as it evaluates, with no room to spare, since the set may have none."""
        only = np.arange(len(self.admitted)) == row
        for share in _SHOVES:
            if share == _SHOVES[3] and not self.admitted[row]:
                self._comb(row, centre)
            for anchor in (centre, np.zeros(1)):
                self._pull(anchor, [share], 0.0, only)

    def _comb(self, row: int, centre: Floats) -> None:
        """Handle inequalities that add up to an equality, which only lucky rounding satisfies."""
        system, b = self._programme.system, self._rows.b[row].middle()
        ends = np.stack([self._proposed[row], centre])
        with np.errstate(all="ignore"):
            tight = np.abs(b - ends @ system.A.T) <= 1e-7 * (system.sizes @ self._programme.units)
        flat = np.flatnonzero(tight.all(axis=0))
        if not (flat >= self._equalities.shape[0]).any():
            return
        ends[0] += 1e-8 * (ends[1] - ends[0])
        for end in ends:
            self._meet(flat, row, end)
        V = ends[0] + np.linspace(0, 1e-8, _TEETH)[:, None] * (ends[1] - ends[0])
        # Moves on a common grid cancel exactly, if it is coarse enough for x + δ not to round.
        grids = np.outer(2.0 ** -(50 + np.arange(_TEETH) % 8), self._programme.units)
        V = (np.rint(V / grids) + np.random.default_rng(0).integers(-1, 2, V.shape)) * grids
        copies = self._rows[np.full(_TEETH, row)]
        trial = Admission(self._checks, self._form, self._programme, copies, V)
        trial._pull(np.zeros(1), [0.0], 0.0, trial._balanced())
        for lucky in np.flatnonzero(trial.admitted)[:1]:
            self.Z[row], self.V[row], self.admitted[row] = trial.Z[lucky], trial.V[lucky], True

    def _pull(self, anchor: Floats, shares: Sequence[float], allowance: float, among: Mask) -> None:
        for share in shares:
            rows = np.flatnonzero(among & ~self.admitted)
            if not len(rows):
                return
            X, V, box = self._rows.X[rows], self._proposed[rows], self._box[rows]
            V += share * (self._clip(anchor, box.lower, box.upper) - V)
            Z = self._checks.structure.box.place(X, V[:, : X.shape[1]])
            values = {**self._checks.values(X, Z), **self._form.auxiliary_values(V)}
            passed = self._checks.everything.holds(values, allowance) & np.isfinite(Z).all(axis=1)
            rows = rows[passed]
            self.Z[rows], self.V[rows], self.admitted[rows] = Z[passed], V[passed], True

    def _balanced(self) -> Mask:
        """Say which moves meet the equalities on their own scale, which may be far below x's."""
        A, b = self._equalities, self._rows.b[:, : self._equalities.shape[0]]
        with np.errstate(all="ignore"):
            reached, allowed = self._proposed @ A.T, 1e-9 * (abs(A) @ self._programme.units)
            return np.asarray(
                ((reached >= b.lower - allowed) & (reached <= b.upper + allowed)).all(1)
            )

    def _rebalance(self) -> None:
        """Take all points towards the equalities at once: quicker than `_meet`, and less sure."""
        A, V, box = self._equalities, self._proposed, self._box
        with np.errstate(all="ignore"):
            room = np.clip(np.minimum(V - box.lower, box.upper - V), 0, self._programme.units)
            missed = self._rows.b[:, : A.shape[0]].middle() - V @ A.T
            prices = conjugate_gradients(lambda Y: (Y @ A * room) @ A.T, missed, _MOST_CONJUGATE)
            V[:] = self._clip(V + prices @ A * room, box.lower, box.upper)

    def _meet(self, constraints: Indices, row: int, v: Floats) -> None:
        """Make constraints hold with equality, in place. Variables with room move most."""
        A, box = self._programme.system.A[constraints], self._box[row]
        b = self._rows.b[row].middle()[constraints]
        with np.errstate(all="ignore"):
            for _ in range(2):
                room = np.clip(np.minimum(v - box.lower, box.upper - v), 0, self._programme.units)
                sizes = abs(A) @ room
                weights = np.divide(1, sizes, out=np.zeros_like(sizes), where=sizes > 0)
                matrix = A * room * weights[:, None]
                step = lsqr(matrix, weights * (b - A @ v), atol=1e-14, btol=1e-14)[0]
                v[:] = self._clip(v + room * step, box.lower, box.upper)

    @staticmethod
    def _clip(V: Floats, lower: Floats, upper: Floats) -> Floats:
        return np.asarray(
            np.minimum(np.maximum(np.nan_to_num(V, posinf=0, neginf=0), lower), upper)
        )
