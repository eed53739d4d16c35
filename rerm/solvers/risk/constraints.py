"""Constraints that tie weights together, and their part in the proof of a gap."""

import math
from dataclasses import dataclass, field
from typing import final

import numpy as np
from scipy import sparse

from rerm.numerics.arrays import Floats
from rerm.numerics.intervals import Interval
from rerm.oracles.conic.enclosure import enclose
from rerm.proofs.duality import ConicSystem, dual_bound
from rerm.proofs.redundancy import redundant_auxiliaries


@final
@dataclass(frozen=True)
class CoupledConstraints:
    """`sides` − A (θ, auxiliaries) is in the `system`'s cones, with θ flattened by rows.

    Attributes
    ----------
    shift
        A's column for adding one number to every intercept, if that leaves the risk as it is.
    """

    system: ConicSystem
    sides: Interval
    shape: tuple[int, int]
    shift: Floats | None
    _enclosed: list[tuple[ConicSystem, Interval]] = field(default_factory=list)

    def inequality(self, y: Floats, radius: float, limit: float) -> tuple[float, Floats]:
        """Return (h, g) with h + ⟨g, θ⟩ <= 0 for feasible θ with |W| <= radius and |b| <= limit.

        It holds however inaccurate the multipliers y are. The limits must never grow between calls.
        """
        if not self._enclosed:
            self._enclosed.append(self._enclose(radius, limit))
        (system, box), cones = self._enclosed[0], self.system.cones
        # Dropping a constraint only weakens the bound. An unbounded variable would destroy it.
        is_loose = np.bincount(cones.cone_of_row, system.sizes @ ~box.bounded()) > 0
        y = cones.round_into_dual(np.where(is_loose[cones.cone_of_row], 0.0, y)[None])
        size, c = self.shape[0] * self.shape[1], np.zeros(system.A.shape[1])
        c[:size] = -(y[0] @ system.A)[:size]
        least = float(dual_bound(system, c, y, self.sides[None], box[None])[0])
        return least, -c[:size].reshape(self.shape)

    def _enclose(self, radius: float, limit: float) -> tuple[ConicSystem, Interval]:
        """Bound the auxiliary variables.

        If the intercepts can all shift, only their differences are within `limit`. So θ stands for
        a model up to that shift, which becomes one more auxiliary variable.
        """
        system, ends = self.system, np.full(self.shape, radius)
        if self.shift is not None:
            system = ConicSystem(
                sparse.hstack([system.A, sparse.csr_array(self.shift[:, None])], "csr"),
                system.cones,
            )
        ends[:, -1] = limit
        sizes = np.append(ends, np.where(redundant_auxiliaries(system, ends.size), 0.0, np.inf))
        return system, enclose(system, self.sides, Interval(-sizes, sizes), math.inf).box
