"""The closed-form proof: what an ℓp budget can gain inside a box."""

import numpy as np

from rerm.numerics.arrays import Floats
from rerm.numerics.norms import dual_exponent, norm


def support_bound(rates: Floats, caps: Floats, radius: Floats, p: float, prices: Floats) -> Floats:
    """Bound max ⟨rates, t⟩ over 0 <= t <= caps, ‖t‖_p <= radius, up to relative rounding.

    Split each rate into a part paid from the budget and a remainder. Hölder's inequality bounds
    the first and the caps bound the second, so every split gives a bound and wrong `prices` can
    only loosen it. The best split pays min(rate, level · (cap / unit)^(p−1)).

    Parameters
    ----------
    rates : (d,) nonnegative
    caps : (m, d) nonnegative, possibly infinite
    radius : (m,)
    prices : (m, 2), each row's level and unit
    """
    level, unit = np.abs(prices[:, :1]), np.abs(prices[:, 1:])
    with np.errstate(all="ignore"):
        paid = np.fmin(rates, level if p == 1 else level * (caps / unit) ** (p - 1))
        # fmax turns the 0 × ∞ of a fully paid feature with no cap into 0.
        remainder = np.fmax((rates - paid) * caps, 0.0).sum(axis=1)
        return np.asarray(remainder + radius * norm(paid, dual_exponent(p)))


def exposure(
    room: Floats, direction_error: Floats, budget: tuple[Floats, float, Floats] | None = None
) -> Floats:
    """Bound ⟨blur, |δ|⟩ over the moves within `room`, and within a budget (weights, p, radius)."""
    room = np.minimum(room, np.finfo(float).max)  # so that a blur of 0 cancels it
    if budget is None:
        return np.asarray(room @ direction_error)
    weights, p, radius = budget
    paid = (weights > 0) & room.any(axis=0)
    by_budget = radius * norm(direction_error[paid] / weights[paid], dual_exponent(p))
    return np.asarray(
        room @ np.where(paid, 0.0, direction_error)
        + np.fmin(room @ (direction_error * paid), by_budget)
    )
