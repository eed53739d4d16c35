"""Learn a robust halfspace from batches of noisy labels, in constant memory."""

import math
from dataclasses import asdict
from typing import Self, final

import numpy as np

from rerm.data.table import Table
from rerm.errors import InputError
from rerm.numerics.arrays import Floats
from rerm.solvers.mirror_descent.descent import Descent
from rerm.solvers.mirror_descent.diagnosis import Diagnosis, margin_warning, sampling_allowance
from rerm.solvers.mirror_descent.extent import Extent
from rerm.solvers.mirror_descent.task import Task


@final
class Stream:
    """Continues a descent batch by batch, and keeps track of its recent robust error."""

    def __init__(self, descent: Descent) -> None:
        self.descent = descent
        self._rows_judged = 0
        self._robust_error = 0.0
        self._has_warned = False

    @classmethod
    def start(
        cls, task: Task, noise_rate: float, n_features: int, generator: np.random.Generator
    ) -> Self:
        """Return a stream that has seen no rows."""
        return cls(Descent(task, noise_rate, Extent.empty(n_features), generator))

    def resumed(self, task: Task, noise_rate: float) -> Self:
        """Return this stream, set to a noise rate that may be new. The task must be the same."""
        former = asdict(self.descent.task)
        changed = [name for name, value in asdict(task).items() if value != former[name]]
        if changed:
            raise InputError(
                f"Training cannot continue with a different {' and '.join(changed)}. Restore the "
                "former value, or start again with fit or from a clone."
            )
        self.descent.noise_rate = noise_rate
        return self

    def learn(self, X: Table, signs: Floats) -> Warning | None:
        """Make one pass over a batch. The first contradiction, and no other, gives a warning."""
        self.descent.admit(Extent.of(X))
        self.descent.run(X, signs, passes=1)
        diagnosis = self._diagnose(self.descent.halfspace.margins(X, signs))
        if self._has_warned or not diagnosis.contradicts_assumption:
            return None
        self._has_warned = True
        return margin_warning(diagnosis.task, diagnosis)

    def _diagnose(self, margins: Floats) -> Diagnosis:
        task, rate = self.descent.task, self.descent.noise_rate
        self._rows_judged += len(margins)
        # Row t weighs t², so that the errors of the young model are forgotten.
        share = 1 - (1 - len(margins) / self._rows_judged) ** 3
        self._robust_error += share * (float(np.mean(margins <= task.radius)) - self._robust_error)
        # A stream cannot be run until it settles, so the descent's own error is allowed for too.
        unfinished = self.descent.difficulty / ((1 - 2 * rate) * math.sqrt(self._rows_judged))
        chance = sampling_allowance(rate, self._rows_judged, len(self.descent.extent.mean))
        return Diagnosis(task, self._robust_error, rate, chance + 2 * unfinished)
