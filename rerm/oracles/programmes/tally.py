"""The best proven bound and the best checked point for each of some rows."""

from typing import final

import numpy as np

from rerm.numerics.arrays import Floats, Indices, Mask, Matrix
from rerm.numerics.cones import Zero
from rerm.numerics.rounding import SPARE, TINY, add_down, add_up, gamma, times
from rerm.oracles.answers import Query, no_reasons
from rerm.oracles.programmes.admission import Admission
from rerm.oracles.programmes.programme import Programme, Rows
from rerm.oracles.programmes.proof import ConicProof
from rerm.proofs.conic import ConicSystem

GAP = 5e-8  # bounds count as tight within this share of what the move changes


def values_at(X: Matrix, c: Floats) -> tuple[Floats, Floats]:
    """Return lower and upper bounds on X @ c."""
    with np.errstate(all="ignore"):
        value = X @ c
        error = gamma(len(c) + SPARE) * (abs(X) @ np.abs(c)) + TINY * len(c) * c.any()
    return add_down(value, -error), add_up(value, error)


@final
class Tally:
    """Only ever improves, and only by what has been checked.

    Attributes
    ----------
    least, most : bounds on the minimum of ⟨c, δ⟩
    Z, V, Y : the points, their moves and auxiliary values, and the duals behind those bounds
    """

    def __init__(self, system: ConicSystem, rows: Rows, query: Query) -> None:
        self.rows, self._system, self._query = rows, system, query
        count, features = rows.X.shape
        self.c = np.append(query.c, np.zeros(system.A.shape[1] - features))
        self.least, self.most = np.full(count, -np.inf), np.zeros(count)
        self.Z, self.V, self.Y = (
            rows.X.copy(),
            np.zeros(rows.box.lower.shape),
            np.zeros(rows.b.lower.shape),
        )
        self.reason = no_reasons(count)
        self._start = values_at(rows.X, query.c)
        self._blur = np.zeros(features) if query.blur is None else query.blur
        self._exposure = np.full(count, np.inf)
        self._resolution = np.zeros(count)
        self._traps, self._downhill = np.full(count, None), np.zeros(count, dtype=bool)

    def offer_duals(self, at: Indices, programme: Programme, Y: Floats) -> None:
        rows, features = self.rows[at], len(self._blur)
        bound, Y = programme.lower_bound(self.c, Y, rows)
        reach = (rows.box & programme.enclosure).reach()[:, :features]
        self._exposure[at] = np.minimum(self._exposure[at], times(reach, self._blur).sum(axis=1))
        bound = np.minimum(bound, 0.0)  # x itself has 0, and a downhill enclosure relies on that
        better = bound > self.least[at]
        self.least[at[better]], self.Y[at[better]] = bound[better], Y[better]
        self._traps[at[better]], self._downhill[at[better]] = programme.trap, programme.is_downhill

    def offer_points(self, at: Indices, admission: Admission, Y: Floats) -> None:
        rows, Z, V = self.rows[at], admission.Z, admission.V
        doubt = self._doubt(rows, V, np.where(np.abs(Y) < 1e300, np.abs(Y), 0.0))
        value = add_up(values_at(Z - rows.X, self._query.c)[1], doubt)
        better = admission.admitted & (value < self.most[at])
        chosen = at[better]
        self.most[chosen], self.Z[chosen], self.V[chosen] = value[better], Z[better], V[better]
        self._resolution[chosen] = self._system.rounding * self._terms(rows, V, np.abs(Y))[better]

    def bounds(self) -> tuple[Floats, Floats]:
        upper = add_up(self._start[1], self.most)
        return np.minimum(add_down(self._start[0], self.least), upper), upper

    def proof(self) -> ConicProof:
        return ConicProof(self.Y, self._downhill, self._traps, self.V[:, len(self._blur) :])

    def slack(self) -> Floats:
        with np.errstate(all="ignore"):
            return np.asarray(np.abs(self.rows.X) @ self._blur + self._exposure)

    def band(self) -> tuple[Floats, Floats]:
        """Return the values of ⟨c, δ⟩ between which a row is not clear of the threshold."""
        if (threshold := self._query.threshold) is None:
            return np.full(len(self.least), np.inf), np.full(len(self.least), -np.inf)
        with np.errstate(all="ignore"):
            slack = self.slack() + self._query.cushion
            # A point below the threshold is judged at that point, however large the set is.
            near = np.abs(self.Z) @ self._blur + self._query.cushion
            return threshold - self._start[1] - near, threshold - self._start[0] + slack

    def is_tight(self, gap: float = GAP) -> Mask:
        with np.errstate(all="ignore"):
            width = (self._start[1] - self._start[0]) + 4 * self._resolution
            return np.asarray(
                self.most - self.least <= gap * (np.abs(self.V) @ np.abs(self.c)) + width
            )

    def is_clear(self) -> Mask:
        below, above = self.band()
        return (self.most <= below) | (self.least > above)

    def open_rows(self) -> Indices:
        clear = self.is_clear()
        if not self._query.tight and self._query.threshold is not None:
            return np.flatnonzero(~clear)
        spared = self._query.flat_above & (self.least > self.band()[1])
        if self._query.accuracy:
            spared |= self.most - self.least <= self._query.accuracy
        return np.flatnonzero(~(clear & self.is_tight() | spared))

    def _doubt(self, rows: Rows, V: Floats, prices: Floats) -> Floats:
        """Estimate what a point can have gained by meeting the constraints only to a tolerance."""
        equalities = self._system.cones.count(Zero)
        with np.errstate(all="ignore"):
            missed = np.abs(rows.b.middle() - V @ self._system.A.T)[:, :equalities]
            unbalanced = 2 * times(prices[:, :equalities], missed).sum(axis=1)
            return np.asarray(self._system.rounding * self._terms(rows, V, prices) + unbalanced)

    def _terms(self, rows: Rows, V: Floats, prices: Floats) -> Floats:
        sizes = np.abs(V)
        sizes[:, : rows.X.shape[1]] += np.abs(rows.X)
        with np.errstate(all="ignore"):
            return np.asarray(
                times(prices, rows.b.reach() + sizes @ self._system.sizes.T).sum(axis=1)
            )
