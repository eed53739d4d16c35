"""Closing the gap on each row with as few solves as will do."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias, final

import numpy as np

from rerm.numerics.arrays import Floats, Indices, Mask
from rerm.numerics.cones import Exponential
from rerm.oracles.answers import OUT_OF_TIME, Query
from rerm.oracles.backends.contract import MOST_ITERATIONS, Backend
from rerm.oracles.programmes.admission import Admission
from rerm.oracles.programmes.bounding import LOOSE
from rerm.oracles.programmes.programme import Programme, Rows, Session
from rerm.oracles.programmes.sketch import can_sketch
from rerm.oracles.programmes.tally import GAP, Tally
from rerm.oracles.reading.conic_form import ConicForm
from rerm.oracles.routes.declared import Checks
from rerm.proofs.conic import Interval
from rerm.proofs.redundancy import redundant_auxiliaries

Start: TypeAlias = tuple[Floats, Floats]

USUAL, CLOSE, FINE = 1e-9, 2e-11, 1e-12  # solver tolerances
_FEW_ITERATIONS = 100  # of a first-order solver, which cost about as much as one other solve
_NEARLY_TIGHT = 200 * GAP
_MANY = 8  # rows still to solve, for which a change of tolerance pays
_LARGEST_WAVE = 256
_REMEMBERED = 32
_FEWEST_SKETCHED = 16  # rows
_DEAR = 100  # variables; with fewer, a solve is quicker than an accurate sketch
_SKETCH_STEPS = (40, 80, 160)


@final
@dataclass(frozen=True)
class Compiled:
    """Everything about a threat that the solver routes need, whatever the rows."""

    checks: Checks
    form: ConicForm
    backends: tuple[type[Backend], ...]

    @cached_property
    def idle_auxiliaries(self) -> Mask:
        features = self.checks.structure.declaration.features.count
        if not self.form.auxiliaries:
            return np.zeros(self.form.system.A.shape[1] - features, dtype=bool)
        return redundant_auxiliaries(self.form.system, features)

    @cached_property
    def at_origin(self) -> list[tuple[Rows, Programme]]:
        """The shift route's one programme, once it is made: every class and shard can use it."""
        return []

    def rows(self, X: Floats) -> Rows:
        moves = self.checks.structure.box.moves(X)
        return Rows.around(X, self.form.right_side(X), moves, self.idle_auxiliaries)

    def admission(self, programme: Programme, rows: Rows, V: Floats) -> Admission:
        return Admission(self.checks, self.form, programme, rows, V)


