"""The `callback` route: the user's own oracle, row by row."""

from typing import final

import numpy as np

from rerm.numerics.arrays import Floats, Mask
from rerm.numerics.norms import norm
from rerm.numerics.rounding import SPARE, add_down, add_up, gamma, times
from rerm.oracles.answers import OUT_OF_TIME, Answer, Cut, Query, no_reasons
from rerm.oracles.hull import HullRegions
from rerm.oracles.programmes.tally import values_at
from rerm.oracles.reductions.caller import Caller
from rerm.oracles.reductions.contract import Finding, Goal, Reduction
from rerm.oracles.reductions.evaluation import ByEvaluation
from rerm.oracles.reductions.membership import ByMembership
from rerm.oracles.reductions.separation import BySeparation
from rerm.oracles.reductions.support import BySupport
from rerm.oracles.sets import black_box
from rerm.oracles.table import Table


@final
class CallbackRegions(HullRegions):
    def __init__(self, threat: black_box.BlackBoxSet, table: Table) -> None:
        super().__init__(table)
        self._threat, self._reported = threat, 0
        self._rows = [_reduce(threat, table, row) for row in range(len(table))]

    def minimize(self, query: Query) -> Answer:
        with np.errstate(over="ignore"):
            X, length = self.table.dense(slice(None)), float(norm(query.c))
        start = values_at(X, query.c)
        found = self._findings(query, length, *query.band(*start, self._slack(query, X)))
        Z, direction = np.array([row.point for row in found]), query.c / (length or 1.0)
        least, most = np.array([[row.least, row.most] for row in found]).T
        # The reductions work with z − x and with c scaled to length 1, both of them rounded.
        reach = times(self._radii(), np.abs(direction).sum())
        doubt = gamma(X.shape[1] + SPARE) * (np.abs(least) + reach)
        lower = add_down(start[0], times(least - doubt, np.array(length)))
        upper = np.maximum(
            values_at(Z, query.c)[1], add_up(start[1], times(most, np.array(length)))
        )
        reason = no_reasons(len(X))
        reason[:] = [row.reason for row in found]
        return Answer(
            *(np.minimum(lower, upper), upper, self._slack(query, X)),
            *(np.zeros(len(X), dtype=bool), reason, Z.__getitem__),
            exact_points=not isinstance(self._threat, black_box.EvaluationSet),
            calls=self._new_calls(),
            proof=None,
        )

    def contains(self, z: Floats) -> bool:
        known = self._rows[0].contains(z)
        return self.separate(z) is None if known is None else known

    def separate(self, z: Floats) -> Cut | None:
        cut = self._rows[0].cut(z)
        if cut is not None and cut.normal @ z <= cut.offset:
            # A normal that comes with no offset says only that the set ends at z or before.
            cut = Cut(cut.normal, -float(self.minimize(Query(-cut.normal)).lower[0]))
        return cut if cut is not None and cut.normal @ z > cut.offset else super().separate(z)

    def unlimited(self) -> Mask:
        return np.zeros((2, self.table.features.count), dtype=bool)

    def accuracy(self) -> float:
        return self._rows[0].tol

    def _is_plainly_inside(self, z: Floats) -> bool:
        # Wolfe's method is at its slowest just outside a curved boundary, where it has no cut.
        row = self._rows[0]
        share = row.tol / max(float(norm(z - row.x)), row.tol) if row.tol else 0.0
        return bool(row.contains(z + share * (row.x - z)))

    def _findings(self, query: Query, length: float, below: Floats, above: Floats) -> list[Finding]:
        early = query.threshold is not None and not query.tight
        stops = early, early or (query.threshold is not None and query.flat_above)
        found = []
        for row, low, high in zip(self._rows, below.tolist(), above.tolist(), strict=True):
            if not length:
                found.append(Finding(0.0, row.x))
            elif np.isinf(length):
                found.append(Finding(-np.inf, row.x, reason="the value overflows"))
            elif query.clock.is_spent():
                found.append(Finding(-np.inf, row.x, reason=OUT_OF_TIME))
            else:
                band = low / length, high / length
                found.append(
                    row.minimize(Goal(query.c, query.c / length, *band, *stops, query.clock))
                )
            query.clock.advance()
        return found

    def _radii(self) -> Floats:
        return np.array([row.radius for row in self._rows])

    def _slack(self, query: Query, X: Floats) -> Floats:
        if query.blur is None:
            return np.zeros(len(X))
        with np.errstate(all="ignore"):
            return np.asarray(np.abs(X) @ query.blur + self._radii() * norm(query.blur))

    def _new_calls(self) -> int:
        """Count the calls since the last answer, so that those which checked the rows show too."""
        before, self._reported = self._reported, sum(row.caller.calls for row in self._rows)
        return self._reported - before


def _reduce(threat: black_box.BlackBoxSet, table: Table, row: int) -> Reduction:
    if isinstance(threat, black_box.SupportSet):
        return BySupport(Caller(threat, threat.minimize, table, row))
    if isinstance(threat, black_box.SeparationSet):
        caller = Caller(threat, threat.separate, table, row)
        return BySeparation(caller, threat.outer_radius, threat.tol)
    if isinstance(threat, black_box.MembershipSet):
        caller = Caller(threat, threat.contains, table, row)
        return ByMembership(caller, threat.inner_radius, threat.outer_radius, threat.tol)
    assert isinstance(threat, black_box.EvaluationSet)
    caller = Caller(threat, threat.robust_loss, table, row)
    return ByEvaluation(caller, threat.outer_radius, threat.tol)
