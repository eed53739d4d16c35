"""Interval propagation and the dual bound on a polyhedron, in rational arithmetic."""

import math
from fractions import Fraction
from typing import TypeAlias, final

import numpy as np

from rerm.numerics.cones import Zero
from rerm.proofs.convex_pieces import ConicConstraints, of_centre
from rerm.proofs.exact_numbers import ExactBox, Number, exact, rounded_up
from rerm.proofs.propagation import mirrored_rows

Inequality: TypeAlias = tuple[dict[int, Fraction], Number]  # Σ coefficient · v <= limit

_SWEEPS = 6
_MOST_OPERATIONS = 3e5  # in correcting a dual, which is a few seconds


@final
class Polyhedron:
    """One centre's constraints as inequalities, an equality being two."""

    def __init__(self, conic: ConicConstraints, at: int, box: ExactBox) -> None:
        self._conic, self._at, self._box = conic, at, box
        self._equalities, A = conic.system.cones.count(Zero), conic.system.A
        lower, upper = exact(of_centre(conic.b.lower, at)), exact(of_centre(conic.b.upper, at))
        terms = [
            dict(zip(A.indices[start:stop].tolist(), exact(A.data[start:stop]), strict=True))
            for start, stop in zip(A.indptr, A.indptr[1:], strict=False)
        ]
        self._rows: list[Inequality] = list(zip(terms, upper, strict=True))
        for row, limit in zip(terms[: self._equalities], lower, strict=False):
            self._rows.append(({j: -a for j, a in row.items()}, -limit))

    def contains(self, move: list[Fraction]) -> bool:
        u = of_centre(self._conic.auxiliaries, self._at)
        v = move + exact(u)
        meets = all(sum(a * v[j] for j, a in row.items()) <= limit for row, limit in self._rows)
        return meets and not (u != np.rint(u))[self._conic.whole].any()

    def least(self, rival: int, c: list[Fraction]) -> Number:
        """Bound min ⟨c, δ⟩ from below, as `dual_bound` does."""
        duals = exact(of_centre(self._conic.duals[rival], self._at))
        y = [max(value, Fraction(0)) for value in duals + [-v for v in duals[: self._equalities]]]
        c, v = c + [Fraction(0)] * len(self._conic.redundant), self._enclose()
        bound = self._bound(c, y, v)
        if bound == -math.inf and (corrected := self._correct_dual(c, y, v)) is not None:
            bound = self._bound(c, corrected, v)
        return min(bound, 0)

    def _residual(self, c: list[Fraction], y: list[Fraction]) -> list[Fraction]:
        residual = list(c)
        for (row, _), dual in zip(self._rows, y, strict=True):
            for j, a in row.items() if dual else ():
                residual[j] += dual * a
        return residual

    def _bound(self, c: list[Fraction], y: list[Fraction], v: ExactBox) -> Number:
        terms = [v.least(j, r) for j, r in enumerate(self._residual(c, y))]
        limits = [(dual, limit) for dual, (_, limit) in zip(y, self._rows, strict=True) if dual]
        is_valid = all(dual >= 0 and abs(limit) != math.inf for dual, limit in limits)
        if -math.inf in terms or not is_valid:
            return -math.inf
        return sum(terms) - sum(dual * limit for dual, limit in limits)

    def _enclose(self) -> ExactBox:
        free = [0 if redundant else math.inf for redundant in self._conic.redundant]
        v = ExactBox(self._box.lower + [-end for end in free], self._box.upper + free)
        pairs = zip(*mirrored_rows(self._conic.system), strict=True)
        rows = [_added(self._rows[i], self._rows[k]) for i, k in pairs] + self._rows
        for _ in range(_SWEEPS):
            infinite = sum(abs(end) == math.inf for end in v.lower + v.upper)
            for row, limit in rows if infinite else ():
                _tighten(row, limit, v)
            if infinite == sum(abs(end) == math.inf for end in v.lower + v.upper):
                break
        return v

    def _correct_dual(
        self, c: list[Fraction], y: list[Fraction], v: ExactBox
    ) -> list[Fraction] | None:
        """Change the largest duals until the residual is exactly 0 on the unbounded variables."""
        residual = self._residual(c, y)
        unbounded = [j for j in range(len(c)) if math.inf in (-v.lower[j], v.upper[j])]
        sizes = [max(map(abs, row.values()), default=0) for row, _ in self._rows]
        support = sorted((i for i, dual in enumerate(y) if dual), key=lambda i: -y[i] * sizes[i])
        if len(unbounded) ** 2 * len(support) > _MOST_OPERATIONS:
            return None
        rows = [self._rows[i][0] for i in support]
        table = [[row.get(j, Fraction(0)) for row in rows] + [-residual[j]] for j in unbounded]
        corrected, pivots = list(y), {}
        for column, i in enumerate(support):  # Gauss–Jordan elimination
            top = next((k for k, row in enumerate(table) if row[column] and k not in pivots), None)
            if top is not None:
                pivots[top], table[top] = i, [value / table[top][column] for value in table[top]]
                for k, row in enumerate(table):
                    if k != top and (factor := row[column]):
                        table[k] = [a - factor * b for a, b in zip(row, table[top], strict=True)]
        for k, i in pivots.items():
            corrected[i] += table[k][-1]
        return corrected


def _added(one: Inequality, other: Inequality) -> Inequality:
    total = {j: one[0].get(j, 0) + other[0].get(j, 0) for j in one[0] | other[0]}
    limit = math.inf if math.inf in (abs(one[1]), abs(other[1])) else one[1] + other[1]
    return {j: Fraction(a) for j, a in total.items() if a}, limit


def _tighten(row: dict[int, Fraction], limit: Number, v: ExactBox) -> None:
    """Solve one inequality for each of its variables, and narrow `v` in place."""
    terms = {j: v.least(j, a) for j, a in row.items()}
    infinite = [j for j, term in terms.items() if term == -math.inf]
    if len(infinite) > 1 or abs(limit) == math.inf:
        return
    slack = limit - sum(term for term in terms.values() if term != -math.inf)
    for j in infinite or row:
        end = (slack + (0 if infinite else terms[j])) / abs(row[j])
        end = rounded_up(end)  # a float keeps the fractions short
        if row[j] > 0:
            v.upper[j] = min(v.upper[j], end)
        else:
            v.lower[j] = max(v.lower[j], -end)
