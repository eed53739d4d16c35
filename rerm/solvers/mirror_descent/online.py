"""Learn a robust classifier from batches of noisy labels, in constant memory."""

import math
from dataclasses import asdict, dataclass
from typing import Any, Self, final

import numpy as np

from rerm.data.table import Table
from rerm.errors import InputError
from rerm.numerics.arrays import Floats, Indices
from rerm.solvers.mirror_descent.diagnosis import Diagnosis, margin_warning, sampling_allowance
from rerm.solvers.mirror_descent.optimizer import MirrorDescent
from rerm.solvers.mirror_descent.problem import NoisyLabelProblem

_LEAST_CONSTANT_RUN = 200  # rows. A short batch may well belong to one class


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
    _last_class: int = -1
    _constant_run: int = 0  # in a row, as the model stood after each one's batch
    _was_constant: bool = False

    def to_plain_data(self) -> dict[str, Any]:
        return {**vars(self), "descent": self.descent.to_plain_data()}

    @classmethod
    def from_plain_data(cls, state: dict[str, Any]) -> Self:
        return cls(**{**state, "descent": MirrorDescent.from_plain_data(state["descent"])})

    def resume(self, problem: NoisyLabelProblem, noise_rate: float, X: Table) -> None:
        """Take in the next batch, and a noise rate that may be new. The problem must not be."""
        former = asdict(self.descent.problem)
        if changed := [name for name, value in asdict(problem).items() if value != former[name]]:
            raise InputError(
                f"Training cannot continue with a different {' and '.join(changed)}. Restore the "
                "former value, or start again with fit or from a clone."
            )
        self.descent.add_rows(X)
        self.descent.noise_rate = noise_rate

    def learn(self, X: Table, labels: Indices) -> tuple[Warning | None, Indices]:
        """Make one pass over a batch. The first contradiction, and no other, gives a warning.

        The classes given to the batch are returned if they first show the model to be constant.
        Otherwise that array is empty.
        """
        self.descent.run(X, labels, passes=1)
        model, warning = self.descent.model, None
        scores = model.scores(X)
        diagnosis, predicted = self._diagnose(model.margins(scores, labels)), scores.argmax(axis=1)
        if diagnosis.contradicts_assumption and not self._has_warned:
            self._has_warned, warning = True, margin_warning(diagnosis.problem, diagnosis)
        return warning, predicted if self._proves_constant(predicted, labels) else predicted[:0]

    def _proves_constant(self, predicted: Indices, labels: Indices) -> bool:
        """Say, once, whether the later half of the stream has all been given one class."""
        last = int(predicted[-1])
        former = self._constant_run if last == self._last_class else 0
        self._last_class = last
        self._constant_run = former + len(labels) if (predicted == last).all() else 0
        is_long = self._constant_run >= max(_LEAST_CONSTANT_RUN, self._rows_judged / 2)
        if self._was_constant or not is_long or (labels == last).all():
            return False
        self._was_constant = True
        return True

    def _diagnose(self, margins: Floats) -> Diagnosis:
        descent, problem, rate = self.descent, self.descent.problem, self.descent.noise_rate
        self._rows_judged += len(margins)
        # Row t weighs t², so that the errors of the early models are forgotten.
        share = 1 - (1 - len(margins) / self._rows_judged) ** 3
        batch_error = float(np.mean(margins <= problem.radius))
        self._robust_error += share * (batch_error - self._robust_error)
        # A stream cannot be run until it settles, so the descent's own error is allowed for too.
        unfinished = descent.regret_constant / ((1 - 2 * rate) * math.sqrt(self._rows_judged))
        chance = sampling_allowance(rate, self._rows_judged, descent.iterate.w.size)
        return Diagnosis(problem, self._robust_error, rate, chance + 2 * unfinished)
