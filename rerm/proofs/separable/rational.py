"""The proofs for linear, ℓ1, ℓ2 and counting terms again, in rational arithmetic.

This shares no arithmetic with the rest of the package on purpose, so that a fault there is caught.
Each term is written as *ramps*  weight · t^power,  where t = side · (v − knot) is positive, and 0
elsewhere. Their numbers are those within the stated errors that make the term least.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from fractions import Fraction
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, TypeAlias, final

import numpy as np

from rerm.numerics.arrays import Floats
from rerm.proofs.exact_numbers import ExactBox, Number, exact, root_above, rounded_up
from rerm.proofs.separable.form import (
    ABS,
    LEAF,
    LINEAR,
    NONZERO,
    SQUARE,
    SeparableConstraints,
    Terms,
    Trees,
)

_POWERS = {NONZERO: 0, LINEAR: 1, ABS: 1, SQUARE: 2}
_MOST_PASSES = 8

_Polynomial: TypeAlias = tuple[Number, Number, Number]  # A + B v + C v²


class _Ramp(NamedTuple):
    side: int
    knot: Fraction
    power: int
    weight: Fraction


class _Span(NamedTuple):
    """An interval, which may leave out its ends."""

    low: Number
    high: Number
    is_open_below: bool = False
    is_open_above: bool = False

    def within(self, other: "_Span", is_whole: bool) -> "_Span | None":
        low, below = max((self.low, self.is_open_below), (other.low, other.is_open_below))
        high, holds = min(
            (self.high, not self.is_open_above), (other.high, not other.is_open_above)
        )
        if is_whole:
            low = low if low == -math.inf else (math.floor(low) + 1 if below else math.ceil(low))
            high = (
                high if high == math.inf else (math.floor(high) if holds else math.ceil(high) - 1)
            )
            below, holds = False, True
        is_empty = low > high or (low == high and (below or not holds))
        return None if is_empty else _Span(low, high, below, not holds)


_EMPTY = _Span(1, 0)


class _Piece(NamedTuple):
    """Where a variable adds one polynomial to each inequality that it is in."""

    span: _Span
    polynomials: dict[int, _Polynomial]


@final
class ExactSets:
    """The sets around a piece's centres. Those with the same numbers share their work."""

    def __init__(self, part: SeparableConstraints, steps: Floats) -> None:
        self._part, self._steps = part, steps
        self._auxiliaries = [math.inf] * part.auxiliaries.shape[1]
        self._is_rational = bool(np.isin(part.terms.kinds, list(_POWERS)).all())
        self._sets: dict[int, _ExactSet | None] = {}
        self._bounds: dict[tuple[object, ...], Number] = {}

    def least(self, at: int, rival: int, c: list[Fraction], box: ExactBox) -> Number:
        """Bound min ⟨c, δ⟩ around one centre, within its box. x itself is always allowed."""
        if (own := self._set(at)) is None:
            return -math.inf
        trees = self._part.trees[rival]
        tree = at if len(trees.sizes) > 1 else 0
        key = own, rival, tree, *box.lower, *box.upper
        if key not in self._bounds:
            free, outer = self._auxiliaries, self._shared_enclosure
            box = ExactBox(box.lower + [-end for end in free], box.upper + free)
            if outer is not None:
                box = ExactBox(
                    [*map(max, box.lower, outer.lower)], [*map(min, box.upper, outer.upper)]
                )
            if outer is None or math.inf in map(abs, outer.lower + outer.upper):
                box = own.tightened(box)
            c, own_tree = c + [Fraction(0)] * len(free), trees.take(np.array([tree]))
            self._bounds[key] = min(own.least(c, box, own_tree), 0)
        return self._bounds[key]

    def contains(self, at: int, move: list[Fraction]) -> bool:
        u, own = self._part.auxiliaries, self._set(at)
        return own is not None and own.contains(move + exact(u[at if len(u) > 1 else 0]))

    def _set(self, at: int) -> "_ExactSet | None":
        at = at if len(self._part.numbers.by_row) > 1 else 0
        if at not in self._sets:
            terms, numbers = self._part.terms, self._part.numbers.of_row(at)
            is_convex = (terms.kinds == LINEAR) | (numbers[0, : len(terms.sums)] >= 0)
            limits = numbers[0, 3 * len(terms.sums) :]
            is_usable = np.isfinite(numbers[:, : 3 * len(terms.sums)]).all() and is_convex.all()
            is_usable &= self._is_rational and (limits > -np.inf).all()
            self._sets[at] = _ExactSet(terms, numbers) if is_usable else None
        return self._sets[at]

    @cached_property
    def _shared_enclosure(self) -> ExactBox | None:
        """What the constraints and the steps imply, if they are the same for all the centres."""
        own = self._set(0)
        if own is None or self._steps.shape[1] > 1 or len(self._part.numbers.by_row) > 1:
            return None
        down, up = (exact(side[0]) + self._auxiliaries for side in self._steps)
        return own.tightened(ExactBox([-end for end in down], up))


