"""Finding the least number of features that must change to reach a misclassified point.

As in `root_finding`, every bound is a verdict of the certifier: a row that is robust to k changes
needs at least k + 1, and an attack needs as many as it makes.
"""

from collections.abc import Callable

import numpy as np

from rerm.certify.certificate import Certificate
from rerm.certify.radii.bounds import RadiusBounds
from rerm.numerics.arrays import Indices
from rerm.runtime.clock import Clock


def bisect_changes(
    certify: Callable[[int, Indices], Certificate],
    bounds: RadiusBounds,
    rows: Indices,
    clock: Clock,
) -> None:
    """Bound the rows' radii for p = 0. `certify(k, rows)` allows k changes within the set.

    Each row tries k = 0, 1, 3, 7 and so on until it is not robust, and then bisects. Rows that try
    the same k do so together.
    """
    needed = np.zeros(len(rows))  # proven
    untried = np.full(len(rows), np.count_nonzero(bounds.metric.scale) + 1.0)  # and all above it
    while not clock.is_spent():
        untried = np.minimum(untried, bounds.upper[rows])
        if not len(at := np.flatnonzero(needed < untried)):
            break
        tries = np.minimum(np.maximum(2 * needed - 1, 0), (needed + untried - 1) // 2)[at]
        most = int(tries.min())
        at = at[tries == most]
        found = certify(most, rows[at])
        bounds.offer_attacks(rows[at], found)
        needed[at[found.robust]], untried[at[~found.robust]] = most + 1, most
    bounds.cap_lower(rows, needed)
