"""The best bounds and checked points so far, for the rows of an integer set."""

from typing import final

import numpy as np

from rerm.numerics.arrays import Floats, Indices, Mask
from rerm.numerics.rounding import add_down, add_up
from rerm.oracles.answers import Answer, Query
from rerm.oracles.integer.lattice import Lattice
from rerm.oracles.programmes.tally import GAP, values_at
from rerm.proofs.conic import EQUALITY_TOLERANCE


@final
class Ledger:
    """Bounds on ⟨c, z⟩ for some rows. They start from the relaxation's, and from x itself."""

    def __init__(
        self, lattice: Lattice, query: Query, X: Floats, relaxed: Answer, span: slice
    ) -> None:
        self._lattice, self._query, self.X, self.Z = lattice, query, X, X.copy()
        self._start = values_at(X, query.c)
        self._proven, self._slack = relaxed.lower[span], relaxed.slack[span]
        self._bound, self._guard = np.full(len(X), -np.inf), np.zeros(len(X))
        self.upper, self.reason = self._start[1].copy(), relaxed.reason[span].copy()

    @property
    def lower(self) -> Floats:
        # A checked point below a MILP's bound shows that the bound is not to be trusted.
        trusted = np.where(self._bound <= self.upper, self._bound, -np.inf)
        return np.maximum(self._proven, trusted)

    def offer_bound(self, at: Indices, least: Floats | float, guard: float = 0.0) -> None:
        """Take an unchecked bound on ⟨c, z − x⟩, which has had `guard` taken off."""
        self._bound[at] = np.maximum(self._bound[at], add_down(self._start[0][at], least))
        self._guard[at] = guard

    def offer_moves(self, at: Indices, V: Floats) -> Mask:
        """Check the moves that would be an improvement. Say which were refused."""
        c = self._query.c
        V = np.broadcast_to(V, (len(at), V.shape[-1]))
        with np.errstate(all="ignore"):
            hopeful = V[:, : len(c)] @ c < (self.Z[at] - self.X[at]) @ c
        Z, admitted = self._lattice.admit(self.X[at[hopeful]], V[hopeful])
        self.offer_points(at[hopeful][admitted], Z[admitted])
        hopeful[hopeful] = ~admitted
        return np.asarray(hopeful)

    def offer_points(self, at: Indices, Z: Floats) -> None:
        """Take points that are known to be in the set."""
        c, moves = self._query.c, Z - self.X[at]
        value = values_at(Z, c)[1]
        if not self._lattice.is_exact:
            value = add_up(value, EQUALITY_TOLERANCE * (np.abs(moves) @ np.abs(c)))
        better = value < self.upper[at]
        self.upper[at[better]], self.Z[at[better]] = value[better], Z[better]

    def is_tight(self) -> Mask:
        with np.errstate(all="ignore"):
            moved = np.abs(self.Z - self.X) @ np.abs(self._query.c)
            allowed = 2 * GAP * moved + 4 * (self._start[1] - self._start[0]) + 2 * self._guard
            return np.asarray(self.upper - self.lower <= allowed)

    def sides(self) -> tuple[Mask, Mask]:
        """Say which rows are clearly below the threshold, and which clearly above."""
        query = self._query
        if query.threshold is None:
            return np.zeros(len(self.X), dtype=bool), np.zeros(len(self.X), dtype=bool)
        with np.errstate(all="ignore"):
            # A point below the threshold is judged at that point, however large the set is.
            near = 0.0 if query.blur is None else np.abs(self.Z) @ query.blur
            return (
                self.upper <= query.threshold - near - query.cushion,
                self.lower > query.threshold + self._slack + query.cushion,
            )

    def open_rows(self) -> Indices:
        query, (below, above) = self._query, self.sides()
        if query.threshold is None:
            return np.flatnonzero(~self.is_tight())
        if not query.tight:
            return np.flatnonzero(~(below | above))
        return np.flatnonzero(~((below | above) & self.is_tight() | (above & query.flat_above)))
