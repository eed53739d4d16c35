"""The best bounds and checked points so far, for the rows of a mixed-integer set."""

from typing import final

import numpy as np

from rerm.numerics.arrays import Floats, Indices, Mask
from rerm.numerics.rounding import add_down, add_up, values_at
from rerm.oracles.conic.incumbents import RELATIVE_GAP
from rerm.oracles.integer.mixed_set import MixedIntegerSet
from rerm.oracles.query import Query, StoppingRule
from rerm.oracles.results import Minimizers, OracleResult
from rerm.proofs.duality import EQUALITY_TOLERANCE


@final
class IntegerIncumbents:
    """The best lower bound and the best whole point found so far, for each row.

    The set lies within its relaxation, so the relaxation's bound holds for it, and is checked. A
    MILP's bound may be higher, but rests on the solver's word, and marks its row as unchecked.

    Attributes
    ----------
    upper, Z
        Bounds on ⟨c, z⟩, and the checked points that attain them. They start from x itself.
    relaxed
        The relaxation's result for the same rows.
    """

    def __init__(
        self, mixed: MixedIntegerSet, query: Query, X: Floats, relaxed: OracleResult
    ) -> None:
        self._mixed, self._query, self.X, self.Z, self.relaxed = mixed, query, X, X.copy(), relaxed
        self._at_x = values_at(X, query.c)
        self._unchecked, self._safety_margin = np.full(len(X), -np.inf), np.zeros(len(X))
        self.upper, self.reason = self._at_x[1].copy(), relaxed.reason.copy()

    @property
    def lower(self) -> Floats:
        # A checked point below a MILP's bound shows that the bound is not to be trusted.
        trusted = np.where(self._unchecked <= self.upper, self._unchecked, -np.inf)
        return np.maximum(self.relaxed.lower, trusted)

    def offer_bound(self, at: Indices, least: Floats | float, safety_margin: float = 0.0) -> None:
        """Take an unchecked bound on ⟨c, z − x⟩, which has had `safety_margin` taken off."""
        self._unchecked[at] = np.maximum(self._unchecked[at], add_down(self._at_x[0][at], least))
        self._safety_margin[at] = safety_margin

    def offer_moves(self, at: Indices, V: Floats) -> Mask:
        """Check the moves that would be an improvement. Say which were refused."""
        c, V = self._query.c, np.broadcast_to(V, (len(at), V.shape[-1]))
        with np.errstate(all="ignore"):
            hopeful = V[:, : len(c)] @ c < (self.Z[at] - self.X[at]) @ c
        Z, is_feasible = self._mixed.repair(self.X[at[hopeful]], V[hopeful])
        self.offer_points(at[hopeful][is_feasible], Z[is_feasible])
        hopeful[hopeful] = ~is_feasible
        return np.asarray(hopeful)

    def offer_points(self, at: Indices, Z: Floats) -> None:
        """Take points that are known to be in the set, and charge them for any tolerance."""
        c, value = self._query.c, values_at(Z, self._query.c)[1]
        if not self._mixed.is_exact:
            value = add_up(value, EQUALITY_TOLERANCE * (np.abs(Z - self.X[at]) @ np.abs(c)))
        better = value < self.upper[at]
        self.upper[at[better]], self.Z[at[better]] = value[better], Z[better]

    def stopping_rule(self) -> StoppingRule:
        error = self._query.direction_error
        with np.errstate(all="ignore"):
            at_point = np.zeros(len(self.Z)) if error is None else np.abs(self.Z) @ error
        return self._query.stopping_rule((0.0, 0.0), self.relaxed.objective_error, at_point)

    def is_decided(self) -> Mask:
        """Say which rows are clear of the threshold. With no threshold, none is."""
        is_clear = self.stopping_rule().is_clear(self.lower, self.upper)
        return np.asarray(is_clear & (self._query.threshold is not None))

    def open_rows(self) -> Indices:
        """Return the rows that need more work."""
        with np.errstate(all="ignore"):
            moved, lower = np.abs(self.Z - self.X) @ np.abs(self._query.c), self.lower
            noise = 4 * (self._at_x[1] - self._at_x[0]) + 2 * self._safety_margin
            is_tight = self.upper - lower <= 2 * RELATIVE_GAP * moved + noise
        return np.flatnonzero(~self.stopping_rule().is_met(lower, self.upper, is_tight))

    def result(self) -> OracleResult:
        return OracleResult(
            *(np.minimum(self.lower, self.upper), self.upper, self.relaxed.objective_error),
            *(self.reason, Minimizers(self.Z.__getitem__, self._mixed.is_exact)),
            checked_lower=np.minimum(self.relaxed.lower, self.upper),
        )
