"""Allowing for a runtime that multiplies a graph's constants in another order than the written one.

ONNX Runtime moves scale factors across a `MatMul`, and multiplies a `BatchNormalization` out. That
keeps the bound on relative errors, but a product may then underflow or overflow where none of the
written ones does.
"""

from dataclasses import replace

import numpy as np

from rerm.models.affine import Affine
from rerm.numerics.rounding import TINY


def in_any_order(folded: Affine) -> Affine:
    """Return the same map, with bounds that hold however its scale factors are regrouped.

    No value on the way exceeds gain × (Σ|z| + offsets), and no product of constants exceeds gain.
    An underflow errs as the rounding of the least normal number does. What is multiplied in later
    magnifies that by at most gain, and by a value on the way if it was a constant that underflowed.
    """
    gain, least, offsets, has_scale = folded.factors
    tiny = float(np.finfo(folded.precision).tiny)
    if least >= tiny and not has_scale:
        return folded
    sizes, constant = folded.matrix_size, gain * (1 + offsets)
    is_used = np.asarray(sizes.sum(axis=0) > 0)
    if least < tiny:
        # Below TINY, a weight may have been lost in our own multiplying out too.
        is_used |= least < TINY
        sizes = sizes + np.broadcast_to(tiny * gain * is_used, sizes.shape)
    bound = folded.intermediate
    if has_scale:
        weights = np.maximum(bound.weights, gain * is_used)
        bound = replace(bound, weights=weights, offset=max(bound.offset, constant))
    offset_size = folded.offset_size + tiny * constant
    return replace(folded, matrix_size=sizes, offset_size=offset_size, earlier=bound)
