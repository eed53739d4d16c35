"""The one operation that every route offers, and what it returns."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias, final

import numpy as np
from numpy.typing import NDArray

from rerm.clock import Clock
from rerm.errors import SolverError
from rerm.numerics.arrays import Floats, Indices, Mask
from rerm.oracles.corners import Corners
from rerm.oracles.export import Export
from rerm.oracles.table import Table
from rerm.proofs.pieces import Piece

Reasons: TypeAlias = NDArray[Any]  # strings, as objects

OUT_OF_TIME = "the time limit ran out"


@final
@dataclass(frozen=True)
class Query:
    """Minimise ⟨c, z⟩ over U(x) for each row.

    Attributes
    ----------
    threshold
        The value that matters. A row whose bounds straddle it gets extra effort, and a row with
        no minimum gets a point below it.
    tight
        Whether to close the gap even on rows that are clear of the threshold.
    flat_above
        The caller sees no difference between values above the threshold, so rows that are proven
        to be there may stop, even if `tight`.
    accuracy
        A gap between the bounds that is small enough for the caller, wherever it lies.
    blur, cushion
        How far the caller's true direction may be from `c`, entry by entry, and its true
        threshold from `threshold`. A row is clear of the threshold only beyond both.
    """

    c: Floats
    threshold: float | None = None
    tight: bool = True
    blur: Floats | None = None
    cushion: float = 0.0
    clock: Clock = field(default_factory=Clock)
    flat_above: bool = False
    accuracy: float = 0.0

    def band(self, low: Floats, high: Floats, slack: Floats) -> tuple[Floats, Floats]:
        """Return the values of ⟨c, z − x⟩ between which a row is not clear of the threshold.

        `low` and `high` bound ⟨c, x⟩. With no threshold, every value is clear.
        """
        if self.threshold is None:
            return np.full(len(low), np.inf), np.full(len(low), -np.inf)
        with np.errstate(all="ignore"):
            room = slack + self.cushion
            return self.threshold - high - room, self.threshold - low + room


@final
@dataclass(frozen=True)
class Answer:
    """Bounds lower <= min ⟨c, z⟩ <= upper for each row.

    Attributes
    ----------
    slack
        How much lower the minimum can be for a direction within the query's `blur` of c.
    checked
        Whether both bounds rest on nobody's word.
    reason
        Why a row's bounds are apart, or "".
    points
        Builds the points of the given rows. They lie in the set and attain `upper`.
    exact_points
        Whether they lie in it with no tolerance, so that their own value bounds the minimum.
    calls
        How many times the route's minimiser, or the user's oracle, ran.
    proven, admitted
        What is left of an answer that is not `checked`: a weaker lower bound that is, and which
        points were. Read them through `checked_lower` and `checked_points`.
    at_x
        ⟨c, x⟩ as rounded, where it came for free; else NaN.
    evident
        The rows whose `upper` was worked out for the very point that `points` would build.
    total
        Sums the points under weights, if it can do so without building them.
    """

    lower: Floats
    upper: Floats
    slack: Floats
    checked: Mask
    reason: Reasons
    points: Callable[[Indices], Floats]
    exact_points: bool
    calls: int
    proof: object
    proven: Floats | None = None
    admitted: Mask | None = None
    at_x: Floats | None = None
    evident: Mask | None = None
    total: Callable[[Floats], Floats] | None = None

    def checked_lower(self) -> Floats:
        """Return the lower bounds that rest on nobody's word; −∞ where there is none."""
        return np.where(self.checked, self.lower, -np.inf) if self.proven is None else self.proven

    def checked_points(self) -> Mask:
        """Say which points were checked here to lie in the set."""
        return self.checked if self.admitted is None else self.admitted

    def part(self, span: slice) -> "Answer":
        """Return the answer for some of the rows, without their proof."""
        whole = {name: value for name, value in vars(self).items() if name != "proof"}
        cut: Any = {name: a[span] for name, a in whole.items() if isinstance(a, np.ndarray)}
        return replace(self, points=lambda rows: self.points(span.start + rows), proof=None, **cut)


