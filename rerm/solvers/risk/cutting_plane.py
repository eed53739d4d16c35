"""Cutting planes on the risk: one averaged cut a round, from the oracle alone."""

from collections.abc import Callable, Iterator

from rerm.numerics.arrays import Floats
from rerm.runtime.clock import Clock
from rerm.solvers.risk.bundle import Bundle
from rerm.solvers.risk.objective import Assess

_REHEARSALS = 100  # the most rounds against remembered points for each against the oracle


def cutting_planes(bundle: Bundle, assess: Assess) -> Iterator[None]:
    yield from _between(bundle, assess, lambda: bundle.minimise(bundle.best.theta), 0.1)


def rehearsed_cutting_planes(
    bundle: Bundle, assess: Assess, from_memory: Assess, clock: Clock
) -> Iterator[None]:
    """Before each pass of the oracle, get all that its past points have to teach."""

    def rehearse() -> Floats:
        best, stride = from_memory(bundle.best.theta), _Stride(0.8)
        for _ in range(_REHEARSALS):
            target = bundle.minimise(best.theta)
            if best.objective - bundle.bound <= bundle.gap / 4 or clock.is_spent():
                break
            found = from_memory(stride.towards(best.theta, target))
            bundle.add(found.cut)
            best = found if stride.adapt(found.objective < best.objective) else best
        return best.theta

    yield from _between(bundle, assess, rehearse, 1.0)


def _between(
    bundle: Bundle, assess: Assess, propose: Callable[[], Floats], share: float
) -> Iterator[None]:
    """Ask between the best model and the proposed one, which by itself would swing wildly."""
    stride = _Stride(share)
    while True:
        theta = stride.towards(bundle.best.theta, propose())
        stride.adapt(bundle.offer(assess(theta)))
        yield


class _Stride:
    """The share of the way to go: more after a success, and less after a failure."""

    def __init__(self, share: float) -> None:
        self._share, self._least = share, share / 3

    def towards(self, start: Floats, target: Floats) -> Floats:
        return start + self._share * (target - start)

    def adapt(self, succeeded: bool) -> bool:
        self._share = (
            min(self._share * 1.3, 1.0) if succeeded else max(self._share / 1.3, self._least)
        )
        return succeeded
