"""Merging a solver's result for some rows into the separable route's result for them all."""

from dataclasses import replace

import numpy as np

from rerm.numerics.arrays import Floats, Indices
from rerm.oracles.results import OracleResult


@np.errstate(invalid="ignore")
def merged(ours: OracleResult, rows: Indices, theirs: OracleResult) -> tuple[OracleResult, Indices]:
    """Take the better bound and the better point. Also return the rows where either is theirs.

    Each bound holds with its own `objective_error`, so the greater holds with the greater error.
    """
    their_checked = theirs.lower if theirs.checked_lower is None else theirs.checked_lower
    lower, checked, error = ours.lower.copy(), ours.lower.copy(), ours.objective_error.copy()
    unproven = rows[~np.isfinite(lower[rows] - error[rows])]
    lower[unproven], checked[unproven], error[unproven] = -np.inf, -np.inf, 0.0
    is_higher = ~(theirs.lower - theirs.objective_error <= lower[rows] - error[rows])
    is_higher |= lower[rows] == -np.inf
    at = rows[is_higher]
    raised = at[their_checked[is_higher] > checked[at]]
    lower[at] = np.fmax(lower[at], theirs.lower[is_higher])
    checked[at] = np.fmax(checked[at], their_checked[is_higher])
    error[at] = np.maximum(error[at], theirs.objective_error[is_higher])

    upper, reason, sources = ours.upper.copy(), ours.reason.copy(), np.full(len(lower), -1)
    better = np.flatnonzero(theirs.upper < upper[rows])
    sources[rows[better]], upper[rows[better]] = better, theirs.upper[better]
    reason[rows] = theirs.reason

    def build(chosen: Indices) -> Floats:
        Z, is_theirs = ours.points(chosen), sources[chosen] >= 0
        if is_theirs.any():
            Z[is_theirs] = theirs.points(sources[chosen][is_theirs])
        return Z

    are_exact = ours.points.are_exact and (theirs.points.are_exact or not len(better))
    evaluated = ours.points.evaluated & (sources < 0)
    checked = np.minimum(checked, upper)
    result = replace(
        ours,
        # A checked point below a MILP's bound shows that the bound is not to be trusted.
        lower=np.where(lower <= upper, lower, checked),
        upper=upper,
        objective_error=error,
        reason=reason,
        points=replace(ours.points, build=build, are_exact=are_exact, evaluated=evaluated),
        calls=ours.calls + theirs.calls,
        checked_lower=None if theirs.checked_lower is None else checked,
    )
    return result, np.union1d(raised, rows[better])
