"""The convex hulls of sets of whole numbers, where rounding their limits down is all it takes.

That is so when the constraints on the whole features are totally unimodular, since every corner of
the rounded set is then whole. A box is, and so are sums over groups that are nested or disjoint.
"""

import numpy as np

from rerm.numerics import cones
from rerm.numerics.arrays import Floats, Mask, Sparse
from rerm.numerics.cones import ConeProduct
from rerm.numerics.rounding import EXTRA_ROUNDINGS, gamma


class UnknownHull(Exception):
    """The convex hull of a discrete set is not one of those that are known. It says why."""


def whole_steps(room: Floats, step: Floats) -> Floats:
    """Count the steps that fit in some room. One that fits to within rounding counts."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(step > 0, np.floor(room / step * (1 + gamma(EXTRA_ROUNDINGS))), np.inf)


def whole_radii(radii: Floats, weights: Floats, p: float, whole: Mask) -> Floats:
    """Return the radii of the hull of a ball, given the weights of the features that it limits."""
    if not whole.any():
        return radii
    if p != 1 or not whole.all() or (weights != weights[0]).any():
        raise UnknownHull(
            "whole numbers are under a budget, and it is not an ℓ1 budget with one scale on whole "
            "numbers alone"
        )
    return np.asarray(whole_steps(radii, weights[:1]) * weights[0])


def whole_right_side(
    A: Sparse, product: ConeProduct, b: Floats, top: Floats, whole: Mask
) -> Floats:
    """Return the b of the hull, given upper bounds `top` on b and the columns that are `whole`."""
    if not len(rows := np.flatnonzero(np.diff(A[:, np.flatnonzero(whole)].indptr))):
        return b
    own, equalities = A[rows], product.count(cones.Zero)
    steps, sizes = own.data[own.indptr[:-1]], np.diff(own.indptr)
    are_sums = (
        rows[-1] < equalities + product.count(cones.Nonnegative)
        and whole[own.indices].all()
        and (own.data == np.repeat(steps, sizes)).all()
    )
    if not (are_sums and _are_nested_or_disjoint(own.astype(bool).astype(float))):
        raise UnknownHull(
            "whole numbers are tied together by more than plain sums over groups of them that are "
            "nested or disjoint"
        )
    rounded, steps = b.copy(), np.abs(steps)
    counts = whole_steps(np.maximum(top[:, rows], 0.0), steps)
    rounded[:, rows] = np.where(rows < equalities, 0.0, counts * steps)
    return rounded


def _are_nested_or_disjoint(groups: Sparse) -> bool:
    sizes, overlaps = np.diff(groups.indptr), (groups @ groups.T).tocoo()
    return bool((overlaps.data == np.minimum(sizes[overlaps.row], sizes[overlaps.col])).all())
