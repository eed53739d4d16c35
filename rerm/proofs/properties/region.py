"""The constraints of one case of a property: a box around the inputs, and other rows."""

import math
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import final

import numpy as np
from scipy import sparse

from rerm.numerics.arrays import Floats, Sparse
from rerm.numerics.intervals import Interval
from rerm.proofs.properties.formula import Constraint


@final
@dataclass(frozen=True)
class Region:
    """A conjunction of constraints.

    Attributes
    ----------
    bounds
        For (side, j), the tightest constraint on input j alone: −xⱼ for side 0, and xⱼ for side 1.
    ends : (2, inputs)
        The greatest float that each of those admits, or inf.
    rows
        The constraints on several inputs, or on outputs.
    is_empty
        Whether the bounds contradict each other.
    """

    bounds: dict[tuple[int, int], Constraint]
    ends: Floats
    rows: tuple[Constraint, ...] = ()
    is_empty: bool = False

    @classmethod
    def everywhere(cls, inputs: int) -> "Region":
        return cls({}, np.full((2, inputs), np.inf))

    @property
    def inputs(self) -> int:
        return int(self.ends.shape[1])

    @cached_property
    def box(self) -> Interval:
        """The bounds, rounded outwards."""
        with np.errstate(all="ignore"):
            negated, upper = np.nextafter(self.ends, np.inf)
        return Interval(-negated, upper)

    @np.errstate(all="ignore")
    def without_far_bounds(self, reach: float) -> "Region":
        """Drop the bounds that are over `reach` times the size of the box's point nearest 0."""
        nearest = np.abs(np.clip(0.0, self.box.lower, self.box.upper))
        is_far = self.ends > reach * np.maximum(nearest, 1.0)
        bounds = {key: bound for key, bound in self.bounds.items() if not is_far[key]}
        return Region(bounds, np.where(is_far, np.inf, self.ends), self.rows)

    def narrowed(self, constraints: Iterable[Constraint]) -> "Region":
        bounds, ends, rows = dict(self.bounds), self.ends.copy(), list(self.rows)
        for new in constraints:
            if len(new.terms) != 1 or (j := min(new.terms)) >= self.inputs:
                rows.append(new)
                continue
            key = int(new.terms[j].numerator > 0), j
            if key not in bounds or new.limit < bounds[key].limit or _is_stricter(new, bounds[key]):
                bounds[key], ends[key] = new, _greatest_admitted(new)
        narrow = np.flatnonzero((-ends[0] > ends[1]) & (ends < np.inf).all(axis=0)).tolist()
        is_empty = any(_are_disjoint(bounds[0, j], bounds[1, j]) for j in narrow)
        return Region(bounds, ends, tuple(rows), is_empty)


def as_floats(rows: Sequence[Constraint], width: int) -> tuple[Sparse, Floats]:
    """Return A and b of A v <= b, each number rounded to the nearest finite float."""
    starts = np.cumsum([0, *(len(row.terms) for row in rows)])
    columns = np.array([j for row in rows for j in row.terms], dtype=np.intp)
    values = np.array([float(a) for row in rows for a in row.terms.values()])
    limits = np.array([nearest_float(row.limit) for row in rows])
    return sparse.csr_array((values, columns, starts), shape=(len(rows), width)), limits


def nearest_float(value: Fraction) -> float:
    try:
        return value.numerator / value.denominator
    except OverflowError:
        return sys.float_info.max if value > 0 else -sys.float_info.max


def _greatest_admitted(bound: Constraint) -> float:
    nearest = nearest_float(bound.limit)
    top, bottom = nearest.as_integer_ratio()
    excess = top * bound.limit.denominator - bound.limit.numerator * bottom
    is_admitted = excess < 0 if bound.is_strict else excess <= 0
    return nearest if is_admitted else math.nextafter(nearest, -math.inf)


def _is_stricter(new: Constraint, old: Constraint) -> bool:
    return new.is_strict and new.limit == old.limit


def _are_disjoint(lower: Constraint, upper: Constraint) -> bool:
    return not (upper.admits(-lower.limit) and lower.admits(-upper.limit))
