"""Vectors of numbers that may depend on x, each with a bound on its rounding error."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, final

import numpy as np

from rerm.numerics.arrays import Floats, Indices, Mask
from rerm.numerics.rounding import TINY, UNIT_ROUNDOFF, sum_error
from rerm.oracles.canonical.affine import AffineForm

_Pair = tuple[Floats, Floats]  # values, and their errors
_ROUNDED_UP = 1 + 8 * UNIT_ROUNDOFF  # covers the arithmetic on an error itself


@final
@dataclass(frozen=True)
class Coefficients:
    """Where `varies` is set, `value` is NaN, and `function(X, positions)` gives those entries."""

    value: Floats
    error: Floats
    varies: Mask
    function: Callable[[Floats, Indices], _Pair] | None = None

    @classmethod
    def exactly(cls, values: Any) -> "Coefficients":
        flat = np.ravel(values).astype(float)
        return cls(flat, np.zeros(len(flat)), np.zeros(len(flat), dtype=bool))

    @classmethod
    def of_form(cls, form: AffineForm) -> "Coefficients":
        def function(X: Floats, positions: Indices) -> _Pair:
            values, errors = form.at(X)
            return values[:, positions], errors[:, positions]

        varies = form.varies()
        return cls(np.where(varies, np.nan, form.constant), form.error, varies, function)

    @classmethod
    def joined(cls, parts: Sequence["Coefficients"]) -> "Coefficients":
        starts = np.cumsum([0, *(len(part.value) for part in parts)])

        def function(X: Floats, positions: Indices) -> _Pair:
            found = np.empty((2, len(X), len(positions)))
            sources = np.searchsorted(starts, positions, "right") - 1
            for source in np.unique(sources):
                own = np.flatnonzero(sources == source)
                found[0][:, own], found[1][:, own] = parts[source].at(
                    X, positions[own] - starts[source]
                )
            return found[0], found[1]

        columns = zip(*((part.value, part.error, part.varies) for part in parts), strict=True)
        value, error, varies = map(np.concatenate, columns)
        return cls(value, error, varies, function)

    def as_form(self, shape: tuple[int, ...], features: int) -> AffineForm:
        value, error = (np.where(self.varies, 0.0, part) for part in (self.value, self.error))
        form = AffineForm.of_numbers(value.reshape(shape), features, error)
        if not len(varying := np.flatnonzero(self.varies)):
            return form

        def function(X: Floats) -> _Pair:
            found = np.zeros((2, len(X), len(value)))
            found[0][:, varying], found[1][:, varying] = self.at(X, varying)
            return found[0], found[1]

        only_those = self.varies.reshape(shape).astype(float)
        return form + AffineForm.of_function(function, shape, features).scaled(
            np.multiply, only_those
        )

    def at(self, X: Floats, positions: Indices) -> _Pair:
        """Return some entries and their errors, each of shape (rows or 1, positions)."""
        varies = self.varies[positions]
        if self.function is None or not varies.any():
            return self.value[None, positions], self.error[None, positions]
        if varies.all():
            return self.function(X, positions)
        values, errors = (
            np.tile(part[positions], (len(X), 1)) for part in (self.value, self.error)
        )
        values[:, varies], errors[:, varies] = self.function(X, positions[varies])
        return values, errors

    def is_exactly(self, number: float) -> Mask:
        return np.asarray((self.value == number) & (self.error == 0))

    def __getitem__(self, chosen: Indices | Mask) -> "Coefficients":
        def function(X: Floats, positions: Indices) -> _Pair:
            return self.at(X, np.arange(len(self.value))[chosen][positions])

        return Coefficients(self.value[chosen], self.error[chosen], self.varies[chosen], function)

    def __neg__(self) -> "Coefficients":
        return self._with(self, lambda a, _: (-a[0], a[1]))

    def __abs__(self) -> "Coefficients":
        return self._with(self, lambda a, _: (np.abs(a[0]), a[1]))

    def one_if_nonnegative(self) -> "Coefficients":
        """Return 1 for each nonnegative entry. The others are not defined, which refuses a row."""
        return self._with(
            self, lambda a, _: (np.where(a[0] >= 0, 1.0, np.nan), np.zeros_like(a[1]))
        )

    def __add__(self, other: "Coefficients") -> "Coefficients":
        return self._with(other, _add)

    def __mul__(self, other: "Coefficients") -> "Coefficients":
        return self._with(other, _multiply, self.is_exactly(0) | other.is_exactly(0))

    def __truediv__(self, other: "Coefficients") -> "Coefficients":
        return self._with(other, _divide, self.is_exactly(0))

    @np.errstate(all="ignore")
    def _with(
        self,
        other: "Coefficients",
        operation: Callable[[_Pair, _Pair], _Pair],
        is_zero: Mask | bool = False,
    ) -> "Coefficients":
        """Combine two vectors. Where the result `is_zero` for every x, it does not vary."""

        def function(X: Floats, positions: Indices) -> _Pair:
            left = self.at(X, positions)
            return operation(left, left if other is self else other.at(X, positions))

        found = operation((self.value, self.error), (other.value, other.error))
        varies = self.varies | other.varies
        value, error = (np.where(varies & is_zero, 0.0, part) for part in found)
        return Coefficients(value, error, varies & np.logical_not(is_zero), function)


def _add(a: _Pair, b: _Pair) -> _Pair:
    total = a[0] + b[0]
    return total, (a[1] + b[1] + np.abs(sum_error(a[0], b[0], total))) * _ROUNDED_UP


def _multiply(a: _Pair, b: _Pair) -> _Pair:
    product, inherited = a[0] * b[0], a[1] * (np.abs(b[0]) + b[1]) + np.abs(a[0]) * b[1]
    is_exact = _is_power_of_two(a[0]) | _is_power_of_two(b[0])
    is_exact |= (a[0].astype(np.float32) == a[0]) & (b[0].astype(np.float32) == b[0])
    return product, _with_rounding(product, inherited, is_exact, (a[0] != 0) & (b[0] != 0))


def _divide(a: _Pair, b: _Pair) -> _Pair:
    quotient = a[0] / b[0]
    inherited = (a[1] + np.abs(quotient) * b[1]) / np.maximum(np.abs(b[0]) - b[1], 0.0)
    return quotient, _with_rounding(quotient, inherited, _is_power_of_two(b[0]), a[0] != 0)


def _with_rounding(value: Floats, inherited: Floats, is_exact: Mask, is_nonzero: Mask) -> Floats:
    size = np.abs(value)
    own = np.where(is_nonzero & (size < 2**53 * TINY), 2 * TINY, ~is_exact * UNIT_ROUNDOFF * size)
    return np.asarray((inherited + own) * _ROUNDED_UP)


def _is_power_of_two(values: Floats) -> Mask:
    return np.asarray(np.abs(np.frexp(values)[0]) == 0.5)