@final
class _ExactSet:
    """The constraints for one row's finite `numbers`. Inequality −k is equality k, negated."""

    def __init__(self, terms: Terms, numbers: Floats) -> None:
        self._whole = terms.whole.tolist()
        count, (values, errors) = len(terms.sums), map(exact, numbers)
        self._limits: dict[int, Number] = {}
        for k, is_equality in enumerate(terms.is_equality.tolist()):
            for sign in (1, -1)[: bool(k) * (1 + is_equality)]:
                b, error = values[3 * count + k], errors[3 * count + k]
                self._limits[sign * k] = math.inf if math.inf in (b, error) else sign * b + error
        ramps: list[dict[int, list[_Ramp]]] = [defaultdict(list) for _ in self._whole]
        columns = (a.tolist() for a in (terms.variables(), terms.sums, terms.kinds, terms.sides))
        for t, (j, k, kind, only) in enumerate(zip(*columns, strict=True)):
            for side in (only,) if only else (-1, 1):
                if kind == LINEAR:
                    for sign in (1, -1)[: 1 + (-k in self._limits)]:
                        weight = sign * side * values[t] - errors[t]
                        ramps[j][sign * k].append(_Ramp(side, Fraction(0), 1, weight))
                else:
                    knot = values[count + t] + side * errors[count + t]
                    weight = max(values[t] - errors[t], Fraction(0))
                    ramps[j][k].append(_Ramp(side, knot, _POWERS[kind], weight))
        self._pieces = [list(_pieces(own)) for own in ramps]

    def contains(self, v: Sequence[Fraction]) -> bool:
        totals: dict[int, Number] = defaultdict(int)
        for value, pieces, is_whole in zip(v, self._pieces, self._whole, strict=True):
            point = _Span(value, value)
            piece = next((p for p in pieces if p.span.within(point, is_whole)), None)
            if piece is None:
                return False
            for k, polynomial in piece.polynomials.items():
                totals[k] += _at(polynomial, value)
        return all(totals[k] <= limit for k, limit in self._limits.items())

    def tightened(self, box: ExactBox) -> ExactBox:
        """Solve each inequality for each of its variables, given the least that the others add."""
        domains = list(map(_Span, box.lower, box.upper))
        for _ in range(_MOST_PASSES):
            minima: dict[int, dict[int, Number]] = defaultdict(dict)
            for j, domain in enumerate(domains):
                for k in self._pieces[j][0].polynomials:
                    each = (self._least(j, p, p.polynomials[k], domain) for p in self._pieces[j])
                    minima[k][j] = min(each)
            before = list(domains)
            for k, by_variable in minima.items():
                finite = {j: least for j, least in by_variable.items() if abs(least) < math.inf}
                others = [j for j in by_variable if j not in finite]
                if len(others) <= 1 and abs(self._limits[k]) < math.inf:
                    slack = self._limits[k] - sum(finite.values())
                    for j in others or finite:
                        domains[j] = self._sublevel_set(j, k, slack + finite.get(j, 0), domains[j])
            if domains == before:
                break
        return ExactBox([d.low for d in domains], [d.high for d in domains])

    def least(self, c: Sequence[Fraction], box: ExactBox, tree: Trees) -> Number:
        """Bound min ⟨c, v⟩ by the leaves of one tree, or return −∞ if they do not cover the box."""
        waiting, bounds = [list(map(_Span, box.lower, box.upper))], []
        branches = zip(exact(tree.splits), tree.is_upper_first.tolist(), strict=True)
        multipliers = iter(tree.multipliers)
        for j in tree.variables.tolist():
            if not waiting:
                return -math.inf
            domains = waiting.pop()
            if j == LEAF:
                bounds.append(self._bound(c, domains, exact(next(multipliers))))
                continue
            split, is_upper_first = next(branches)
            halves = [_Span(split, math.inf, is_open_below=True), _Span(-math.inf, split)]
            for half in reversed(halves) if is_upper_first else halves:
                kept = domains[j].within(half, self._whole[j]) or _EMPTY
                waiting.append([*domains[:j], kept, *domains[j + 1 :]])
        return -math.inf if waiting else min(bounds)

    def _bound(self, c: Sequence[Fraction], domains: list[_Span], given: list[Number]) -> Number:
        signed = {k if y > 0 else -k: abs(y) for k, y in enumerate(given, 1) if y}
        y = {k: v for k, v in signed.items() if abs(self._limits.get(k, math.inf)) < math.inf}
        if any(domain.low > domain.high for domain in domains):
            return math.inf
        minima = []
        for j, domain in enumerate(domains):
            least = math.inf
            for piece in self._pieces[j]:
                if span := piece.span.within(domain, self._whole[j]):
                    total: list[Number] = [0, c[j], 0]
                    for k in y.keys() & piece.polynomials.keys():
                        for power, coefficient in enumerate(piece.polynomials[k]):
                            if coefficient:
                                total[power] += y[k] * coefficient
                    A, B, C = total
                    least = min(least, _minimum(A, B, C, span, self._whole[j]))
            minima.append(least)
        if infinite := [least for least in minima if isinstance(least, float)]:
            return max(infinite)  # an empty domain leaves nothing to bound
        return sum(filter(None, minima)) - sum(v * self._limits[k] for k, v in y.items())

    def _least(self, j: int, piece: _Piece, polynomial: _Polynomial, domain: _Span) -> Number:
        span = piece.span.within(domain, self._whole[j])
        return math.inf if span is None else _minimum(*polynomial, span, self._whole[j])

    def _sublevel_set(self, j: int, k: int, room: Number, domain: _Span) -> _Span:
        """Enclose the part of a domain where variable j adds at most `room` to inequality k."""
        found: list[_Span] = []
        for piece in self._pieces[j]:
            if (span := piece.span.within(domain, self._whole[j])) is not None:
                allowed = _solved(*piece.polynomials[k], room)
                found += filter(None, [allowed and span.within(allowed, self._whole[j])])
        return _Span(found[0].low, found[-1].high) if found else domain


