"""Recognising a set that holds −δ whenever it holds δ, so that c and −c have the same drop."""

import numpy as np
from scipy import sparse

from rerm.numerics import cones
from rerm.numerics.arrays import Floats, Mask, Sparse
from rerm.numerics.cones import ConeProduct


def is_symmetric(A: Sparse, b: Floats, product: ConeProduct, features: int) -> bool:
    """Say whether b − A v ∈ K is plainly the same when δ, the start of v, changes its sign.

    An auxiliary variable that an equality ties to δ changes its sign too. False is always safe.
    """
    is_negated = np.arange(A.shape[1]) < features
    equalities = abs(A[: product.count(cones.Zero)])
    is_negated |= equalities.T @ (equalities @ is_negated.astype(float)) > 0
    rows = sparse.hstack([A, sparse.csr_array(b[:, None])], "csr").sorted_indices()
    mirrored = rows.copy()
    mirrored.data *= np.where(np.append(is_negated, False)[rows.indices], -1.0, 1.0)
    is_kept, is_opposite = _are_equal(rows, mirrored), _are_equal(rows, -mirrored)
    for part, span in product:
        if isinstance(part, cones.Nonnegative):  # the two halves of an absolute value swap
            is_kept[span] = _as_set(rows[span]) == _as_set(mirrored[span])
        elif isinstance(part, cones.Zero):
            is_kept[span] |= is_opposite[span]
        elif isinstance(part, cones.SecondOrder | cones.Power):
            signless = np.arange(part.size) >= (2 if isinstance(part, cones.Power) else 1)
            is_kept[span] |= is_opposite[span] & np.tile(signless, part.count)
    return bool(is_kept.all())


def _are_equal(left: Sparse, right: Sparse) -> Mask:
    return np.asarray(np.diff((left != right).indptr) == 0)


def _as_set(rows: Sparse) -> set[tuple[bytes, bytes]]:
    spans = map(slice, rows.indptr[:-1], rows.indptr[1:])
    return {(rows.indices[span].tobytes(), rows.data[span].tobytes()) for span in spans}
