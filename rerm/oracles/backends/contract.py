"""What every solver is asked. Nothing that it answers is believed."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, final

import numpy as np
from scipy import sparse

from rerm.numerics.arrays import Floats, Indices, Mask
from rerm.numerics.cones import Cones
from rerm.numerics.intervals import Interval
from rerm.proofs.duality import ConicSystem
from rerm.runtime.interrupts import Watch

MOST_ITERATIONS = 100_000


@final
@dataclass(frozen=True)
class ConicProblem:
    """Minimise ⟨c, v⟩ over a system and a box. Its right-hand side and the box change by row."""

    system: ConicSystem
    c: Floats
    has_lower: Mask
    has_upper: Mask
    tolerance: float
    seconds: float
    iterations: int = MOST_ITERATIONS  # of a first-order solver


@final
@dataclass(frozen=True)
class ConicSolution:
    """A point `v`, and a dual `y` of the system's rows, which makes c + Aᵀy small off the box."""

    v: Floats
    y: Floats
    status: str
    infeasible: bool = False

    @classmethod
    def empty(cls, task: ConicProblem, status: str) -> "ConicSolution":
        """Return zeros, which prove nothing false."""
        return cls(np.zeros(len(task.c)), np.zeros(task.system.A.shape[0]), status)


class Backend(ABC):
    """One solver at work on one task. It is not shared between threads."""

    name: ClassVar[str]
    package: ClassVar[str]
    cones: ClassVar[tuple[type[Cones], ...]]

    def __init__(self, task: ConicProblem) -> None:
        self.task, self._watch = task, Watch()

    @abstractmethod
    def solve(self, b: Floats, box: Interval) -> ConicSolution: ...

    def attempt(self, b: Floats, box: Interval) -> ConicSolution:
        """Solve, turning a crash or a malformed answer into zeros."""
        empty = ConicSolution.empty(self.task, "not run")
        if not len(self.task.c) or not np.isfinite(b).all():
            return empty
        try:
            found = self.solve(b, box)
        except (KeyboardInterrupt, SystemExit, MemoryError):
            raise
        except BaseException as error:  # a panic in Rust is not an `Exception`
            return ConicSolution.empty(self.task, f"{type(error).__name__}: {error}")
        v, y = (
            part if part.shape == blank.shape and np.isfinite(part).all() else blank
            for part, blank in zip((found.v, found.y), (empty.v, empty.y), strict=True)
        )
        return ConicSolution(v, y, found.status, found.infeasible)


class ConeBackend(Backend):
    """A solver with no bounds on variables, so that the box becomes more inequalities."""

    def __init__(self, task: ConicProblem) -> None:
        super().__init__(task)
        signs = np.repeat([-1.0, 1.0], [task.has_lower.sum(), task.has_upper.sum()])
        columns = np.concatenate([np.flatnonzero(task.has_lower), np.flatnonzero(task.has_upper)])
        rows = sparse.csr_array(
            (signs, columns, np.arange(len(signs) + 1)), shape=(len(signs), len(task.c))
        )
        system, self._at = task.system.with_inequalities(rows)
        self._order = self._row_order(system)
        self._A = sparse.csc_matrix(system.A[self._order])
        self._cones = system.cones
        own = np.delete(np.arange(len(self._order)), slice(self._at, self._at + len(signs)))
        self._own = np.argsort(self._order)[own]

    def _row_order(self, system: ConicSystem) -> Indices:
        """Return which of our rows goes in each of the solver's."""
        return np.arange(system.A.shape[0])

    @abstractmethod
    def _solve(self, b: Floats) -> ConicSolution: ...

    def solve(self, b: Floats, box: Interval) -> ConicSolution:
        sides = -box.lower[self.task.has_lower], box.upper[self.task.has_upper]
        found = self._solve(np.concatenate([b[: self._at], *sides, b[self._at :]])[self._order])
        return ConicSolution(found.v, found.y[self._own], found.status, found.infeasible)
