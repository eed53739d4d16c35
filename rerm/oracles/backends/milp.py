"""HiGHS on mixed-integer linear programmes. Its bound cannot be checked, so it is marked down."""

from dataclasses import dataclass, replace
from typing import final

import numpy as np

from rerm.numerics.arrays import Floats, Mask
from rerm.numerics.cones import Nonnegative, Zero
from rerm.numerics.intervals import Interval
from rerm.numerics.rounding import EXTRA_ROUNDINGS, extended_product, gamma, power_of_two
from rerm.proofs.duality import ConicSystem
from rerm.runtime.interrupts import DeferredInterrupt

_TOLERANCE = 1e-9  # on feasibility, integrality and reduced costs, after scaling
_SAFETY_MARGIN = 10 * _TOLERANCE
# HiGHS's tolerances are absolute, so costs should be large, and more so if a count ranges widely.
_LARGEST_COST = (2.0**10, 2.0**18)
# An integer with a wider range than this is relaxed, since 1e-9 of it is a whole step.
_WIDEST_INTEGER_RANGE = 2.0**30
_OPTIONS = {
    "output_flag": False,
    "mip_rel_gap": 0.0,
    "mip_abs_gap": _SAFETY_MARGIN,
    "mip_feasibility_tolerance": _TOLERANCE,
    "primal_feasibility_tolerance": _TOLERANCE,
    "dual_feasibility_tolerance": _TOLERANCE,
    "small_matrix_value": 1e-12,
    "mip_heuristic_run_feasibility_jump": False,  # it takes longer than a small solve does
}


@final
@dataclass(frozen=True)
class MilpSolution:
    """An unchecked point, if one was found, and the solver's dual bound less a `safety_margin`.

    The margin is what its tolerances could hide: ε (⟨|c|, r⟩ + s (Σ rⱼ / uⱼ + 100)), where ε is ten
    times the tolerance, r the variables' ranges, u their units and s the objective's unit.
    """

    v: Floats | None
    bound: float
    safety_margin: float
    status: str

    @property
    def infeasible(self) -> bool:
        return self.status == "Infeasible"


@final
class Milp:
    """The linear rows of a system, with some columns whole. It is not shared between threads."""

    def __init__(self, system: ConicSystem, whole: Mask, units: Floats) -> None:
        import highspy

        equalities = system.cones.count(Zero)
        self._A = system.A[: equalities + system.cones.count(Nonnegative)]
        height = self._A.shape[0]
        self._rows = np.repeat(np.arange(height), np.diff(self._A.indptr))
        self._is_equality = np.arange(height) < equalities
        self._whole, self._units = whole, units
        self._solver, self._interrupt = highspy.Highs(), DeferredInterrupt()
        self._solver.cbMipInterrupt.subscribe(self._interrupt.stop_highs)
        for name, value in _OPTIONS.items():
            self._solver.setOptionValue(name, value)

    def solve(self, c: Floats, b: Interval, box: Interval, seconds: float) -> MilpSolution:
        """Minimise ⟨c, v⟩ within the box, for the loosest right-hand side in `b`."""
        # Counting from within the box keeps a narrow range of large integers small.
        start = np.where(self._whole, np.rint(np.clip(0.0, box.lower, box.upper)), 0.0)
        if not start.any():
            return self._solve(c, b, box, seconds)
        moved, height = self._A @ start, len(self._is_equality)
        error = gamma(len(start) + EXTRA_ROUNDINGS) * (abs(self._A) @ np.abs(start))
        b, box = b[:height], Interval(box.lower - start, box.upper - start)
        found = self._solve(
            c, Interval(b.lower - moved - error, b.upper - moved + error), box, seconds
        )
        bound = (
            found.bound + c @ start - gamma(len(c) + EXTRA_ROUNDINGS) * (np.abs(c) @ np.abs(start))
        )
        # The bound allows for rounding on the scale of those integers. A point may not use it.
        v = self._solve(c, Interval(*[b.midpoint() - moved] * 2), box, seconds).v
        v = found.v if v is None else v
        return replace(found, v=None if v is None else v + start, bound=float(bound))

    def _solve(self, c: Floats, b: Interval, box: Interval, seconds: float) -> MilpSolution:
        extent, bounded = box.magnitude(), box.bounded()
        whole = self._whole & ~(bounded & (extent > _WIDEST_INTEGER_RANGE))
        units = np.where(whole, 1.0, np.where(bounded, power_of_two(extent), self._units))
        cost = np.where(extent > 0, c * units, 0.0)
        largest = np.clip(extent[whole & bounded].sum(), *_LARGEST_COST)
        size = float(power_of_two(np.abs(cost).max() / largest))
        # After a refusal HiGHS would solve whatever model it held before.
        if not (np.isfinite(cost).all() and self._load(cost / size, b, box, units, whole)):
            return MilpSolution(None, -np.inf, 0.0, "Refused")
        self._solver.setOptionValue("time_limit", max(seconds, 1e-3))
        with self._interrupt:
            self._solver.run()
        status = self._solver.modelStatusToString(self._solver.getModelStatus())
        found, info = self._solver.getSolution(), self._solver.getInfo()
        scaled = np.array(found.col_value)
        if not (found.value_valid and np.isfinite(scaled).all()):
            return MilpSolution(None, -np.inf, 0.0, status)
        v = np.where(np.abs(scaled) > _SAFETY_MARGIN, scaled * units, 0.0)
        # A reduced cost within the tolerance of 0 may hide that much gain over a column's range.
        span = np.where(bounded, extent, np.abs(v) + units)
        safety_margin = _SAFETY_MARGIN * float(
            np.abs(c) @ span + size * ((span / units).sum() + 100)
        )
        bound = -np.inf
        if whole.any() and status in ("Optimal", "Time limit reached"):
            bound = min(info.mip_dual_bound, info.objective_function_value) * size - safety_margin
        v = np.where(self._whole, np.rint(v), v)
        return MilpSolution(v, float(np.fmax(bound, -np.inf)), safety_margin, status)

    def _load(self, cost: Floats, b: Interval, box: Interval, units: Floats, whole: Mask) -> bool:
        A, rows, height = self._A, self._rows, len(self._is_equality)
        extent = (box.magnitude() / units)[A.indices]
        values = np.where(extent > 0, A.data * units[A.indices], 0.0)
        largest = np.zeros(height)
        np.maximum.at(largest, rows, np.abs(values))
        factors = 1 / power_of_two(largest)
        values *= factors[rows]
        # HiGHS would drop a tiny entry, which can shrink the set. Dropping it here widens the row.
        tiny = np.abs(values) < _TOLERANCE
        widening = np.bincount(rows[tiny], extended_product(np.abs(values), extent)[tiny], height)
        lower = np.where(self._is_equality, b.lower[:height] * factors - widening, -np.inf)
        upper = b.upper[:height] * factors + widening
        starts = np.searchsorted(rows[~tiny], np.arange(height)).astype(np.int32)
        row_wise, minimise = 2, 1
        status = self._solver.passModel(
            *(len(cost), height, int((~tiny).sum()), row_wise, minimise, 0.0),
            *(cost, box.lower / units, box.upper / units, lower, upper),
            *(starts, A.indices[~tiny].astype(np.int32), values[~tiny], whole.astype(np.int32)),
        )
        return bool(status.name != "kError")
