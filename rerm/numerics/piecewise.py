"""Building one curve out of pieces, and composing two. `curves` says what a curve is."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, final

import numpy as np

from rerm.numerics.arrays import Floats, Indices
from rerm.numerics.curves import IDENTITY, Curves
from rerm.numerics.float_search import changes


@final
class Stage(NamedTuple):
    """v ← link(Σᵢ coefficientᵢ (v − centre)ⁱ), with a size for each coefficient."""

    centre: float
    coefficients: tuple[float, ...]
    sizes: tuple[float, ...]
    link: int = IDENTITY
    exponent: float = 0.0


Formula = tuple[Stage, ...]  # what a curve does on one interval
SAME: Formula = ()


def constant(value: float, size: float = 0.0) -> Formula:
    """Return a constant. NaN says that the curve is not defined."""
    return (Stage(0.0, (float(value),), (0.0 if math.isnan(value) else size,)),)


UNDEFINED = constant(math.nan)


def line(slope: float, centre: float = 0.0, value: float = 0.0, size: float = 0.0) -> Formula:
    """Return value + slope (v − centre), where `size` is that of any further term that rounds."""
    return (Stage(centre, (value, slope), (abs(value) + size, abs(slope))),)


def after(value: float) -> float:
    return math.nextafter(value, math.inf)


@final
@dataclass(frozen=True, eq=False)
class Piecewise:
    """A function of one float, as another program computes it.

    Attributes
    ----------
    lows, formulas
        The first float of each interval, and what is computed there.
    arithmetic
        The very operations of that program, if they are known. A later jump is placed by them.
    """

    lows: Floats
    formulas: tuple[Formula, ...]
    arithmetic: Callable[[Any], Any] | None = None

    @classmethod
    def of(
        cls, pieces: Iterable[tuple[float, Formula]], arithmetic: Callable[[Any], Any] | None = None
    ) -> "Piecewise":
        """Join pieces whose first floats rise from −∞. Of two with one start, the last wins."""
        lows: list[float] = []
        formulas: list[Formula] = []
        for low, formula in dict(pieces).items():
            formula = UNDEFINED if _is_undefined(formula) else formula
            if low < math.inf and (not formulas or formula != formulas[-1]):
                lows.append(low)
                formulas.append(formula)
        return cls(np.array(lows, dtype=float), tuple(formulas), arithmetic)

    @cached_property
    def curve(self) -> Curves:
        formulas = [formula or (Stage(0.0, (0.0, 1.0), (0.0, 0.0)),) for formula in self.formulas]
        shape = len(formulas), max(map(len, formulas))
        powers = max(2, *(len(stage.sizes) for formula in formulas for stage in formula))
        centres, exponents, links = np.zeros(shape), np.zeros(shape), np.full(shape, IDENTITY)
        coefficients, sizes = np.zeros((2, *shape, powers))
        for row, formula in enumerate(formulas):
            coefficients[row, len(formula) :, 1] = 1.0
            for position, stage in enumerate(formula):
                at, own = (row, position), slice(len(stage.sizes))
                centres[at], links[at], exponents[at] = stage.centre, stage.link, stage.exponent
                coefficients[*at, own], sizes[*at, own] = stage.coefficients, stage.sizes
        starts = np.array([0, len(formulas)])
        return Curves(starts, self.lows, centres, coefficients, sizes, links, exponents)

    @cached_property
    def undefined_at(self) -> Floats:
        """The first and last float of each interval on which it is not defined."""
        is_undefined = [formula is UNDEFINED for formula in self.formulas]
        return np.append(self.lows[is_undefined], self._highs[is_undefined])

    @cached_property
    def as_line(self) -> Stage | None:
        """Its one stage, with two coefficients, if it is affine."""
        curve = self.curve
        if curve.coefficients.shape != (1, 1, 2) or curve.links.any() or len(self.undefined_at):
            return None
        coefficients, sizes = curve.coefficients.ravel().tolist(), curve.sizes.ravel().tolist()
        return Stage(curve.centres.item(), tuple(coefficients), tuple(sizes))

    @property
    def is_piecewise_constant(self) -> bool:
        return all(map(_is_constant, self.formulas))

    @cached_property
    def _highs(self) -> Floats:
        return np.asarray(np.nextafter(np.append(self.lows[1:], np.inf), -np.inf))

    def interval_of(self, values: Any) -> Indices:
        """Return the interval of each value. NaN gets the last."""
        return np.asarray(np.searchsorted(self.lows, values, side="right") - 1)

    @np.errstate(all="ignore")
    def __call__(self, values: Any) -> Any:
        """Evaluate as the program does, or else within rounding of it. NaN gives NaN."""
        if self.arithmetic is None:
            found = self.at(values)[0]
        else:
            found = self.arithmetic(values)
            if len(self.undefined_at):
                is_undefined = np.array([formula is UNDEFINED for formula in self.formulas])
                found = np.where(is_undefined[self.interval_of(values)], np.nan, found)
        return np.where(np.isnan(values), np.nan, found)

    def at(self, values: Any) -> tuple[Floats, Floats]:
        """Evaluate the formulas, and bound their errors in units of the unit roundoff."""
        finite = np.nan_to_num(np.asarray(values, dtype=float))
        return self.curve.at(np.zeros(len(finite), dtype=np.intp), finite)

    def then(self, outer: "Piecewise") -> "Piecewise | None":
        """Return outer ∘ self, or None if the floats at which it breaks cannot be found."""
        if self is IDENTICAL:
            return outer
        if outer is IDENTICAL:
            return self
        lows, theirs = self.lows, np.zeros(len(self.lows), dtype=np.intp)
        if len(outer.lows) > 1:
            if (lows := self._preimages(outer)) is None:
                return None
            theirs = outer.interval_of(self(lows))
        pairs = zip(self.interval_of(lows).tolist(), theirs.tolist(), strict=True)
        formulas = (_composed(self.formulas[i], outer.formulas[k]) for i, k in pairs)
        is_known = outer._is_reproducible and self._is_reproducible
        arithmetic = (lambda values: outer(self(values))) if is_known else None
        return Piecewise.of(zip(lows.tolist(), formulas, strict=True), arithmetic)

    @property
    def _is_reproducible(self) -> bool:
        return self.arithmetic is not None or bool(self.curve.is_exact[0])

    def _preimages(self, outer: "Piecewise") -> Any:
        """Return the floats where this function breaks, or passes a break of `outer`."""
        varies = np.array([not _is_constant(formula) for formula in self.formulas])
        degree = max(
            len(stage.sizes) - 1 for formula in self.formulas for stage in formula or line(1)
        )
        if varies.any() and (degree > 1 or not self._is_reproducible):
            return None
        found = changes(
            lambda v: outer.interval_of(self(v)), self.lows[varies], self._highs[varies]
        )
        return np.union1d(self.lows, found)


def _is_undefined(formula: Formula) -> bool:
    return any(math.isnan(stage.coefficients[0]) for stage in formula)


def _is_constant(formula: Formula) -> bool:
    return any(len(stage.coefficients) == 1 for stage in formula)


def _composed(inner: Formula, outer: Formula) -> Formula:
    if _is_undefined(inner):
        return UNDEFINED
    if _is_constant(outer) or not inner or not outer:
        return outer or inner
    last, first = inner[-1], outer[0]
    if last.link != IDENTITY or len(first.coefficients) != 2:
        return inner + outer
    # A line of a polynomial is one polynomial. The line's sizes also pay for multiplying it out.
    (value, slope), (value_size, slope_size) = first.coefficients, first.sizes
    moved = np.array(last.coefficients)
    moved[0] -= first.centre
    coefficients, sizes = slope * moved, abs(slope) * np.array(last.sizes) + slope_size * abs(moved)
    coefficients[0] += value
    sizes[0] += value_size
    numbers = tuple(coefficients.tolist()), tuple(sizes.tolist())
    return (*inner[:-1], Stage(last.centre, *numbers, first.link, first.exponent), *outer[1:])


IDENTICAL = Piecewise.of([(-math.inf, SAME)], lambda values: values)