def _pieces(ramps: dict[int, list[_Ramp]]) -> Iterator[_Piece]:
    """Cut the line at the knots. The knot of a step is a piece by itself."""
    every = [ramp for own in ramps.values() for ramp in own]
    steps = {ramp.knot for ramp in every if ramp.power == 0}
    spans = []
    for low, high in pairwise([-math.inf, *sorted({ramp.knot for ramp in every}), math.inf]):
        spans.append(_Span(low, high, low in steps, high in steps))
        if high in steps:
            spans.append(_Span(high, high))
    for span in spans:
        yield _Piece(span, {k: _polynomial(own, span) for k, own in ramps.items()})


def _polynomial(ramps: list[_Ramp], span: _Span) -> _Polynomial:
    A = B = C = Fraction(0)
    for side, knot, power, weight in ramps:
        if span.high > knot if side > 0 else span.low < knot:
            if power == 0:
                A += weight
            elif power == 1:
                A, B = A - weight * side * knot, B + weight * side
            else:
                A, B, C = A + weight * knot**2, B - 2 * weight * knot, C + weight
    return A, B, C


def _at(polynomial: _Polynomial, v: Number) -> Number:
    A, B, C = polynomial
    return A + v * (B + C * v) if v else A


def _minimum(A: Number, B: Number, C: Number, span: _Span, is_whole: bool) -> Number:
    """Return the infimum of a convex polynomial on an interval."""
    if C:
        v = min(max(-B / (2 * C), span.low), span.high)
        return min(_at((A, B, C), u) for u in ((math.floor(v), math.ceil(v)) if is_whole else (v,)))
    v = (span.low if B > 0 else span.high) if B else 0
    return -math.inf if isinstance(v, float) else (A + B * v if v else A)


def _solved(A: Number, B: Number, C: Number, room: Number) -> _Span | None:
    """Enclose the v with A + B v + C v² <= room, between floats, which keep the fractions short."""
    if C:
        centre, square = -B / (2 * C), (room - A) / C + (B / (2 * C)) ** 2
        if square < 0:
            return None
        radius = root_above(square)
        return _Span(-rounded_up(radius - centre), rounded_up(centre + radius))
    if not B:
        return _Span(-math.inf, math.inf) if room >= A else None
    end = rounded_up((room - A) / abs(B))
    return _Span(-math.inf, end) if B > 0 else _Span(-end, math.inf)
