"""What a conic search leaves behind as proof."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rerm.numerics.arrays import Floats, Mask
from rerm.proofs.conic import ConicSystem, Interval
from rerm.proofs.pieces import Constraints


class ConicProof(NamedTuple):
    """For each row: its dual, how its enclosure was proven, and its point's auxiliary values."""

    duals: Floats
    downhill: Mask
    traps: NDArray[Any]  # a `Trap` or None
    auxiliaries: Floats


def constraints_of(
    system: ConicSystem, b: Interval, idle: Mask, proofs: Sequence[ConicProof | None]
) -> Constraints:
    """Gather each rival's proofs for a certificate. A dual of 0 stands in for a missing one."""
    known = {rival: proof for rival, proof in enumerate(proofs) if proof is not None}
    shape = len(proofs), max((len(proof.duals) for proof in known.values()), default=1)
    duals, downhill = np.zeros((*shape, system.A.shape[0])), np.zeros(shape, dtype=bool)
    traps = {id(trap): trap for proof in known.values() for trap in proof.traps if trap is not None}
    numbers, trap_numbers = {key: at for at, key in enumerate(traps)}, np.full(shape, -1)
    for rival, proof in known.items():
        duals[rival], downhill[rival] = proof.duals, proof.downhill
        trap_numbers[rival] = [numbers.get(id(trap), -1) for trap in proof.traps]
    return Constraints(
        *(system, b, idle, np.zeros_like(idle), np.zeros((1, len(idle)))),
        *(duals, downhill, trap_numbers, tuple(traps.values())),
    )
