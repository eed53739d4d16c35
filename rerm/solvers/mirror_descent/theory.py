"""The number of samples that the theorems ask for, with every constant spelt out."""

import math

from rerm.errors import InputError
from rerm.numerics.options import require_count, require_positive
from rerm.solvers.mirror_descent.mirror_maps import choose_mirror_map
from rerm.solvers.mirror_descent.problem import NoisyLabelProblem, require_noise_rate, require_share
from rerm.solvers.mirror_descent.surrogates import ConvexSurrogate


def noise_sample_size(
    n_features: int,
    *,
    radius: float,
    noise_rate: float,
    p: float | str = 2,
    margin: float | None = None,
    surrogate: str = "leaky",
    epsilon: float = 0.05,
    fit_intercept: bool = True,
    data_norm: float = 1.0,
    delta: float = 0.05,
) -> int:
    """Return how many samples provably bring the robust error to `noise_rate + epsilon`.

    The count is for one pass of stochastic mirror descent with the textbook's fixed step and
    plain average, on the worst distribution. Typical data need far fewer.

    Parameters
    ----------
    n_features : int
        The dimension. It plays no part for 2 <= p < inf.
    radius, noise_rate, p, margin, surrogate, epsilon, fit_intercept
        As for `NoiseTolerantClassifier`, except that `noise_rate` must be a number.
    data_norm : float
        A bound on every row's ℓp norm, in the units of `radius`. With an intercept, the norm may
        be measured from any fixed centre.
    delta : float in (0, 1)
        The chance that the guarantee is allowed to fail.

    Returns
    -------
    int
        With γ = margin / data_norm, it grows as γ⁻⁴ for the leaky surrogate and γ⁻² for the GLM.
    """
    problem = NoisyLabelProblem.from_options(radius, p, margin, surrogate, epsilon, fit_intercept)
    noise_rate, delta = require_noise_rate(noise_rate), require_share("delta", delta)
    if (data_norm := require_positive("data_norm", data_norm)) < problem.margin:
        raise InputError(
            f"Rows of norm at most data_norm={data_norm:g} cannot keep margin={problem.margin:g} "
            "on both sides of a boundary. Give data_norm in the same units as radius and margin."
        )
    loss = problem.loss(noise_rate, data_norm)
    assert isinstance(loss, ConvexSurrogate)  # the noise is uniform
    diameter = choose_mirror_map(problem.p, require_count("n_features", n_features)).diameter
    if problem.fit_intercept:
        # The bias adds 1 to the diameter. It doubles the scores too, which `lipschitz` counts.
        diameter = (diameter + 1) / 2
    # After T steps the gap is at most lipschitz · (diameter + deviation) / √T: the regret of mirror
    # descent, and Azuma's bound on how far the sampled gradients mislead it.
    deviation = math.sqrt(-8 * math.log(delta))
    try:
        lipschitz = (1 - loss.leak) / loss.relative_margin
        return math.ceil((lipschitz * (diameter + deviation) / loss.sufficient_gap) ** 2)
    except (OverflowError, ZeroDivisionError):
        raise InputError(
            "The count is beyond floating point: margin / data_norm or epsilon is too small. "
            "Check that data_norm is in the units of radius and margin."
        ) from None
