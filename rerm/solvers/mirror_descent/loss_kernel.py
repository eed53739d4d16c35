"""Each loss and its gradient in a row's K scores, compiled. `surrogates` has the formulas."""

import math

from rerm.numerics.arrays import Floats, Indices
from rerm.runtime.compiler import compiled, subroutine
from rerm.solvers.mirror_descent.surrogates import LEAKY, MATCHING, PERSPECTRON, RowLoss


@compiled
def loss_and_slopes(loss: RowLoss, t: Floats, labels: Indices, slopes: Floats) -> float:
    """Return the total loss of the scores t, of shape (n, K), and write its gradient in them."""
    kind, _, leak, band, rewards = loss
    total = 0.0
    for row in range(len(t)):
        if kind == LEAKY:
            total += _hinge(t[row], labels[row], leak, slopes[row])
        elif kind == MATCHING:
            total += _matching(t[row], labels[row], leak, slopes[row])
        elif kind == PERSPECTRON:
            total += _perspectron(t[row], labels[row], leak, band, slopes[row])
        else:
            total += _smoothed_error(t[row], rewards[labels[row]], band, slopes[row])
    return total


@subroutine
def _strongest_rival(t: Floats, label: int) -> int:
    rival = 1 if label == 0 else 0
    for k in range(len(t)):
        if k != label and t[k] > t[rival]:
            rival = k
    return rival


@subroutine
def _with_flips(potential: float, t: Floats, label: int, leak: float, slopes: Floats) -> float:
    """Turn a potential Φ, whose gradient is in `slopes`, into β Φ + (1 − β) mean(t) − t[label]."""
    to_each = leak / (len(t) - 1)
    beta = 1 - len(t) * to_each
    value = beta * potential - t[label]
    for k in range(len(t)):
        slopes[k] = beta * slopes[k] + to_each
        value += to_each * t[k]
    slopes[label] -= 1
    return float(value)


@subroutine
def _hinge(t: Floats, label: int, leak: float, slopes: Floats) -> float:
    rival = _strongest_rival(t, label)
    top = label if t[label] - t[rival] > 1 else rival
    for k in range(len(t)):
        slopes[k] = k == top
    return leak + _with_flips(t[top] + (top != label), t, label, leak, slopes)


@subroutine
def _matching(t: Floats, label: int, leak: float, slopes: Floats) -> float:
    """Project t on the simplex by Michelot's method, which raises a threshold until it holds."""
    threshold = -math.inf
    for _ in range(len(t)):
        total, count = 0.0, 0
        for k in range(len(t)):
            if t[k] >= threshold:
                total, count = total + t[k], count + 1
        if count == 0 or (total - 1) / count <= threshold:
            break
        threshold = (total - 1) / count
    potential = 0.5 / len(t)
    for k in range(len(t)):
        slopes[k] = min(max(t[k] - threshold, 0.0), 1.0)
        potential += slopes[k] * (t[k] - slopes[k] / 2)
    return _with_flips(potential, t, label, leak, slopes)


@subroutine
def _perspectron(t: Floats, label: int, rate: float, band: float, slopes: Floats) -> float:
    rival = _strongest_rival(t, label)
    lead = t[label] - t[rival]
    slope = (1 - rate) / ((1 - 2 * rate) * (1 - band))
    value = slope * (band - min(max(lead, -band), band))
    if abs(lead) > band:
        weight = rate if lead > 0 else 1 - rate
        slope = weight / (1 + abs(lead))
        value -= math.copysign(weight * math.log((1 + abs(lead)) / (1 + band)), lead)
    for k in range(len(t)):
        slopes[k] = 0.0
    slopes[label], slopes[rival] = -slope, slope
    return value


@subroutine
def _smoothed_error(t: Floats, rewards: Floats, band: float, slopes: Floats) -> float:
    """Class k wins with Pₖ = h eₖ / (h eₖ + Σⱼ≠ₖ eⱼ), for e = exp(t), h = exp(−band)."""
    top = _strongest_rival(t, 0)
    top = 0 if t[0] > t[top] else top
    handicap, lower = math.exp(-band), 0.0
    for k in range(len(t)):
        slopes[k] = math.exp(t[k] - t[top])
        lower += 0.0 if k == top else slopes[k]
    # With Zₖ for that denominator, ∂Pₖ/∂tⱼ = h eⱼ (δⱼₖ Σᵢ eᵢ − eₖ) / Zₖ².
    reward = shared = 0.0
    for k in range(len(t)):
        others = lower if k == top else 1 + lower - slopes[k]
        total = handicap * slopes[k] + others
        reward += rewards[k] * handicap * slopes[k] / total
        shared += rewards[k] * handicap * slopes[k] / total**2
    for k in range(len(t)):
        others = lower if k == top else 1 + lower - slopes[k]
        total = handicap * slopes[k] + others
        slopes[k] *= shared - rewards[k] * handicap * (1 + lower) / total**2
    return -reward
