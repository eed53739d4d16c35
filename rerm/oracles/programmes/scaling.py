"""Units for the variables and rows of a conic system, as powers of two."""

import numpy as np

from rerm.numerics.arrays import Floats
from rerm.numerics.rounding import power_of_two
from rerm.proofs.conic import ConicSystem


def column_units(system: ConicSystem, b: Floats, known: Floats, caps: Floats) -> Floats:
    """Return each variable's size: `known` where finite, else a guess of at most `caps`.

    The guess is the move that would use up some cone's other terms by itself.
    """
    entries = system.sizes.tocoo()
    units = known.copy()
    while (unknown := np.isinf(units)).any():
        sizes = _cone_sizes(system, b, np.where(unknown, 0.0, units))[entries.row]
        usable = unknown[entries.col] & (sizes > 0)
        if not usable.any():
            break
        with np.errstate(over="ignore"):
            np.minimum.at(units, entries.col[usable], sizes[usable] / entries.data[usable])
        units[unknown] = np.minimum(units, np.where(np.isfinite(units), caps, np.inf))[unknown]
        if np.isinf(units[unknown]).all():
            break
    return power_of_two(np.minimum(units, caps))


def row_factors(system: ConicSystem, b: Floats, units: Floats) -> Floats:
    """Return the factors that bring each cone's largest term near 1."""
    return 1 / power_of_two(_cone_sizes(system, b, units))


def _cone_sizes(system: ConicSystem, b: Floats, units: Floats) -> Floats:
    owners, sizes = system.cones.owners, system.sizes
    largest = np.zeros(len(owners))
    np.maximum.at(largest, owners, np.where(np.isfinite(b), b, 0.0))
    with np.errstate(over="ignore"):
        terms = sizes.data * units[sizes.indices]
    np.maximum.at(largest, np.repeat(owners, np.diff(sizes.indptr)), terms)
    return largest[owners]
