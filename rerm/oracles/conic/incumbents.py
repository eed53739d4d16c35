"""The best proven bound and the best checked point so far, for each of some rows."""

from typing import final

import numpy as np

from rerm.numerics.arrays import Floats, Indices, Mask
from rerm.numerics.cones import Zero
from rerm.numerics.rounding import add_down, add_up, extended_product, values_at
from rerm.oracles.conic.programme import RowData, ScaledProgramme
from rerm.oracles.conic.repair import PrimalRepair
from rerm.oracles.query import Query, StoppingRule
from rerm.oracles.results import Minimizers, OracleResult, no_reasons
from rerm.proofs.duality import ConicSystem
from rerm.proofs.kinds import ConicProof

RELATIVE_GAP = 5e-8  # bounds count as tight within this share of ⟨|c|, |δ|⟩


@final
class Incumbents:
    """The best dual bound and the best feasible point found so far, for each row.

    With v = (δ, u) the move and the auxiliary variables, a row's problem is

        minimise ⟨c, v⟩  subject to  b − A v ∈ K  and  v in a box B.

    For any y in the dual cone K*, weak duality gives `lower` (see `proofs.duality.dual_bound`):

        minimum  >=  min over B of ⟨c + Aᵀy, v⟩ − ⟨b, y⟩.

    A point that passed the user's own constraints gives `upper`. It meets them only to rounding,
    and equalities to a tolerance, so it is charged what its dual y says that could have gained:

        upper = ⟨c, δ⟩ + γ ⟨|y|, |b| + |A| (|v| + |x|)⟩ + 2 Σ over equalities of |yᵢ (b − A v)ᵢ|,

    where γ bounds the relative rounding of a sum over A. Duals and points may be offered from
    anywhere. One is kept only if it checks out as better.

    Attributes
    ----------
    lower, upper
        Bounds on the minimum of ⟨c, δ⟩. They start at −∞, and at the 0 of x itself.
    Z, V, Y
        The points, their values of v, and the duals behind those bounds.
    """

    def __init__(self, system: ConicSystem, rows: RowData, query: Query) -> None:
        self.rows, self._system, self._query = rows, system, query
        count, features = rows.X.shape
        self.c = np.append(query.c, np.zeros(system.A.shape[1] - features))
        self.lower, self.upper = np.full(count, -np.inf), np.zeros(count)
        self.Z, self.reason = rows.X.copy(), no_reasons(count)
        self.V, self.Y = np.zeros(rows.box.lower.shape), np.zeros(rows.b.lower.shape)
        self._at_x, given = values_at(rows.X, query.c), query.direction_error
        self._direction_error = np.zeros(features) if given is None else given
        self._move_error = np.full(count, np.inf)  # the moves' part of `objective_error`
        self._rounding = np.zeros(count)  # the term with γ in `upper`
        self._boundedness, self._has_cutoff = np.full(count, None), np.zeros(count, dtype=bool)

    def offer_duals(self, at: Indices, programme: ScaledProgramme, Y: Floats) -> None:
        rows = self.rows[at]
        bound, Y = programme.lower_bound(self.c, Y, rows)
        error = programme.move_error(rows, self._direction_error)
        self._move_error[at] = np.minimum(self._move_error[at], error)
        bound = np.minimum(bound, 0.0)  # x itself has 0, and the objective cutoff relies on that
        chosen = at[better := bound > self.lower[at]]
        self.lower[chosen], self.Y[chosen] = bound[better], Y[better]
        self._boundedness[chosen] = programme.boundedness
        self._has_cutoff[chosen] = programme.has_cutoff

    def offer_points(self, at: Indices, repaired: PrimalRepair, Y: Floats) -> None:
        rows, Z, V, system = self.rows[at], repaired.Z, repaired.V, self._system
        prices, equalities = np.where(np.abs(Y) < 1e300, np.abs(Y), 0.0), system.cones.count(Zero)
        sizes = np.abs(V)
        sizes[:, : Z.shape[1]] += np.abs(rows.X)
        with np.errstate(all="ignore"):
            terms = rows.b.magnitude() + sizes @ system.sizes.T
            rounding = system.rounding * extended_product(prices, terms).sum(axis=1)
            residual = np.abs(rows.b.midpoint() - V @ system.A.T)[:, :equalities]
            charge = rounding + 2 * extended_product(prices[:, :equalities], residual).sum(axis=1)
        value = add_up(values_at(Z - rows.X, self._query.c)[1], charge)
        chosen = at[better := repaired.is_feasible & (value < self.upper[at])]
        self.upper[chosen], self.Z[chosen], self.V[chosen] = value[better], Z[better], V[better]
        self._rounding[chosen] = rounding[better]

    def stopping_rule(self) -> StoppingRule:
        with np.errstate(all="ignore"):
            at_point = np.abs(self.Z) @ self._direction_error
        return self._query.stopping_rule(self._at_x, self._objective_error(), at_point)

    def is_tight(self, gap: float = RELATIVE_GAP) -> Mask:
        with np.errstate(all="ignore"):
            noise = (self._at_x[1] - self._at_x[0]) + 4 * self._rounding
            allowed = gap * (np.abs(self.V) @ np.abs(self.c)) + noise
            return np.asarray(self.upper - self.lower <= allowed)

    def is_clear(self) -> Mask:
        return np.asarray(self.stopping_rule().is_clear(self.lower, self.upper))

    def is_open(self) -> Mask:
        """Say which rows need more work."""
        return np.asarray(~self.stopping_rule().is_met(self.lower, self.upper, self.is_tight()))

    def result(self) -> OracleResult:
        """Return the bounds on ⟨c, z⟩ = ⟨c, x⟩ + ⟨c, δ⟩, rounded outwards."""
        lower, upper = add_down(self._at_x[0], self.lower), add_up(self._at_x[1], self.upper)
        points, error = Minimizers(self.Z.__getitem__, are_exact=False), self._objective_error()
        lower = np.minimum(lower, upper)
        return OracleResult(lower, upper, error, self.reason, points, checked_lower=None)

    def proof(self) -> ConicProof:
        return ConicProof(self.Y, self._has_cutoff, self._boundedness, self.V[:, self.Z.shape[1] :])

    def _objective_error(self) -> Floats:
        with np.errstate(all="ignore"):
            return np.asarray(np.abs(self.rows.X) @ self._direction_error + self._move_error)
