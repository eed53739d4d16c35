"""Lower bounds on costs, in a certificate whose last feature is each row's budget.

A row that is robust within a budget costs at least that much to attack. If the cost is a number of
changes, it costs one more.
"""

from typing import Any, NamedTuple, final

import numpy as np

from rerm.numerics.arrays import Floats, Mask
from rerm.proofs.archive_reader import ArchiveReader

NO_LIMIT = -1.0  # the budget of a row that is certified on the whole of its set


@final
class CostClaims(NamedTuple):
    """A lower bound on each row's cost, and whether the cost `counts` changes."""

    lower: Floats
    counts: bool

    def arrays(self) -> dict[str, Any]:
        return {"costs/lower": self.lower, "costs/counts": np.array(self.counts)}

    @classmethod
    def read(cls, file: ArchiveReader, rows: int) -> "CostClaims":
        lower = file.numbers("lower", (rows,), infinite=True)
        file.require((lower >= 0).all(), "lower", "is negative")
        return cls(lower, bool(file.flags("counts", ())))

    def unsupported(self, budgets: Floats, robust: Mask) -> Mask:
        """Say which bounds do not follow from the rows' verdicts."""
        follows = robust & (budgets == budgets_of(self.lower, self.counts))
        return np.asarray(~follows & (self.lower > 0))


def budgets_of(lower: Floats, counts: bool) -> Floats:
    """Return the budget within which each row must be robust, for its lower bound to hold."""
    return np.where(
        lower == np.inf, NO_LIMIT, np.maximum(np.ceil(lower) - 1, 0) if counts else lower
    )
