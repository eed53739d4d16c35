"""Closing the gap on each row with as few solves as will do.

x enters only the right-hand side and the box, so one row's dual bounds every row, and its move can
be tried on each. The search goes from cheap to dear, and a row leaves it as soon as it may stop:

1. the bound of the box alone;
2. solutions of the rows solved so far;
3. a few first-order steps from those, on all rows at once;
4. an interior-point method on all rows at once, if the system is small or dense;
5. the solver, on growing batches of rows, with step 2 again after each;
6. the solver on the row alone, with its own scaling and the finest tolerance; then a second solver.

Every solution is only offered to the `Incumbents`, which check it. They do rely on the enclosure of
the programme that comes with a dual, so that must hold the row's own set.
"""

from dataclasses import replace
from typing import TypeAlias, final

import numpy as np

from rerm.numerics.arrays import Floats, Indices, Mask
from rerm.numerics.cones import Exponential
from rerm.numerics.intervals import Interval
from rerm.oracles.backends.contract import MOST_ITERATIONS, Backend
from rerm.oracles.conic.enclosure import FAR_BOUND
from rerm.oracles.conic.incumbents import RELATIVE_GAP, Incumbents
from rerm.oracles.conic.model import ConicModel
from rerm.oracles.conic.pdhg import pdhg_applies
from rerm.oracles.conic.programme import LoadedSolver, RowData, ScaledProgramme
from rerm.oracles.query import Query
from rerm.oracles.results import OUT_OF_TIME

WarmStart: TypeAlias = tuple[Floats, Floats]  # points and duals, one of each for a row

_USUAL_TOLERANCE, _FINER_TOLERANCE, _FINEST_TOLERANCE = 1e-9, 2e-11, 1e-12
_NEARLY_TIGHT = 200 * RELATIVE_GAP
_FEW_ITERATIONS = 100  # of a first-order solver, which cost about as much as one other solve
_ROWS_TO_REFINE = 8  # still to solve, for a change of tolerance to pay
_LARGEST_BATCH = 256
_POOL_SIZE = 32  # solutions that are kept for other rows to try
_PDHG_STEPS = (40, 80, 160)
_PDHG_LEAST_ROWS = 16
_PDHG_LEAST_VARIABLES = 100  # with fewer, a solve is quicker than accurate first-order steps
_LEAST_ROWS_TOGETHER = 16  # with fewer, the solver is quicker than the batched interior point
_FACTOR_CELLS = 2**19  # in the Cholesky factors of one of its batches
_COMPILING_SECONDS = 10.0  # with less time left, that method must have been compiled already


