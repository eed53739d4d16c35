"""The question that every oracle answers, and the rule for when a row needs no more work."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar, final
from weakref import WeakKeyDictionary

import numpy as np

from rerm.numerics.arrays import Floats
from rerm.runtime.clock import Clock

_State = TypeVar("_State")


@final
class Workspace:
    """What oracles carry from one query to the next, such as warm starts.

    An oracle keeps nothing in itself that could change a result. A caller with a series of related
    queries makes one workspace and passes it with each. It arrives empty in another process.
    """

    def __init__(self) -> None:
        self._states: WeakKeyDictionary[object, Any] = WeakKeyDictionary()

    def state_of(self, owner: object, make: Callable[[], _State]) -> _State:
        """Return the mutable state that belongs to `owner`, which `make` creates on first use."""
        if owner not in self._states:
            self._states[owner] = make()
        state: _State = self._states[owner]
        return state

    def __reduce__(self) -> tuple[type["Workspace"], tuple[()]]:
        return Workspace, ()


@final
@dataclass(frozen=True)
class StoppingRule:
    """When bounds lower <= minimum <= upper are good enough. It takes numbers or arrays.

    A row is *clear* of the threshold if upper <= `below` or lower > `above`. It may stop when

    - it is clear on a side that `stops_below` or `stops_above` names;
    - it is clear, and its bounds are as tight as its method can make them; or
    - upper − lower <= `accuracy`.

    So bounds that straddle the threshold get more work, even when they are close together.
    """

    below: Any
    above: Any
    stops_below: bool
    stops_above: bool
    accuracy: float

    def is_clear(self, lower: Any, upper: Any) -> Any:
        return (upper <= self.below) | (lower > self.above)

    def stops_early(self, lower: Any, upper: Any) -> Any:
        """Say which rows may stop however far apart their bounds are."""
        is_below, is_above = upper <= self.below, lower > self.above
        return (is_below & self.stops_below) | (is_above & self.stops_above)

    def is_met(self, lower: Any, upper: Any, is_tight: Any) -> Any:
        return (
            self.stops_early(lower, upper)
            | (self.is_clear(lower, upper) & is_tight)
            | (upper <= lower + self.accuracy)
        )


@final
@dataclass(frozen=True)
class Query:
    """Minimise ⟨c, z⟩ over z in U(x), for each row x.

    Attributes
    ----------
    threshold
        The value that decides a verdict. A row with no minimum gets a point below it.
    tight
        Whether to close the gap between the bounds even on rows that are clear of the threshold.
    direction_error, threshold_error
        The caller's true direction c̃ and threshold t̃ are known only to rounding:
        |c̃ − c| <= direction_error entry by entry, and |t̃ − threshold| <= threshold_error.
    flat_above
        The caller sees no difference between values above the threshold, as with the hinge loss.
        Rows that are proven to be there may stop, even if `tight`.
    accuracy
        A gap between the bounds that is small enough for the caller, wherever it lies.
    """

    c: Floats
    threshold: float | None = None
    tight: bool = True
    direction_error: Floats | None = None
    threshold_error: float = 0.0
    clock: Clock = field(default_factory=Clock)
    flat_above: bool = False
    accuracy: float = 0.0
    workspace: Workspace = field(default_factory=Workspace)

    def stopping_rule(
        self, at_x: tuple[Any, Any], error_on_set: Floats, error_at_point: Floats
    ) -> StoppingRule:
        """Return the rule for bounds on ⟨c, z − x⟩, given bounds `at_x` on ⟨c, x⟩.

        The errors bound ⟨direction_error, |z|⟩ over the whole set, and at the best point so far. A
        lower bound must clear the first. An attack is judged at its point, so it must clear only
        the second, however large the set is.
        """
        if self.threshold is None:
            endless = np.full(len(error_on_set), np.inf)
            return StoppingRule(endless, -endless, False, False, self.accuracy)
        with np.errstate(all="ignore"):
            below = self.threshold - at_x[1] - (error_at_point + self.threshold_error)
            above = self.threshold - at_x[0] + (error_on_set + self.threshold_error)
        stops = not self.tight
        return StoppingRule(below, above, stops, stops or self.flat_above, self.accuracy)
