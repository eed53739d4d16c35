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
from rerm.runtime.interrupts import DeferredInterrupt

MOST_ITERATIONS = 100_000


@final
@dataclass(frozen=True)
class ConicProblem:
    """Minimise ⟨c, v⟩ subject to b − A v ∈ K and v in a box. b and the box come with each row.

    A `curvature` adds ½ Σ curvatureⱼ vⱼ² to the objective. Only Clarabel takes one.
    """

    system: ConicSystem
    c: Floats
    has_lower: Mask
    has_upper: Mask
    tolerance: float
    seconds: float
    iterations: int = MOST_ITERATIONS  # of a first-order solver
    curvature: Floats | None = None


@final
@dataclass(frozen=True)
class ConicSolution:
    """A point `v`, and a dual `y` of the system's rows, which makes c + Aᵀy small off the box."""

    v: Floats
    y: Floats
    status: str
    infeasible: bool = False

    @classmethod
    def empty(cls, problem: ConicProblem, status: str) -> "ConicSolution":
        """Return zeros, which prove nothing false."""
        return cls(np.zeros(len(problem.c)), np.zeros(problem.system.A.shape[0]), status)


class Backend(ABC):
    """One solver at work on one task. It is not shared between threads."""

    name: ClassVar[str]
    package: ClassVar[str]
    cones: ClassVar[tuple[type[Cones], ...]]

    def __init__(self, problem: ConicProblem) -> None:
        self.problem, self._interrupt = problem, DeferredInterrupt()

    @abstractmethod
    def solve(self, b: Floats, box: Interval) -> ConicSolution: ...

    def attempt(self, b: Floats, box: Interval) -> ConicSolution:
        """Solve, turning a crash or a malformed answer into zeros."""
        empty = ConicSolution.empty(self.problem, "not run")
        if not len(self.problem.c) or not np.isfinite(b).all():
            return empty
        try:
            found = self.solve(b, box)
        except (KeyboardInterrupt, SystemExit, MemoryError):
            raise
        except BaseException as error:  # a panic in Rust is not an `Exception`
            return ConicSolution.empty(self.problem, f"{type(error).__name__}: {error}")
        v, y = (
            part if part.shape == blank.shape and np.isfinite(part).all() else blank
            for part, blank in zip((found.v, found.y), (empty.v, empty.y), strict=True)
        )
        return ConicSolution(v, y, found.status, found.infeasible)


@final
class BoxAsInequalities:
    """A problem's `system` with a row added for each side of the box. `own` lists the others."""

    def __init__(self, problem: ConicProblem) -> None:
        self._lower, self._upper = map(np.flatnonzero, (problem.has_lower, problem.has_upper))
        signs = np.repeat([-1.0, 1.0], [len(self._lower), len(self._upper)])
        rows = sparse.csr_array(
            (signs, np.append(self._lower, self._upper), np.arange(len(signs) + 1)),
            shape=(len(signs), len(problem.c)),
        )
        self.system, self._at = problem.system.with_inequalities(rows)
        added = slice(self._at, self._at + len(signs))
        self.own = np.delete(np.arange(self.system.A.shape[0]), added)

    def right_side(self, b: Floats, box: Interval) -> Floats:
        """Return the system's b, for one row or for several."""
        sides = -box.lower[..., self._lower], box.upper[..., self._upper]
        return np.concatenate([b[..., : self._at], *sides, b[..., self._at :]], axis=-1)


class ConeBackend(Backend):
    """A solver with no bounds on variables, so that the box becomes more inequalities."""

    def __init__(self, problem: ConicProblem) -> None:
        super().__init__(problem)
        self._extended = BoxAsInequalities(problem)
        system = self._extended.system
        self._order = self._row_order(system)
        self._A = sparse.csc_matrix(system.A[self._order])
        self._cones = system.cones
        self._own = np.argsort(self._order)[self._extended.own]

    def _row_order(self, system: ConicSystem) -> Indices:
        """Return which of our rows goes in each of the solver's."""
        return np.arange(system.A.shape[0])

    @abstractmethod
    def _solve(self, b: Floats) -> ConicSolution: ...

    def solve(self, b: Floats, box: Interval) -> ConicSolution:
        found = self._solve(self._extended.right_side(b, box)[self._order])
        return ConicSolution(found.v, found.y[self._own], found.status, found.infeasible)
