"""L-BFGS on a smooth risk plus a `Regulariser`, whose kinks it respects as OWL-QN does.

SciPy's L-BFGS-B forgets its curvature at every call, takes no ℓ1 term and no preconditioner, and
spends longer on a step than a pass over sparse rows takes.
"""

from collections.abc import Iterator
from typing import final

import numpy as np
from scipy import linalg

from rerm.numerics.arrays import Floats, Mask
from rerm.solvers.risk.objective import Evaluation, Evaluator
from rerm.solvers.risk.regulariser import Regulariser

_MOST_PAIRS, _LEAST_PAIRS = 60, 6
_MOST_NUMBERS = 2**17  # in the remembered steps, as far as those limits allow
_SUFFICIENT_DECREASE = 1e-4
_MOST_BACKTRACKS = 12


@final
class QuasiNewton:
    """Remembers steps s and changes of gradient y, which stay useful as the risk is adjusted.

    `metric` has θ's shape, and is a guess at the inverse of the Hessian's diagonal.
    """

    def __init__(self, regulariser: Regulariser, metric: Floats) -> None:
        self._regulariser, self._roots = regulariser, np.sqrt(metric)
        most = int(np.clip(_MOST_NUMBERS // metric.size, _LEAST_PAIRS, _MOST_PAIRS))
        self._steps, self._changes = np.zeros((2, most, metric.size))
        self._products = np.zeros((most, most))  # ⟨sᵢ, yⱼ⟩, kept for i no later than j
        self._count, self._scale = 0, 1.0

    def iterates(self, evaluate: Evaluator, theta: Floats) -> Iterator[tuple[Evaluation, Floats]]:
        """Yield the evaluation at θ, then ever better ones, each with its shortest subgradient."""
        current: Evaluation | None = evaluate(theta)
        while current is not None:
            gradient = self._regulariser.subgradient(current.theta, current.minorant.slope)
            yield current, gradient
            found = self._line_search(evaluate, current, gradient)
            if found is None and self._count:
                self._count = 0
                found = self._line_search(evaluate, current, gradient)
            current = found

    def _line_search(
        self, evaluate: Evaluator, start: Evaluation, gradient: Floats
    ) -> Evaluation | None:
        regulariser, theta = self._regulariser, start.theta
        step = self._direction(theta, gradient)
        for _ in range(_MOST_BACKTRACKS):
            trial = regulariser.stepped(theta, step)
            if not (predicted := float(np.vdot(gradient, trial - theta))) < 0:
                step = step / 4
                continue
            found = evaluate(trial)
            change = found.objective - start.objective
            if change <= _SUFFICIENT_DECREASE * predicted:
                self._remember(start, found)
                return found
            # Go to the minimum of the parabola through what is known.
            step = step * min(max(predicted / (predicted - change) / 2, 0.02), 0.5)
        return None

    def _direction(self, theta: Floats, gradient: Floats) -> Floats:
        if not self._regulariser.has_kinks:
            return -self._times_inverse_hessian(gradient, None)
        at_kink = np.zeros(theta.shape, dtype=bool)
        at_kink[:, :-1] = self._regulariser.at_kink(theta[:, :-1])
        step = -self._times_inverse_hessian(gradient, (~at_kink | (gradient != 0)).ravel())
        step[at_kink & (step * gradient >= 0)] = 0.0  # a kink is left only downhill
        return step

    def _times_inverse_hessian(self, gradient: Floats, is_free: Mask | None) -> Floats:
        """Do the two-loop recursion as two triangular solves (Byrd, Nocedal and Schnabel)."""
        most, kept = len(self._steps), min(self._count, len(self._steps))
        q = (gradient * self._roots).ravel()
        if kept:
            S, Y = self._steps[:kept], self._changes[:kept]
            order = np.arange(self._count - kept, self._count) % most
            R, inverse = self._products[order][:, order], np.argsort(order)
            first = linalg.blas.dtrsv(R, (S @ q)[order])
            q = self._scale * (q - first[inverse] @ Y)
            q = q if is_free is None else q * is_free
            second = linalg.blas.dtrsv(R, R.diagonal() * first - (Y @ q)[order], trans=1)
            q += second[inverse] @ S
        else:
            q = self._scale * q
        return np.asarray(q.reshape(gradient.shape) * self._roots)

    def _remember(self, start: Evaluation, end: Evaluation) -> None:
        step = end.theta - start.theta
        change = end.minorant.slope - start.minorant.slope
        change[:, :-1] += self._regulariser.ridge * step[:, :-1]
        if self._regulariser.has_kinks:
            change *= step != 0
        s = np.divide(step, self._roots, out=np.zeros_like(step), where=self._roots > 0).ravel()
        y = (change * self._roots).ravel()
        if (curvature := float(s @ y)) > 1e-10 * np.sqrt(float(s @ s) * float(y @ y)):
            at = self._count % len(self._steps)
            self._steps[at], self._changes[at] = s, y
            self._products[:, at] = self._steps @ y
            self._count, self._scale = self._count + 1, curvature / float(y @ y)
        else:  # the risk is flat along the step, so try longer ones
            self._scale *= 4
