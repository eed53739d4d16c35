"""A dual bound on a polyhedron, in rational arithmetic."""

import math
from fractions import Fraction
from typing import Any, NamedTuple, TypeAlias, final

import numpy as np

from rerm.numerics.arrays import Floats
from rerm.numerics.cones import Zero
from rerm.numerics.intervals import Interval
from rerm.numerics.rounding import round_up
from rerm.proofs.convex_pieces import ConicConstraints, of_centre
from rerm.proofs.propagation import mirrored_rows

Number: TypeAlias = Any  # a Fraction, or ±math.inf
Row: TypeAlias = tuple[dict[int, Fraction], Number]  # Σ coefficient · v <= limit

_SWEEPS = 6
_MOST_OPERATIONS = 3e5  # in mending a dual, which is a few seconds


def exact(values: Floats) -> list[Number]:
    return [Fraction(v) if math.isfinite(v) else v for v in values.tolist()]


class Ends(NamedTuple):
    lower: list[Number]
    upper: list[Number]

    def hold(self, values: list[Fraction]) -> bool:
        return all(
            low <= v <= high for low, v, high in zip(self.lower, values, self.upper, strict=True)
        )

    def least(self, column: int, coefficient: Fraction) -> Number:
        end = (self.lower if coefficient > 0 else self.upper)[column] if coefficient else 0
        return -math.inf if abs(end) == math.inf else coefficient * end


@final
class Polyhedron:
    """One centre's constraints as inequalities, an equality being two."""

    def __init__(self, found: ConicConstraints, at: int, box: Ends) -> None:
        self._found, self._at, self._box = found, at, box
        self._equalities, A = found.system.cones.count(Zero), found.system.A
        b = Interval(of_centre(found.b.lower, at), of_centre(found.b.upper, at))
        terms = [
            dict(zip(A.indices[start:stop].tolist(), exact(A.data[start:stop]), strict=True))
            for start, stop in zip(A.indptr, A.indptr[1:], strict=False)
        ]
        self._rows: list[Row] = list(zip(terms, exact(b.upper), strict=True))
        for row, limit in zip(terms[: self._equalities], exact(b.lower), strict=False):
            self._rows.append(({j: -a for j, a in row.items()}, -limit))

    def contains(self, move: list[Fraction]) -> bool:
        u = of_centre(self._found.auxiliaries, self._at)
        v = move + exact(u)
        meets = all(sum(a * v[j] for j, a in row.items()) <= limit for row, limit in self._rows)
        return meets and not (u != np.rint(u))[self._found.whole].any()

    def least(self, rival: int, c: list[Fraction]) -> Number:
        """Bound min ⟨c, δ⟩ from below, as `dual_bound` does."""
        duals = exact(of_centre(self._found.duals[rival], self._at))
        y = [max(value, Fraction(0)) for value in duals + [-v for v in duals[: self._equalities]]]
        c, v = c + [Fraction(0)] * len(self._found.redundant), self._enclose()
        bound = self._bound(c, y, v)
        if bound == -math.inf and (mended := self._mend(c, y, v)) is not None:
            bound = self._bound(c, mended, v)
        return min(bound, 0)

    def _residual(self, c: list[Fraction], y: list[Fraction]) -> list[Fraction]:
        residual = list(c)
        for (row, _), price in zip(self._rows, y, strict=True):
            for j, a in row.items() if price else ():
                residual[j] += price * a
        return residual

    def _bound(self, c: list[Fraction], y: list[Fraction], v: Ends) -> Number:
        terms = [v.least(j, r) for j, r in enumerate(self._residual(c, y))]
        limits = [(price, limit) for price, (_, limit) in zip(y, self._rows, strict=True) if price]
        if -math.inf in terms or any(
            price < 0 or abs(limit) == math.inf for price, limit in limits
        ):
            return -math.inf
        return sum(terms) - sum(price * limit for price, limit in limits)

    def _enclose(self) -> Ends:
        free = [0 if redundant else math.inf for redundant in self._found.redundant]
        v = Ends(self._box.lower + [-end for end in free], self._box.upper + free)
        pairs = [
            (self._rows[i], self._rows[k])
            for i, k in zip(*mirrored_rows(self._found.system), strict=True)
        ]
        rows = [_added(*pair) for pair in pairs] + self._rows
        for _ in range(_SWEEPS):
            was_open = sum(abs(end) == math.inf for end in v.lower + v.upper)
            for row, limit in rows if was_open else ():
                _tighten(row, limit, v)
            if was_open == sum(abs(end) == math.inf for end in v.lower + v.upper):
                break
        return v

    def _mend(self, c: list[Fraction], y: list[Fraction], v: Ends) -> list[Fraction] | None:
        """Change the largest duals until the residual is exactly 0 on the unbounded variables."""
        residual = self._residual(c, y)
        open_ = [j for j in range(len(c)) if math.inf in (-v.lower[j], v.upper[j])]
        sizes = [
            price * max(map(abs, row.values()), default=0)
            for price, (row, _) in zip(y, self._rows, strict=True)
        ]
        support = sorted((i for i, price in enumerate(y) if price), key=lambda i: -sizes[i])
        if len(open_) ** 2 * len(support) > _MOST_OPERATIONS:
            return None
        table = [
            [self._rows[i][0].get(j, Fraction(0)) for i in support] + [-residual[j]] for j in open_
        ]
        mended, pivots = list(y), {}
        for column, i in enumerate(support):  # Gauss–Jordan elimination
            top = next((k for k, row in enumerate(table) if row[column] and k not in pivots), None)
            if top is not None:
                pivots[top], table[top] = i, [value / table[top][column] for value in table[top]]
                for k, row in enumerate(table):
                    if k != top and row[column]:
                        table[k] = [
                            a - row[column] * b for a, b in zip(row, table[top], strict=True)
                        ]
        for k, i in pivots.items():
            mended[i] += table[k][-1]
        return mended


def _added(one: Row, other: Row) -> Row:
    total = {j: one[0].get(j, 0) + other[0].get(j, 0) for j in one[0] | other[0]}
    limit = math.inf if math.inf in (abs(one[1]), abs(other[1])) else one[1] + other[1]
    return {j: Fraction(a) for j, a in total.items() if a}, limit


def _tighten(row: dict[int, Fraction], limit: Number, v: Ends) -> None:
    terms = {j: v.least(j, a) for j, a in row.items()}
    endless = [j for j, term in terms.items() if term == -math.inf]
    if len(endless) > 1 or abs(limit) == math.inf:
        return
    slack = limit - sum(term for term in terms.values() if term != -math.inf)
    for j in endless or row:
        end = (slack + (0 if endless else terms[j])) / abs(row[j])
        (end,) = exact(np.array([round_up(end)]))  # a float keeps the fractions short
        if row[j] > 0:
            v.upper[j] = min(v.upper[j], end)
        else:
            v.lower[j] = max(v.lower[j], -end)
