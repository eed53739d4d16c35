"""How large and how small the products of some affine stages' constants can get."""

from typing import Any, NamedTuple, final

import numpy as np
from scipy import sparse

from rerm.numerics.arrays import Floats


@final
class Factors(NamedTuple):
    """Bounds on the products of a map's constants, whichever stages they are taken from.

    Attributes
    ----------
    gain
        No choice of the stages multiplies the largest entry of a vector by more.
    least
        No product of constants from different stages is smaller in size, unless it is 0.
    offsets
        The sum of each stage's largest offset.
    has_scale
        Whether a stage multiplies each feature by a factor other than ±1.
    """

    gain: float = 1.0
    least: float = 1.0
    offsets: float = 0.0
    has_scale: bool = False

    @classmethod
    def of(cls, sizes: Any, offset_sizes: Floats, has_scale: bool = False) -> "Factors":
        entries = sizes.data if sparse.issparse(sizes) else sizes
        with np.errstate(over="ignore"):
            gain = float(sizes.sum(axis=1).max(initial=1.0))
        least = float(entries.min(initial=1.0, where=entries > 0))
        return cls(gain, least, float(offset_sizes.max(initial=0.0)), has_scale)

    def then(self, outer: "Factors") -> "Factors":
        gain, least = self.gain * outer.gain, self.least * outer.least
        return Factors(gain, least, self.offsets + outer.offsets, self.has_scale or outer.has_scale)

    def beside(self, other: "Factors") -> "Factors":
        gain, least = max(self.gain, other.gain), min(self.least, other.least)
        offsets = max(self.offsets, other.offsets)
        return Factors(gain, least, offsets, self.has_scale or other.has_scale)
