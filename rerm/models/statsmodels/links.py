"""Link functions: from the linear predictor η to the mean of the response."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, final

import numpy as np
from scipy import special

from rerm.errors import InputError
from rerm.numerics.arrays import Floats

# An inverse link magnifies the rounding of an inner exponential by up to the exponent range.
_ROUNDINGS = 2**12


@final
@dataclass(frozen=True)
class Link:
    """The mean as a function of η, which is monotone wherever η > `start`.

    Attributes
    ----------
    half
        The η at which the mean is 1/2.
    sign
        1 if the mean rises with η, and −1 if it falls.
    cancels
        The size of the terms that may cancel in computing the mean, as in 1 − exp(η).
    """

    name: str
    mean: Callable[[Floats], Floats]
    half: float
    sign: int = 1
    start: float = -math.inf
    cancels: float = 0.0

    def bounds(self, lower: Floats, upper: Floats, precision: Any) -> tuple[Floats, Floats]:
        """Bound the mean, as it is computed in some `precision`, for η between two bounds."""
        if self is IDENTITY:
            return lower, upper
        limits = np.finfo(precision)
        with np.errstate(all="ignore"):
            ends = np.stack([self.mean(lower), self.mean(upper)][:: self.sign])
            ends[0] = np.minimum(ends[0], limits.max)
            error = _ROUNDINGS * float(limits.eps) * (np.abs(ends) + self.cancels) + limits.tiny
            low, high = ends[0] - error[0], ends[1] + error[1]
        is_defined = (lower > self.start) | (self.start == -math.inf)
        low = np.where(is_defined & (low >= -limits.max), low, -np.inf)
        return low, np.where(is_defined & (high <= limits.max), high, np.inf)


IDENTITY = Link("identity", np.asarray, 0.5)
_LN2 = math.log(2)
_LINKS = {
    link.name: link
    for link in (
        IDENTITY,
        Link("logit", special.expit, 0.0),
        Link("probit", special.ndtr, 0.0),
        Link("cauchy", lambda eta: 0.5 + np.arctan(eta) / np.pi, 0.0, cancels=1.0),
        Link("cloglog", lambda eta: -np.expm1(-np.exp(eta)), math.log(_LN2), cancels=1.0),
        Link("loglog", lambda eta: np.exp(-np.exp(-eta)), -math.log(_LN2)),
        Link("log", np.exp, -_LN2),
        Link("logc", lambda eta: -np.expm1(eta), -_LN2, sign=-1, cancels=1.0),
    )
}
_POWERS = ("power", "inversepower", "inversesquared", "sqrt")
_OF_MODELS = {"Logit": "logit", "Probit": "probit", "Poisson": "log"}


def link_of(model: Any) -> Link:
    """Return the link of a statsmodels model. One that names none has the identity."""
    if (kind := type(model).__name__) != "GLM":
        return _LINKS[_OF_MODELS.get(kind, "identity")]
    own = model.family.link
    name = type(own).__name__.lower().replace("_", "")
    if type(own).__module__.startswith("statsmodels."):
        if name in _LINKS:
            return _LINKS[name]
        if name in _POWERS and own.power:
            return _power(float(own.power))
    raise InputError(
        f"This GLM has the link {type(own).__name__}, which is not known to be monotone. Fit it "
        f"with one of statsmodels' own links: {', '.join(_LINKS)} or a power."
    )


def _power(power: float) -> Link:
    if power == 1:
        return IDENTITY
    sign = 1 if power > 0 else -1
    return Link("power", lambda eta: np.power(eta, 1 / power), 0.5**power, sign, start=0.0)
