"""Turning a solver's point into one that meets the constraints exactly, and running it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, final

import numpy as np

from rerm.certify.properties.network import Network
from rerm.numerics.arrays import Floats
from rerm.proofs.properties.formula import Constraint, Terms, weighted_sum
from rerm.proofs.properties.region import Region, nearest_float


@final
@dataclass(frozen=True)
class Point:
    """An input of the network's own type and its outputs, side by side in `values`.

    Attributes
    ----------
    unrounded
        The true values of the inputs that the constraints pin to a number which that type lacks.
    doubts
        How far each variable may be from its value in another evaluation of the network.
    """

    values: list[float]
    unrounded: dict[int, Fraction]
    doubts: list[float]

    def __getitem__(self, j: int) -> Fraction:
        return self.unrounded[j] if j in self.unrounded else Fraction(self.values[j])

    def meets_with_room(self, constraint: Constraint) -> bool:
        """Say whether it holds however the network rounds."""
        return self.meets(constraint, with_room=True)

    def meets(self, constraint: Constraint, *, with_room: bool = False) -> bool:
        total: Any = None
        for j, a in constraint.terms.items():
            term = self[j] if a == 1 else a * self[j]
            if with_room and self.doubts[j]:
                if not math.isfinite(self.doubts[j]):
                    return False
                term += abs(a) * Fraction(self.doubts[j])
            total = term if total is None else total + term
        return constraint.admits(total)


def points_near(x: Floats, region: Region, network: Network) -> Iterator[Point]:
    """Yield x rounded into the region's box, and then moved onto its equalities among inputs."""
    if not np.isfinite(x).all():
        return
    kind = network.outputs.input_type
    yield from _run(*_rounded(x, region, kind), network)
    if equalities := [row for row in _equalities(region) if max(row.terms) < region.inputs]:
        # On one grid for all, sums of inputs are numbers of the type too.
        used = sorted({j for row in equalities for j in row.terms})
        with np.errstate(all="ignore"):
            step, x = float(np.spacing(kind.type(2 * np.abs(x[used]).max()))), x.copy()
            x[used] = np.rint(x[used] / step) * step
        rounded, unrounded = _rounded(x, region, kind)
        if np.isfinite(rounded).all():
            yield from _run(
                rounded, _on_equalities(equalities, rounded, unrounded, region), network
            )


def are_equalities(region: Region) -> list[bool]:
    """Say for each row whether its opposite is among the rows too."""
    keys = {(frozenset(row.terms.items()), row.limit) for row in region.rows}
    return [
        (frozenset((j, -a) for j, a in row.terms.items()), -row.limit) in keys
        for row in region.rows
    ]


def _equalities(region: Region) -> list[Constraint]:
    return [row for row, is_one in zip(region.rows, are_equalities(region), strict=True) if is_one]


@np.errstate(all="ignore")
def _rounded(x: Floats, region: Region, kind: np.dtype[Any]) -> tuple[Floats, dict[int, Fraction]]:
    """Round into the box. Where it holds no number of the type, return its middle as well."""
    ends = region.ends.astype(kind)
    ends = np.where(ends > region.ends, np.nextafter(ends, kind.type(-np.inf)), ends)
    narrow = np.flatnonzero((-ends[0] > ends[1]) & np.isfinite(region.ends).all(axis=0)).tolist()
    middles = {j: (region.bounds[1, j].limit - region.bounds[0, j].limit) / 2 for j in narrow}
    rounded = np.clip(x.astype(kind), -ends[0], ends[1]).astype(float) + 0.0
    rounded[narrow] = [nearest_float(middle) for middle in middles.values()]
    return rounded, middles


def _on_equalities(
    equalities: list[Constraint], x: Floats, unrounded: dict[int, Fraction], region: Region
) -> dict[int, Fraction]:
    """Solve each equality for the input that has the most room, by Gaussian elimination."""
    room = np.minimum(x + region.ends[0], region.ends[1] - x).clip(0, 1 + np.abs(x)).tolist()
    values = {j: Fraction(x[j]) for row in equalities for j in row.terms} | unrounded
    pivots: list[tuple[int, Terms, Fraction]] = []
    for terms, limit, _ in equalities:
        for j, earlier, side in pivots:
            if factor := terms.get(j):
                terms, limit = weighted_sum([(1, terms), (-factor, earlier)]), limit - factor * side
        if terms:
            j = max((room[k] * abs(a), -k, k) for k, a in terms.items())[-1]
            pivots.append((j, weighted_sum([(1 / terms[j], terms)]), limit / terms[j]))
    for j, terms, limit in reversed(pivots):
        values[j] += limit - sum(a * values[k] for k, a in terms.items())
    return values


def _run(x: Floats, exact: dict[int, Fraction], network: Network) -> Iterator[Point]:
    """Yield the point with these `exact` entries, unless an input or an output overflows."""
    x[list(exact)] = [nearest_float(value) for value in exact.values()]
    with np.errstate(all="ignore"):
        x = x.astype(network.outputs.input_type).astype(float)
        if not np.isfinite(x).all():
            return
        y, doubts = network.run(x), network.doubt_at(x)
    if np.isfinite(y).all():
        values = [*x.tolist(), *y.tolist()]
        unrounded = {j: value for j, value in exact.items() if value != values[j]}
        yield Point(values, unrounded, [0.0] * len(x) + doubts.tolist())
