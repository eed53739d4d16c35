"""Ruling out an overflow on the whole of each row's set."""

import numpy as np

from rerm.numerics.arrays import Mask
from rerm.oracles.interface import BatchOracle
from rerm.oracles.query import Query
from rerm.proofs.pairwise_margin import OverflowGuard
from rerm.runtime.clock import Clock

_WIDEST = 1e100  # a greater ceiling stands for float64's own limit, which every model has


def may_overflow(oracle: BatchOracle, guard: OverflowGuard | None, clock: Clock) -> Mask:
    """Say on which rows' sets the guard's test is not proven to hold.

    A margin's own query does not show it, since its error may leave out the moves that raise the
    margin. With no direction, no move does.
    """
    if guard is None or guard.ceiling > _WIDEST:
        return np.zeros(len(oracle.table), dtype=bool)
    unit = float(np.finfo(float).eps)  # oracles expect an error to be small
    query = Query(0 * guard.coef_size, direction_error=unit * guard.coef_size, clock=clock.silent())
    result = oracle.minimize(query)
    with np.errstate(all="ignore"):
        size = (result.objective_error - result.lower) / unit + guard.intercept_size
    return np.asarray(~(size < guard.ceiling))
