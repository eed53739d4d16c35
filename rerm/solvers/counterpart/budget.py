"""The drop over a box within an ℓp ball."""

from dataclasses import dataclass
from fractions import Fraction
from typing import final

import cvxpy as cp
import numpy as np

from rerm.numerics.arrays import Floats, Indices, Mask
from rerm.numerics.norms import dual_exponent
from rerm.solvers.counterpart.moves import (
    Direction,
    Expression,
    Moves,
    at_rows,
    by_row,
    distinct,
    picking,
    signed_cases,
)


@final
@dataclass(frozen=True)
class BudgetMoves(Moves):
    """Each feature moves one way by radius · unit · t, with 0 <= t <= cap and ‖t‖_p <= 1.

    With r = unit · c the rate at which t lowers the score, and 1/p + 1/q = 1,

        drop  =  radius · min over λ >= 0 of  ‖r − λ‖_q + ⟨cap, λ⟩.

    Only a finite cap has a λ. Rows that differ in their radius alone share the minimum.

    Attributes
    ----------
    caps, units : (rows, 2, features)
        For falling and for rising. A cap that cannot bind is inf. Unless p is 1, a feature has the
        same unit both ways.
    """

    caps: Floats
    units: Floats
    radii: Floats
    p: float

    def drop(self, direction: Direction, rows: Indices, signs: Floats) -> Expression:
        radii = np.broadcast_to(at_rows(self.radii, rows), len(rows))
        if not (has_budget := radii > 0).any():
            return cp.Constant(0.0)
        index = np.zeros(len(rows), dtype=np.intp)
        caps, units, index[has_budget] = self._distinct(rows[has_budget], signs[has_budget])
        is_free = ((caps == np.inf) & (units == units[0, 0])).all(axis=(0, 1))
        # The features that no row caps act as one, whose rate is the dual norm of theirs.
        free = np.flatnonzero(is_free)
        shared = _dual_norm(direction.c, free, units[0, 0, free], self.p) if len(free) else None
        caps[:, :, free] = 0.0
        if caps.any():
            dual = _knapsack if self.p == 1 else self._capped_ball
            return by_row(dual(direction, caps, units, shared), index, radii)
        return cp.Constant(0.0) if shared is None else by_row(shared, index, radii)

    def _distinct(self, rows: Indices, signs: Floats) -> tuple[Floats, Floats, Indices]:
        """Return the different caps and units for the direction c, and which of them a row has."""
        sets, is_negative, cases = signed_cases(max(len(self.caps), len(self.units)), rows, signs)
        caps, units = (
            np.where(is_negative[:, None, None], own[:, ::-1], own)
            for own in (at_rows(self.caps, sets), at_rows(self.units, sets))
        )
        units = np.where(caps > 0, units, 0.0)
        first, index = distinct(caps, units)
        return caps[first], units[first], index[cases]

    def _capped_ball(
        self, direction: Direction, caps: Floats, units: Floats, shared: Expression | None
    ) -> Expression:
        """Give each feature one entry of r − λ, in which the multiplier for rising is added."""
        count, features = len(caps), np.flatnonzero(caps.any(axis=(0, 1)))
        caps, units = caps[:, :, features], units[:, :, features]
        is_even = _is_even(caps, units) & (caps[:, 0] < np.inf)
        slopes = np.where(caps.any(axis=1), units.max(axis=1), 0.0)
        rest = direction.rates(slopes.ravel(), np.tile(features, count), is_even.ravel())
        has_multiplier = (caps < np.inf) & caps.any(axis=1, keepdims=True)
        has_multiplier[:, 1] &= ~is_even
        sets, sides, columns = np.nonzero(has_multiplier)
        paid = np.zeros(count)
        if len(sets):
            multipliers = cp.Variable(len(sets), nonneg=True)
            rest += (
                picking(sets * len(features) + columns, rest.size, 2 * sides - 1.0).T @ multipliers
            )
            paid = picking(sets, count, caps[has_multiplier]).T @ multipliers
        rest = cp.reshape(rest, (count, len(features)), order="C")
        if shared is not None:
            direction.constraints.append((rate := cp.Variable((1, 1))) >= shared)
            rest = cp.hstack([rest, np.ones((count, 1)) @ rate])
        return _dual_norms(direction, rest, self.p) + paid


def _is_even(caps: Floats, units: Floats) -> Mask:
    """Say which features move alike both ways, so that one rate |c| stands for the two."""
    is_alike = (caps[:, 0] == caps[:, 1]) & (units[:, 0] == units[:, 1])
    return np.asarray(is_alike & (caps[:, 0] > 0))


def _knapsack(
    direction: Direction, caps: Floats, units: Floats, shared: Expression | None
) -> Expression:
    """For p = 1, return  price + Σ cap · max(r − price, 0),  with a price for each set's budget.

    Falling and rising are separate items, since at most one of them has a positive rate.
    """
    is_even, is_item = _is_even(caps, units), caps > 0
    is_item[:, 1] &= ~is_even
    sets, sides, features = np.nonzero(is_item)
    price = cp.Variable(len(caps), nonneg=True)
    rates = direction.rates(units[is_item] * (1 - 2 * sides), features, is_even[sets, features])
    excess, is_capped = rates - picking(sets, len(caps)) @ price, caps[is_item] < np.inf
    if shared is not None:
        direction.constraints.append(price >= by_row(shared, 0 * sets, np.ones(1)))
    if not is_capped.all():
        direction.constraints.append(excess[np.flatnonzero(~is_capped)] <= 0)
    if not is_capped.any():
        return price
    surplus = cp.pos(excess if is_capped.all() else excess[np.flatnonzero(is_capped)])
    return price + picking(sets[is_capped], len(caps), caps[is_item][is_capped]).T @ surplus


def _dual_norm(c: Expression, features: Indices, units: Floats, p: float) -> Expression:
    """Return ‖units · c[features]‖_q. CVXPY would round q, unless it is told not to."""
    rates = picking(features, c.size, units) @ c
    if p == 1 or len(features) == 1:
        return cp.norm_inf(rates)
    if p <= 16 and (2 * p).is_integer():  # q has a short, exact form that more solvers take
        return cp.pnorm(rates, Fraction(p) / (Fraction(p) - 1))
    return cp.pnorm(rates, dual_exponent(p), approx=False)


def _dual_norms(direction: Direction, rates: Expression, p: float) -> Expression:
    """Return ‖u‖_q for each row u: the least Σⱼ sⱼ = t with every |uⱼ| <= sⱼ^(1/q) t^(1/p)."""
    if p == 2:
        return cp.norm(rates, 2, axis=1)
    count, width = rates.shape
    owners = picking(np.repeat(np.arange(count), width), count)
    norms, shares = cp.Variable(count), cp.Variable(count * width)
    cones = cp.PowCone3D(owners @ norms, shares, cp.vec(rates, order="C"), 1 / p)
    direction.constraints += [cones, owners.T @ shares <= norms]
    return norms
