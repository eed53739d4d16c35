"""Finding the least number of features that must change to reach a misclassified point.

As in `trials`, every bound is a verdict of the certifier: a row that is robust to k changes
needs at least k + 1, and an attack needs as many as it makes.
"""

from collections.abc import Callable

import numpy as np

from rerm.certify.certificate import Certificate
from rerm.certify.cheapest.bounds import CostBounds
from rerm.numerics.arrays import Floats, Indices, Mask
from rerm.runtime.clock import Clock


def bisect_changes(
    certify: Callable[[int, Indices], Certificate],
    bounds: CostBounds,
    rows: Indices,
    clock: Clock,
) -> None:
    """Bound the rows' radii for p = 0. `certify(k, rows)` allows k changes within the set.

    One search finds the first k to which each row is not robust. If that verdict is unknown, a
    second goes on from there to the first k with an attack.
    """

    def first_count(start: Floats, is_too_few: Callable[[Certificate], Mask]) -> Floats:
        """Try `start` plus 0, 1, 3, 7 and so on, then bisect. Rows with the same k go together."""
        low = start.copy()
        high = np.full(len(rows), bounds.table.features.columns.count + 1.0)
        while not clock.is_spent():
            high = np.minimum(high, bounds.upper[rows])
            if not len(at := np.flatnonzero(low < high)):
                break
            tries = np.minimum(np.maximum(2 * low - start - 1, low), (low + high - 1) // 2)[at]
            most = int(tries.min())
            at = at[tries == most]
            found = certify(most, rows[at])
            bounds.offer_attacks(rows[at], found)
            too_few = is_too_few(found)
            low[at[too_few]], high[at[~too_few]] = most + 1, most
        return low

    needed = first_count(np.zeros(len(rows)), lambda found: found.robust)
    bounds.cap_lower(rows, needed)
    first_count(needed + 1, lambda found: ~found.attacked)