@final
class ConicSearch:
    """The work on one query, over one block of rows after another. `calls` counts the solves."""

    def __init__(
        self, model: ConicModel, query: Query, tolerance: float = _USUAL_TOLERANCE
    ) -> None:
        self._model, self._query, self._tolerance = model, query, tolerance
        self._system, self._clock = model.form.system, query.clock
        height, width = self._system.A.shape
        self._points, self._duals = np.empty((0, width)), np.empty((0, height))
        self.calls = 0

    def run(
        self, rows: RowData, programme: ScaledProgramme, start: WarmStart | None = None
    ) -> Incumbents:
        """Bound the rows' minima. `start` holds their solutions for a direction near this one."""
        best = Incumbents(self._system, rows, self._query)
        best.offer_duals(np.arange(len(rows)), programme, np.zeros_like(best.Y))
        if start is not None and len(at := np.flatnonzero(best.is_open())):
            self._first_order(best, programme, at, start[0][at], start[1][at])
        refined = self._solve_in_batches(best, programme, tries_first_order=start is None)
        # On exponential cones the last digits of a clear verdict are not worth another solve.
        refined &= self._system.cones.count(Exponential) > 0
        enough = refined & best.is_clear() & best.is_tight(_NEARLY_TIGHT)
        for row in np.flatnonzero(best.is_open() & ~enough):
            if not self._clock.is_spent():
                self._solve_alone(best, np.array([row]))
        is_open = best.is_open()
        best.reason[~is_open | best.is_tight()] = ""
        if self._clock.is_spent():
            best.reason[is_open] = OUT_OF_TIME
        return best

    def _solve_in_batches(
        self, best: Incumbents, programme: ScaledProgramme, *, tries_first_order: bool
    ) -> Mask:
        """Steps 2 to 5. Return the rows that stayed open even at the finer tolerance."""
        waiting, size, solver = best.is_open(), 1, None
        done, refined, tries_together = 0, np.zeros_like(waiting), self._model.solves_together
        while not self._clock.is_spent():
            self._try_pool(best, programme, np.flatnonzero(waiting))
            at = np.flatnonzero(waiting & best.is_open())
            if tries_first_order and len(self._duals):
                V, Y = (np.tile(pool[-1], (len(at), 1)) for pool in (self._points, self._duals))
                at, tries_first_order = self._first_order(best, programme, at, V, Y), False
            if tries_together and len(self._duals):
                at, tries_together = self._solve_together(best, programme, at), False
            self._clock.advance(len(waiting) - len(at) - done)
            done = len(waiting) - len(at)
            if not len(at):
                break
            backend, batch = self._model.backends[0], at[:size]
            solver = solver or programme.start(backend, best.c, self._tolerance, self._clock)
            waiting = np.isin(np.arange(len(waiting)), at[size:])
            V, Y = self._solve(best, batch, solver)
            left = batch[best.is_open()[batch]]
            is_too_coarse = 2 * len(left) > len(V) and programme.enclosure.bounded().all()
            if self._tolerance == _FINER_TOLERANCE:
                refined[left] = True
            elif is_too_coarse and waiting.sum() >= _ROWS_TO_REFINE:
                # At this tolerance each row would be solved twice.
                self._tolerance, solver, waiting[left] = _FINER_TOLERANCE, None, True
            self._keep(V, Y)
            size = min(size * (4 if self._query.tight else 2), _LARGEST_BATCH)
        return refined

    def _keep(self, V: Floats, Y: Floats) -> None:
        self._points = np.vstack([self._points, V])[-_POOL_SIZE:]
        self._duals = np.vstack([self._duals, Y])[-_POOL_SIZE:]

    def _try_pool(self, best: Incumbents, programme: ScaledProgramme, at: Indices) -> None:
        """Offer each row the kept solution whose dual suits it best, if that looks like enough."""
        if not (len(at) and len(self._duals)):
            return
        rows = best.rows[at]
        box = rows.box & programme.enclosure & Interval(*np.array([[-1e100], [1e100]]))
        lower, upper, is_tight = best.lower.copy(), best.upper.copy(), np.zeros(len(best.Z), bool)
        with np.errstate(all="ignore"):
            bounds = box.minima(best.c + self._duals @ self._system.A)
            bounds -= rows.b.midpoint() @ self._duals.T
            chosen = np.nan_to_num(bounds, nan=-np.inf).argmax(axis=1)
            V, Y = np.clip(self._points[chosen], box.lower, box.upper), self._duals[chosen]
            lower[at], upper[at] = bounds[np.arange(len(at)), chosen], V @ best.c
            is_tight[at] = np.abs(upper - lower)[at] <= RELATIVE_GAP * (np.abs(V) @ np.abs(best.c))
        stops = best.stopping_rule().stops_early(lower, upper)
        if (hopeful := (is_tight | stops)[at]).any():
            best.offer_duals(at[hopeful], programme, Y[hopeful])
            repaired = self._model.repair(programme, rows[hopeful], V[hopeful]).quickly()
            best.offer_points(at[hopeful], repaired, Y[hopeful])

    def _first_order(
        self, best: Incumbents, programme: ScaledProgramme, at: Indices, V: Floats, Y: Floats
    ) -> Indices:
        """Improve rough solutions for all these rows at once. Return those that are still open."""
        accuracy, wants_verdicts = self._query.accuracy, best.stopping_rule().stops_below
        saves_solves = wants_verdicts or (accuracy and len(best.c) >= _PDHG_LEAST_VARIABLES)
        is_worthwhile = saves_solves and len(at) >= _PDHG_LEAST_ROWS and pdhg_applies(self._system)
        for steps in _PDHG_STEPS if is_worthwhile else ():
            V, Y = programme.first_order_steps(best.c, best.rows[at], V, Y, steps)
            best.offer_duals(at, programme, Y)
            with np.errstate(all="ignore"):
                enough = best.stopping_rule().below if wants_verdicts else best.lower + accuracy
                hopeful = (V @ best.c <= enough[at]) & best.is_open()[at]
            if hopeful.any():
                repaired = self._model.repair(programme, best.rows[at[hopeful]], V[hopeful])
                best.offer_points(at[hopeful], repaired.roughly(), Y[hopeful])
            still = best.is_open()[at]
            at, V, Y = at[still], V[still], Y[still]
            if not len(at) or (wants_verdicts and still.mean() > 0.5) or self._clock.is_spent():
                break
        return at

    def _solve_together(self, best: Incumbents, programme: ScaledProgramme, at: Indices) -> Indices:
        """Step 4. Return the rows that are still open."""
        if len(at) < _LEAST_ROWS_TOGETHER or not programme.enclosure.bounded().all():
            return at
        from rerm.oracles.conic.normal_equations import substitute  # both import Numba
        from rerm.runtime.compiler import is_compiled

        if self._clock.remaining() <= (0 if is_compiled(substitute) else _COMPILING_SECONDS):
            return at
        solve, waiting = programme.start_together(best.c, RELATIVE_GAP / 4), at
        size = max(_FACTOR_CELLS // len(best.c) ** 2, 2 * _LEAST_ROWS_TOGETHER)
        while len(waiting) >= _LEAST_ROWS_TOGETHER and not self._clock.is_spent():
            batch, waiting = waiting[:size], waiting[size:]
            V, Y = solve(rows := best.rows[batch])
            self.calls += len(batch)
            best.offer_duals(batch, programme, Y)
            best.offer_points(batch, self._model.repair(programme, rows, V).quickly(), Y)
            if best.is_open()[batch].mean() > 0.5:
                break
            self._keep(V, Y)
            self._try_pool(best, programme, waiting)
            waiting = waiting[best.is_open()[waiting]]
        return at[best.is_open()[at]]

    def _solve_alone(self, best: Incumbents, at: Indices) -> None:
        """Step 6. If the set has no enclosure, its part with ⟨c, δ⟩ <= 0 may have one."""
        rows, (first, *spares) = best.rows[at], self._model.backends
        programme = ScaledProgramme(self._system, rows, self._clock)
        if not programme.enclosure.bounded().all():
            programme = ScaledProgramme(self._system, rows, self._clock, objective_cutoff=best.c)

        def solve(backend: type[Backend], iterations: int = MOST_ITERATIONS) -> None:
            solver = programme.start(backend, best.c, _FINEST_TOLERANCE, self._clock, iterations)
            self._solve(best, at, solver)

        solve(first)
        if self._clock.is_spent() or not best.is_open()[at].any():
            return
        if np.isinf(best.lower[at]).all():
            self._attack_unbounded(best, at, programme)
            return
        for backend in spares:
            # Another solver can be slow, and is not worth the last digits of a clear verdict.
            if not best.is_clear()[at].all():
                solve(backend)
            elif not best.is_tight(_NEARLY_TIGHT)[at].all():
                solve(backend, _FEW_ITERATIONS)

    def _attack_unbounded(self, best: Incumbents, at: Indices, programme: ScaledProgramme) -> None:
        """Look for a point below the threshold of a set with no bound, within growing boxes."""
        best.reason[at] = "no bound on the set was found in this direction"
        if not np.isfinite(needed := -best.stopping_rule().below[at][0]):
            return
        rows, weights, clock = best.rows[at], np.abs(best.c), self._clock
        endless = ~programme.enclosure.bounded() & (weights > 0)
        with np.errstate(all="ignore"):
            size = np.abs(rows.X[0]) @ weights[: rows.X.shape[1]]
            step = np.maximum(2 * needed, size / 16) / weights
        for growth in FAR_BOUND ** np.arange(4):
            if best.upper[at] <= -needed or clock.is_spent():
                return
            longest = np.where(endless, growth * np.where(step > 0, step, 1.0), np.inf)
            near = replace(rows, box=rows.box & Interval(-longest, longest))
            within = ScaledProgramme(self._system, near, clock)
            solver = within.start(self._model.backends[0], best.c, _USUAL_TOLERANCE, clock)
            V, Y, _ = solver.solve(near, clock)
            self.calls += 1
            # Only the point is offered: the duals are those of a smaller set.
            best.offer_points(at, self._model.repair(within, near, V).thoroughly(clock), Y)

    def _solve(self, best: Incumbents, at: Indices, solver: LoadedSolver) -> tuple[Floats, Floats]:
        V, Y, solutions = solver.solve(best.rows[at], self._clock)
        at, name = at[: len(V)], solver.backend.name
        self.calls += len(at)
        best.offer_duals(at, solver.programme, Y)
        repaired = self._model.repair(solver.programme, best.rows[at], V)
        repaired.thoroughly(self._clock, is_coarse=solver.problem.tolerance == _USUAL_TOLERANCE)
        best.offer_points(at, repaired, Y)
        if name == self._model.backends[0].name:
            causes = "no point near its own is in the set", "its dual proves too little"
            best.reason[at] = [
                f"{name} ended with status {solution.status!r}, and {causes[is_feasible]}"
                for solution, is_feasible in zip(
                    solutions, repaired.is_feasible.tolist(), strict=True
                )
            ]
        return V, Y