@final
class Search:
    """The work on one query, over one block of rows after another."""

    def __init__(self, compiled: Compiled, query: Query, tolerance: float = USUAL) -> None:
        self._compiled, self._query, self._tolerance = compiled, query, tolerance
        self._system, self._clock = compiled.form.system, query.clock
        height, width = self._system.A.shape
        self._points, self._duals = np.empty((0, width)), np.empty((0, height))
        self.calls = 0

    def run(self, rows: Rows, programme: Programme, start: Start | None = None) -> Tally:
        """`start` holds the rows' points and duals for a direction near this one."""
        tally = Tally(self._system, rows, self._query)
        # With no dual at all, the bound is that of the box around the set.
        tally.offer_duals(np.arange(len(rows)), programme, np.zeros_like(tally.Y))
        if start is not None and len(at := tally.open_rows()):
            self._sketch(tally, programme, at, start[0][at], start[1][at])
        refined = self._solve_together(tally, programme, may_sketch=start is None)
        # On exponential cones the last digits of a clear verdict are not worth another solve.
        refined &= self._system.cones.count(Exponential) > 0
        enough = refined & tally.is_clear() & tally.is_tight(_NEARLY_TIGHT)
        for row in tally.open_rows():
            if not (enough[row] or self._clock.is_spent()):
                self._solve_alone(tally, np.array([row]))
        finished = np.ones(len(rows), dtype=bool)
        finished[tally.open_rows()] = False
        tally.reason[finished | tally.is_tight()] = ""
        if self._clock.is_spent():
            tally.reason[~finished] = OUT_OF_TIME
        return tally

    def _solve_together(self, tally: Tally, programme: Programme, *, may_sketch: bool) -> Mask:
        """Solve in growing waves, and after each let the other rows borrow what was found.

        Return the rows that stayed open even at the tolerance `CLOSE`.
        """
        waiting, wave, session = np.zeros(len(tally.rows), dtype=bool), 1, None
        waiting[tally.open_rows()] = True
        done, refined = 0, np.zeros_like(waiting)
        while not self._clock.is_spent():
            self._borrow(tally, programme, np.flatnonzero(waiting))
            at = np.intersect1d(np.flatnonzero(waiting), tally.open_rows())
            if may_sketch and len(self._duals):
                V, Y = (np.tile(last[-1], (len(at), 1)) for last in (self._points, self._duals))
                at, may_sketch = self._sketch(tally, programme, at, V, Y), False
            self._clock.advance(len(waiting) - len(at) - done)
            done = len(waiting) - len(at)
            if not len(at):
                break
            backend = self._compiled.backends[0]
            session = session or programme.start(backend, tally.c, self._tolerance, self._clock)
            waiting[:] = False
            waiting[at[wave:]] = True
            V, Y = self._solve(tally, at[:wave], session)
            left = np.intersect1d(at[:wave], tally.open_rows())
            if self._tolerance == CLOSE:
                refined[left] = True
            elif (
                2 * len(left) > len(V)
                and waiting.sum() >= _MANY
                and programme.enclosure.bounded().all()
            ):
                # This tolerance is too coarse for the set, and would have each row solved twice.
                self._tolerance, session, waiting[left] = CLOSE, None, True
            self._points = np.vstack([self._points, V])[-_REMEMBERED:]
            self._duals = np.vstack([self._duals, Y])[-_REMEMBERED:]
            wave = min(wave * (4 if self._query.tight else 2), _LARGEST_WAVE)
        return refined

    def _borrow(self, tally: Tally, programme: Programme, at: Indices) -> None:
        """Try on each row the remembered solution whose dual suits it best.

        x enters only the right-hand side and the box, so any row's dual bounds every row.
        """
        if not (len(at) and len(self._duals)):
            return
        rows = tally.rows[at]
        box = rows.box & programme.enclosure & Interval(*np.array([[-1e100], [1e100]]))
        with np.errstate(all="ignore"):
            reduced = tally.c + self._duals @ self._system.A
            guesses = box.lower @ np.maximum(reduced, 0).T + box.upper @ np.minimum(reduced, 0).T
            guesses -= rows.b.middle() @ self._duals.T
            best = np.nan_to_num(guesses, nan=-np.inf).argmax(axis=1)
            V = np.clip(self._points[best], box.lower, box.upper)
            least, most = guesses[np.arange(len(at)), best], V @ tally.c
            hopeful = np.abs(most - least) <= GAP * (np.abs(V) @ np.abs(tally.c))
        if self._query.threshold is not None:
            below, above = tally.band()
            hopeful |= (least > above[at]) & (self._query.flat_above or not self._query.tight)
            hopeful |= (most <= below[at]) & (not self._query.tight)
        if len(chosen := np.flatnonzero(hopeful)):
            Y = self._duals[best[chosen]]
            tally.offer_duals(at[chosen], programme, Y)
            admission = self._compiled.admission(programme, rows[chosen], V[chosen])
            tally.offer_points(at[chosen], admission.try_quickly(), Y)

    def _sketch(
        self, tally: Tally, programme: Programme, at: Indices, V: Floats, Y: Floats
    ) -> Indices:
        """Improve rough solutions for all these rows at once. Return those that are still open."""
        query = self._query
        wants_verdicts = query.threshold is not None and not query.tight
        saves_solves = wants_verdicts or (query.accuracy and len(tally.c) >= _DEAR)
        is_worthwhile = saves_solves and len(at) >= _FEWEST_SKETCHED
        for steps in _SKETCH_STEPS if is_worthwhile and can_sketch(self._system) else ():
            V, Y = programme.sketch(tally.c, tally.rows[at], V, Y, steps)
            tally.offer_duals(at, programme, Y)
            with np.errstate(all="ignore"):
                enough = tally.band()[0] if wants_verdicts else tally.least + query.accuracy
                hopeful = np.flatnonzero(
                    (V @ tally.c <= enough[at]) & np.isin(at, tally.open_rows())
                )
            if len(hopeful):
                admission = self._compiled.admission(programme, tally.rows[at[hopeful]], V[hopeful])
                tally.offer_points(at[hopeful], admission.try_roughly(), Y[hopeful])
            still = np.isin(at, tally.open_rows())
            at, V, Y = at[still], V[still], Y[still]
            if not len(at) or (wants_verdicts and still.mean() > 0.5) or self._clock.is_spent():
                break
        return at

    def _solve_alone(self, tally: Tally, at: Indices) -> None:
        """Give one row units and an enclosure of its own, and the solvers' finest tolerance."""
        rows = tally.rows[at]
        programme = Programme(self._system, rows, self._clock)
        downhill = None if programme.enclosure.bounded().all() else tally.c
        if downhill is not None:
            programme = Programme(self._system, rows, self._clock, downhill=downhill)
        first, *spares = self._compiled.backends
        if self._settles(tally, at, programme, first):
            return
        if np.isinf(tally.least[at]).all():
            self._venture(tally, at, programme)
            return
        for backend in spares:
            # Another solver can be slow, and is not worth the last digits of a clear verdict.
            if not tally.is_clear()[at].all():
                self._settles(tally, at, programme, backend)
            elif not tally.is_tight(_NEARLY_TIGHT)[at].all():
                self._settles(tally, at, programme, backend, _FEW_ITERATIONS)

    def _settles(
        self,
        tally: Tally,
        at: Indices,
        programme: Programme,
        backend: type[Backend],
        iterations: int = MOST_ITERATIONS,
    ) -> bool:
        self._solve(tally, at, programme.start(backend, tally.c, FINE, self._clock, iterations))
        return self._clock.is_spent() or not np.isin(at, tally.open_rows()).any()

    def _venture(self, tally: Tally, at: Indices, programme: Programme) -> None:
        """Look for a point below the threshold of a set with no bound, within growing boxes."""
        tally.reason[at] = "no bound on the set was found in this direction"
        needed = -tally.band()[0][at][0]
        if not np.isfinite(needed):
            return
        rows, pull = tally.rows[at], np.abs(tally.c)
        endless = ~programme.enclosure.bounded() & (pull > 0)
        with np.errstate(all="ignore"):
            step = np.maximum(2 * needed, np.abs(rows.X[0]) @ pull[: rows.X.shape[1]] / 16) / pull
        for growth in (1, LOOSE, LOOSE**2, LOOSE**3):
            if tally.most[at] <= -needed or self._clock.is_spent():
                return
            reach = np.where(endless, growth * np.where(step > 0, step, 1.0), np.inf)
            near = replace(rows, box=rows.box & Interval(-reach, reach))
            within = Programme(self._system, near, self._clock)
            session = within.start(self._compiled.backends[0], tally.c, USUAL, self._clock)
            V, Y, _ = session.solve(near, self._clock)
            self.calls += 1
            tally.offer_points(
                at, self._compiled.admission(within, near, V).try_hard(self._clock), Y
            )

    def _solve(self, tally: Tally, at: Indices, session: Session) -> tuple[Floats, Floats]:
        V, Y, outcomes = session.solve(tally.rows[at], self._clock)
        at, programme = at[: len(V)], session.programme
        self.calls += len(at)
        tally.offer_duals(at, programme, Y)
        admission = self._compiled.admission(programme, tally.rows[at], V)
        admission.try_hard(self._clock, is_coarse=session.task.tolerance == USUAL)
        tally.offer_points(at, admission, Y)
        if session.backend.name == self._compiled.backends[0].name:
            tally.reason[at] = [
                f"{session.backend.name} ended with status {found.status!r}, and "
                + (
                    "its dual proves too little"
                    if admitted
                    else "no point near its own is in the set"
                )
                for found, admitted in zip(outcomes, admission.admitted, strict=True)
            ]
        return V, Y
