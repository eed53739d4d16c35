"""The learning problem: the radius to defend, and the margin that the clean labels keep."""

from dataclasses import dataclass
from numbers import Real
from typing import Any, Self, final

from rerm.errors import InputError
from rerm.numerics.options import (
    require_choice,
    require_exponent,
    require_number,
    require_positive,
)
from rerm.solvers.mirror_descent.surrogates import SURROGATES, Perspectron, Surrogate

NOISE_MODELS = ("uniform", "massart")


@final
@dataclass(frozen=True)
class NoisyLabelProblem:
    """Defend an ℓp `radius` to within `epsilon`, if the clean labels are separable at `margin`."""

    radius: float
    p: float
    margin: float
    surrogate: str
    epsilon: float
    fit_intercept: bool
    noise: str = "uniform"

    @classmethod
    def from_options(
        cls,
        radius: Any,
        p: Any,
        margin: Any,
        surrogate: Any,
        epsilon: Any,
        fit_intercept: Any,
        noise: Any = "uniform",
    ) -> Self:
        """Check a user's options, and fill in the default margin."""
        defended = require_number("radius", radius)
        if fit_intercept not in (True, False):
            raise InputError(f"fit_intercept must be True or False, not {fit_intercept!r}.")
        return cls(
            radius=defended,
            p=require_exponent(p),
            margin=_require_margin(margin, defended),
            surrogate=require_choice("surrogate", surrogate, SURROGATES),
            epsilon=require_share("epsilon", epsilon),
            fit_intercept=bool(fit_intercept),
            noise=require_choice("noise", noise, NOISE_MODELS),
        )

    def loss(self, noise_rate: float, data_norm: float) -> Surrogate:
        """Return the surrogate for this noise rate and rows of norm up to `data_norm`."""
        largest_score = 2 * data_norm if self.fit_intercept else data_norm
        gamma = self.margin / max(largest_score, self.margin)
        undefended = 1 - self.radius / self.margin
        kind = Perspectron if self.noise == "massart" else SURROGATES[self.surrogate]
        return kind(noise_rate, self.epsilon, undefended, gamma)


def require_noise_rate(value: object) -> float:
    """Return `value` as a float, if it lies in [0, 0.5)."""
    if isinstance(value, Real) and not isinstance(value, bool) and 0 <= float(value) < 0.5:
        return float(value)
    raise InputError(
        f"noise_rate must be a number in [0, 0.5), not {value!r}. It is the chance that a label "
        "is flipped: at 0.5 the labels say nothing, and above it the classes should be swapped."
    )


def require_share(name: str, value: object) -> float:
    """Return `value` as a float, if it lies strictly between 0 and 1."""
    if isinstance(value, Real) and 0 < float(value) < 1:
        return float(value)
    raise InputError(f"{name} must be a number above 0 and below 1, not {value!r}.")


def _require_margin(margin: object, radius: float) -> float:
    if margin is None and radius == 0:
        raise InputError(
            "margin defaults to 2 * radius, which is 0 here. Pass a positive margin: the distance "
            "that the clean classes keep from the boundary, in the units of X."
        )
    assumed = require_positive("margin", 2 * radius if margin is None else margin)
    if assumed <= radius:
        raise InputError(
            f"margin ({assumed:g}) must be larger than radius ({radius:g}): under label noise only "
            "part of the margin can be defended. Lower radius, or raise margin if the data allow."
        )
    return assumed
