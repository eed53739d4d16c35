"""Bounds on what an affine network computes, in real arithmetic and in its own."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, final

import numpy as np
from scipy import sparse

from rerm.numerics.arrays import Floats
from rerm.numerics.cones import ConeProduct, Nonnegative
from rerm.numerics.intervals import Interval
from rerm.numerics.rounding import TINY, add_up
from rerm.proofs.duality import ConicSystem, dual_bound
from rerm.proofs.pairwise_margin import PairwiseMargin, Weights
from rerm.proofs.properties.formula import Terms


@final
class Outputs:
    """Outputs y with |y − W x − c| <= D |x| + e, for any real x, unless the network overflows.

    That covers the exact network, and any evaluation that first rounds x to `input_type`.
    Each of the `scores` has one output as its second class, and 0 as its first.
    """

    def __init__(self, scores: Sequence[Weights], input_type: np.dtype[Any]) -> None:
        self.input_type = input_type
        self._guarded = [PairwiseMargin(output, 1, 0) for output in scores]
        # A guard would give an error even to an input that has no weight, and may be unbounded.
        margins = [PairwiseMargin(replace(output, guard=None), 1, 0) for output in scores]
        self.W = np.array([margin.c for margin in margins])
        self.c = np.array([margin.offset for margin in margins])
        self.D = np.array([margin.direction_error for margin in margins])
        self.e = np.array([margin.threshold_error for margin in margins])
        self.count, self.inputs = self.W.shape

    @np.errstate(all="ignore")
    def least(self, terms: Terms, box: Interval, *, with_offsets: bool = True) -> float:
        """Bound ⟨a, x⟩ + ⟨μ, y⟩ from below, where `terms` holds a and μ, and x is in the box.

        With x = p − q and |x| = p + q, each output gives the linear constraint

            (±W − D) p + (∓W − D) q  <=  ±y ∓ c + e,

        with the sign of its μ. So |μ| is a dual vector for them. Without offsets, c = e = 0.
        """
        values = np.zeros(self.inputs + self.count)
        values[list(terms)] = rounded = [float(a) for a in terms.values()]
        if min(map(abs, rounded), default=1) < TINY:  # its rounding error is not a relative one
            return -np.inf
        a, mu = values[: self.inputs], values[self.inputs :]
        used = np.flatnonzero(mu)
        W, D = np.sign(mu[used, None]) * self.W[used], self.D[used]
        system = ConicSystem(
            sparse.csr_array(np.hstack([W - D, -W - D])), ConeProduct((Nonnegative(len(used)),))
        )
        b = add_up(self.e[used], -np.sign(mu[used]) * self.c[used])[None] * with_offsets
        ends = np.append(box.lower, -box.upper), np.append(box.upper, -box.lower)
        parts = Interval(*(np.maximum(end, 0.0)[None] for end in ends))
        y = np.abs(mu[used])[None]
        return float(dual_bound(system, np.append(a, -a), y, Interval(b, b), parts)[0])

    @np.errstate(all="ignore")
    def error(self, terms: Terms, box: Interval) -> float:
        """Return the allowance for rounding in `terms`, between the finite ends of the box."""
        each = self.D @ _finite_sizes(box) + self.e
        used = ((j - self.inputs, a) for j, a in terms.items() if j >= self.inputs)
        return float(sum(abs(float(a)) * each[k] for k, a in used))

    @np.errstate(all="ignore")
    def may_overflow(self, terms: Terms, box: Interval) -> bool:
        """Say whether an output in `terms` may overflow between the finite ends of the box."""
        sizes = _finite_sizes(box)
        is_too_large = sizes > float(np.finfo(self.input_type).max)
        return any(
            margin.direction_error[is_too_large].any()
            or not np.isfinite(margin.errors(np.asarray(margin.direction_error @ sizes))[1])
            for margin in (self._guarded[j - self.inputs] for j in terms if j >= self.inputs)
        )


def _finite_sizes(box: Interval) -> Floats:
    ends = np.abs([box.lower, box.upper])
    return np.asarray(np.where(np.isfinite(ends), ends, 0.0).max(axis=0))
