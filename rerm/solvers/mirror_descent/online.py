"""Learn a robust halfspace from batches of noisy labels, in constant memory."""

import math
from dataclasses import asdict, dataclass
from typing import Any, Self, final

import numpy as np

from rerm.data.table import Table
from rerm.errors import InputError
from rerm.numerics.arrays import Floats
from rerm.solvers.mirror_descent.diagnosis import Diagnosis, margin_warning, sampling_allowance
from rerm.solvers.mirror_descent.optimizer import ColumnSummary, MirrorDescent
from rerm.solvers.mirror_descent.problem import NoisyLabelProblem


@final
@dataclass
class OnlineLearner:
    """Continues a descent batch by batch, and keeps a running average of its robust error.

    Pickles hold these fields by name, so the names must stay.
    """

    descent: MirrorDescent
    _rows_judged: int = 0
    _robust_error: float = 0.0
    _has_warned: bool = False

    def to_plain_data(self) -> dict[str, Any]:
        return {**vars(self), "descent": self.descent.to_plain_data()}

    @classmethod
    def from_plain_data(cls, state: dict[str, Any]) -> Self:
        return cls(**{**state, "descent": MirrorDescent.from_plain_data(state["descent"])})

    def resume(self, problem: NoisyLabelProblem, noise_rate: float) -> None:
        """Set a noise rate that may be new. The problem must be the same."""
        former = asdict(self.descent.problem)
        if changed := [name for name, value in asdict(problem).items() if value != former[name]]:
            raise InputError(
                f"Training cannot continue with a different {' and '.join(changed)}. Restore the "
                "former value, or start again with fit or from a clone."
            )
        self.descent.noise_rate = noise_rate

    def learn(self, X: Table, signs: Floats) -> Warning | None:
        """Make one pass over a batch. The first contradiction, and no other, gives a warning."""
        self.descent.add_rows(ColumnSummary.of(X))
        self.descent.run(X, signs, passes=1)
        diagnosis = self._diagnose(self.descent.halfspace.margins(X, signs))
        if self._has_warned or not diagnosis.contradicts_assumption:
            return None
        self._has_warned = True
        return margin_warning(diagnosis.problem, diagnosis)

    def _diagnose(self, margins: Floats) -> Diagnosis:
        descent, problem, rate = self.descent, self.descent.problem, self.descent.noise_rate
        self._rows_judged += len(margins)
        # Row t weighs t², so that the errors of the early models are forgotten.
        share = 1 - (1 - len(margins) / self._rows_judged) ** 3
        batch_error = float(np.mean(margins <= problem.radius))
        self._robust_error += share * (batch_error - self._robust_error)
        # A stream cannot be run until it settles, so the descent's own error is allowed for too.
        unfinished = descent.regret_constant / ((1 - 2 * rate) * math.sqrt(self._rows_judged))
        chance = sampling_allowance(rate, self._rows_judged, len(descent.columns.mean))
        return Diagnosis(problem, self._robust_error, rate, chance + 2 * unfinished)