@final
@dataclass(frozen=True, eq=False)
class Cut:
    """A halfspace that holds U(x) but not z: `normal @ z > offset >= normal @ z'` on U(x)."""

    normal: Floats
    offset: float


class Regions(ABC):
    """The sets U(x) around the rows of a table. Only `minimize` takes more than one row."""

    def __init__(self, table: Table) -> None:
        self.table = table

    @abstractmethod
    def minimize(self, query: Query) -> Answer: ...

    @abstractmethod
    def contains(self, z: Floats) -> bool: ...

    @abstractmethod
    def project(self, z: Floats) -> Floats: ...

    @abstractmethod
    def separate(self, z: Floats) -> Cut | None: ...

    @abstractmethod
    def unlimited(self) -> Mask:
        """Say which features every row is known to lower (row 0) or raise (row 1) at will."""

    def member_near(self, z: Floats, allowance: Floats) -> Floats | None:
        """Return z, or a point of the one row's set that z could be a rounding of; else None.

        `allowance` bounds that rounding, feature by feature. Raise `SolverError` if in doubt.
        """
        x = self.table.dense(slice(0, 1))[0]
        # The shortest move keeps the most of an attack. Whole numbers must stay so.
        drawn = [towards(z, x, share * allowance) for share in (1 / 32, 1 / 4, 1.0)]
        whole = np.where(np.abs(np.rint(z) - z) <= allowance, np.rint(z), drawn[-1])
        return next(filter(self.contains, (z, *drawn, whole)), None)

    def accuracy(self) -> float:
        """Return the distance that `minimize` may be off by, besides a solver's tolerance."""
        return 0.0

    def unbounded(self) -> Mask:
        """Say which features have no limit somewhere in every set, so that any weight is fatal."""
        return np.asarray(self.unlimited().any(axis=0))

    def pieces(self, answers: Sequence[Answer | None]) -> list[Export]:
        """Describe the sets, with the proofs in one answer for each rival; None for no proof."""
        nothing = Piece.of_points(np.arange(len(self.table)), None, self.table.features.count)
        return [Export(replace(nothing, is_opaque=True))]

    def weighted_sum(self, answer: Answer, weights: Floats) -> Floats:
        """Sum an answer's points a block at a time, skipping those with no weight."""
        if answer.total is not None:
            return answer.total(weights)
        rows = np.flatnonzero(weights)
        total = np.zeros(self.table.features.count)
        for span in self.table.spans(len(rows)):
            total += weights[rows[span]] @ answer.points(rows[span])
        return total


@final
@dataclass(frozen=True)
class Route:
    """A compiled threat.

    Attributes
    ----------
    around
        Makes the sets around a table's rows. A row outside its own set is an error, then or when
        its turn comes.
    screen
        The part of that check which is cheap enough to run on all rows first.
    signature
        Digests what the threat says about the rows of a table, as far as can be told.
    corners
        If every set is a box, gives the lowest and the highest point of each.
    """

    name: str
    around: Callable[[Table], Regions]
    screen: Callable[[Table], None] = lambda table: None
    signature: Callable[[Table], bytes] = lambda row: b""
    corners: Callable[[Table], Corners | None] = lambda table: None
    threat: str = ""  # as it prints
    solver: str | None = None  # if the user named one


def towards(z: Floats, goal: Floats, most: Floats) -> Floats:
    with np.errstate(over="ignore"):
        return np.clip(goal, z - most, z + most)


def member_of_any(parts: Iterable[Regions], z: Floats, allowance: Floats) -> Floats | None:
    """Return `member_near` for a union of sets."""
    doubt, found = None, None
    for part in parts:
        try:
            if (member := part.member_near(z, allowance)) is z:
                return z
            found = member if found is None else found
        except SolverError as error:
            doubt = error
    if found is None and doubt is not None:
        raise doubt
    return found


def no_reasons(rows: int) -> Reasons:
    reasons = np.empty(rows, dtype=object)
    reasons.fill("")  # `np.full` would make a string for each row
    return reasons
