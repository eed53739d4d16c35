"""Ruling out an overflow on the whole of each row's set."""

import numpy as np

from rerm.numerics.arrays import Floats, Mask
from rerm.oracles.interface import BatchOracle
from rerm.oracles.query import Query
from rerm.proofs.pairwise_margin import OverflowGuard
from rerm.runtime.clock import Clock

_WIDEST = 1e100  # a greater ceiling stands for float64's own limit, which every model has


def may_overflow(
    oracle: BatchOracle, guard: OverflowGuard | None, clock: Clock
) -> tuple[Mask, Mask]:
    """Say on which rows' sets the guard's test may fail, and on which it is checked to hold.

    A margin's own query does not show it, since its error may leave out the moves that raise the
    margin. With no direction, no move does.
    """
    if guard is None or guard.ceiling > _WIDEST:
        every = np.ones(len(oracle.table), dtype=bool)
        return ~every, every
    unit = float(np.finfo(float).eps)  # oracles expect an error to be small
    # A row is clear of this threshold just when it passes the test, and then needs no more search.
    threshold, error = unit * (guard.intercept_size - guard.ceiling), unit * guard.coef_size
    query = Query(0 * error, threshold, tight=False, direction_error=error, clock=clock.silent())
    result = oracle.minimize(query)

    def passes(lower: Floats) -> Mask:
        with np.errstate(all="ignore"):
            size = (result.objective_error - lower) / unit + guard.intercept_size
        return np.asarray(size < guard.ceiling)

    checked_lower = result.lower if result.checked_lower is None else result.checked_lower
    return ~passes(result.lower), passes(checked_lower)
