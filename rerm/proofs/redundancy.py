"""Auxiliary variables that can be held at 0 without changing the set of moves."""

from fractions import Fraction

import numpy as np
from scipy import sparse

from rerm.numerics.arrays import Mask
from rerm.numerics.intervals import Interval
from rerm.proofs.boundedness import MOST_COLUMNS, least_singular_value
from rerm.proofs.duality import ConicSystem
from rerm.proofs.propagation import propagate

_MOST_OPERATIONS = 200_000  # on rationals, which is a second or two


def redundant_auxiliaries(system: ConicSystem, features: int, among: Mask | None = None) -> Mask:
    """Say which auxiliary columns of A are exact combinations of the auxiliary columns that stay.

    Whatever value such a variable takes, the others can take it over and leave A v as it was. So
    it may be fixed at 0, which a bound needs: left free, it has no enclosure. The combinations are
    found by Gaussian elimination in rationals. Only columns in `among` are ever chosen.
    """
    height, width = system.A.shape
    redundant = np.zeros(width - features, dtype=bool)
    among = ~redundant if among is None else among
    if not among.any():
        return redundant
    ones, radii = np.ones(height), np.where(np.arange(width) < features, 1.0, np.inf)
    enclosure = propagate(system, Interval(-ones, ones), Interval(-radii, radii))
    free = np.flatnonzero(~enclosure.bounded()[features:])
    free = free[np.argsort(among[free], kind="stable")]
    A = sparse.csc_array(system.A)[:, features + free]
    if not 0 < len(free) <= MOST_COLUMNS or least_singular_value(A) > 0:
        return redundant
    pivots: list[tuple[int, dict[int, Fraction]]] = []
    # A file's claim is rechecked in another order of columns, so it gets more operations.
    operations, most = 0, _MOST_OPERATIONS * (1 if among.all() else 4)
    for column, start, stop in zip(free, A.indptr, A.indptr[1:], strict=False):
        rest = {int(A.indices[entry]): Fraction(A.data[entry]) for entry in range(start, stop)}
        for row, pivot in pivots:
            if rest.get(row):
                ratio = rest[row] / pivot[row]
                rest.update({i: rest.get(i, 0) - ratio * value for i, value in pivot.items()})
                operations += len(pivot)
        rest = {row: value for row, value in rest.items() if value}
        redundant[column] = among[column] and not rest
        pivots += [(next(iter(rest)), rest)] if rest else []
        if operations > most:
            break
    return redundant
