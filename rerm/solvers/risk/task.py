"""An objective, with the ways to evaluate it on rows that may be here or on a cluster."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import final

from rerm.oracles.corners import Corners
from rerm.runtime.clock import Clock
from rerm.solvers.risk.objective import Assess, Block, Objective


@final
@dataclass(frozen=True)
class Task:
    """What `minimise_risk` works on.

    Attributes
    ----------
    clean, oracle
        Evaluate the objective with no adversary, and against the set's own oracle.
    blocks, corners
        The rows, for the faster methods that need them in this process. Each block is a run of
        the corners' rows.
    remembers
        Whether to keep the oracle's past points.
    """

    objective: Objective
    clean: Assess
    oracle: Callable[[Clock], Assess]
    blocks: Sequence[Block] = ()
    corners: Callable[[], Corners | None] = lambda: None
    remembers: bool = False
