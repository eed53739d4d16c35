"""A model's scores in the units of X."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, final

import numpy as np
from numpy.typing import NDArray

from rerm.data.features import Features
from rerm.data.reading import coarsest
from rerm.models.linear import IntermediateBound, LinearModel, Rounding, features_of, rounding_of
from rerm.numerics.arrays import Floats, Indices, Mask
from rerm.proofs.checker import is_misclassified
from rerm.proofs.pairwise_margin import OverflowGuard, Weights


@final
@dataclass(frozen=True)
class Scores(Weights):
    """Weights, with the features that they apply to and the classes that they stand for."""

    features: Features
    classes: NDArray[Any] | None

    @classmethod
    def of(
        cls,
        model: LinearModel,
        input_precision: Any = np.float64,
        largest_integer: float = math.inf,
    ) -> "Scores":
        """Return a model's scores, given a `Table`'s `precision` and `largest_integer`."""
        rounding = rounding_of(model)
        coef, intercept = np.atleast_2d(model.coef), np.atleast_1d(model.intercept)
        arrays = (coef, intercept, rounding.coef_size, rounding.intercept_size)
        precision = rounding.precision
        if rounding.follows_input:
            precision = coarsest(precision, np.dtype(input_precision))
        votes = model._voting is not None
        return cls(
            **(_after_zeros(arrays) if len(coef) == 1 or votes else _named(arrays)),
            roundings=rounding.roundings,
            precision=precision,
            features=features_of(model),
            classes=model.classes,
            weight_rows=len(coef),
            guard=_with_largest_score(
                _overflow_guard(rounding, precision, largest_integer, votes), rounding
            ),
            voting=model._voting,
        )

    def misclassifies(self, positions: Indices, Z: Floats) -> Mask:
        """Say at which points the model is proven to miss the class at their position.

        That takes a margin of at most 0. If the model votes, another class must be elected.
        """
        return is_misclassified(self, positions, Z)

    def outputs(self) -> list["Scores"]:
        """Return each row of weights by itself, as a regressor's outputs are."""
        if self.weight_rows == 1:
            return [self]
        each = (
            _after_zeros(a[[row]] for a in self._arrays()) for row in range(-self.weight_rows, 0)
        )
        return [replace(self, weight_rows=1, classes=None, voting=None, **own) for own in each]

    def between(self, own: int, rival: int) -> "Scores":
        """Keep two classes, `own` second.

        Of a model that votes, this is their duel. To lose it need not be to lose the vote.
        """
        rows = list(self.rows_of(rival, own))
        return replace(self, classes=None, voting=None, **_named(a[rows] for a in self._arrays()))

    def padded(self, features: Features) -> "Scores":
        """Return the scores over more features, of which the last have no weight."""
        extra = 0, features.count - self.coef.shape[1]
        coef, coef_size = (np.pad(a, ((0, 0), extra)) for a in (self.coef, self.coef_size))
        if (guard := self.guard) is not None:
            guard = replace(guard, coef_size=np.pad(guard.coef_size, extra))
        return replace(self, coef=coef, coef_size=coef_size, features=features, guard=guard)

    def _arrays(self) -> tuple[Floats, ...]:
        return self.coef, self.intercept, self.coef_size, self.intercept_size


def _with_all_duels(rounding: Rounding) -> IntermediateBound:
    """Bound the duels' sum too. If any overflows, NaN may elect a class that has lost its own."""
    bound = rounding.intermediate or IntermediateBound(np.zeros(rounding.coef_size.shape[1]), 0.0)
    weights = np.maximum(bound.weights, rounding.coef_size.sum(axis=0))
    return replace(bound, weights=weights, offset=max(bound.offset, rounding.intercept_size.sum()))


def _overflow_guard(
    rounding: Rounding, precision: np.dtype[Any], largest_integer: float, votes: bool
) -> OverflowGuard | None:
    """Return the test  ⟨weights, |z|⟩ + offset < limit / 2  on the values between the steps."""
    bound, width = rounding.intermediate, rounding.coef_size.shape[1]
    # A file does not say how large they get, and float16 overflows at everyday sizes.
    is_unsafe = (rounding.follows_input or rounding.roundings > 0) and precision == np.float16
    if bound is None and is_unsafe:
        return OverflowGuard(np.zeros(width), 0.0, 0.0)
    if (bound := _with_all_duels(rounding) if votes else bound) is None:
        return None
    limit = float(np.finfo(precision).max) if precision.itemsize < 8 or votes else math.inf
    limit = min(limit, largest_integer) if bound.multiplies_integers else limit
    if limit == math.inf:
        return None
    # Any unit is sound. A small one caps the terms of the scores, and a large one widens the
    # allowance for rounding, so this one lies midway.
    unit = math.sqrt(max(limit, 1 / float(np.finfo(precision).eps)))
    return OverflowGuard(bound.weights * (unit / limit), bound.offset * (unit / limit), unit / 2)


def _with_largest_score(guard: OverflowGuard | None, rounding: Rounding) -> OverflowGuard | None:
    """Return a guard that also holds the terms of every score below the model's largest."""
    if (bound := rounding.intermediate) is None or bound.largest_score == math.inf:
        return guard
    # All are doubled, since a margin adds up the terms of two scores against the same ceiling.
    sizes, offset = 2 * rounding.coef_size.max(axis=0), 2 * rounding.intercept_size.max()
    ceiling = 2 * bound.largest_score
    if guard is not None:
        if not guard.ceiling:
            return guard
        sizes = np.maximum(sizes, guard.coef_size * (ceiling / guard.ceiling))
        offset = max(offset, guard.intercept_size * (ceiling / guard.ceiling))
    return OverflowGuard(sizes, offset, ceiling, limits_scores=True)


def _named(arrays: Iterable[Floats]) -> dict[str, Any]:
    names = ("coef", "intercept", "coef_size", "intercept_size")
    return {name: array.astype(float) for name, array in zip(names, arrays, strict=True)}


def _after_zeros(arrays: Iterable[Floats]) -> dict[str, Any]:
    """Put a 0 row first, which each row of weights is then compared with."""
    return _named(np.concatenate([np.zeros_like(array[:1]), array]) for array in arrays)
