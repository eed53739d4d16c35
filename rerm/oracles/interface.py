"""What a route must provide: a `BatchOracle` for the rows of a table, and a `Route` to make it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, final

import numpy as np

from rerm.compatibility import public
from rerm.data.table import Table
from rerm.errors import SolverError
from rerm.numerics.arrays import Floats, Indices, Mask
from rerm.oracles.corners import Corners
from rerm.oracles.distance import Nearest, drawn_inside
from rerm.oracles.query import Query
from rerm.oracles.results import OracleResult
from rerm.proofs.convex_pieces import ConvexPiece
from rerm.proofs.kinds import Proof


@public
@final
@dataclass(frozen=True, eq=False)
class Cut:
    """A halfspace that holds U(x) but not z: `normal @ z > offset >= normal @ z'` on U(x)."""

    normal: Floats
    offset: float


@final
@dataclass(frozen=True)
class ExportedPiece:
    """Part of a set as a certificate holds it, with ways to show that a point lies in it.

    Under constraints, showing that takes values for the auxiliary variables.

    Attributes
    ----------
    candidates
        Those of each rival's worst points, of shape (centres, auxiliaries) or with one row.
    find
        Searches for such values, given a centre's number and the point.
    restate
        Describes the set around some centres as the piece's `restatements` do.
    """

    piece: ConvexPiece
    candidates: Sequence[Floats] = ()
    find: Callable[[int, Floats], Floats | None] | None = None
    restate: "Callable[[Indices], Iterable[ExportedPiece]]" = lambda centres: ()

    def within(self, owners: Indices, centres: Floats | None = None) -> "ExportedPiece":
        """Renumber the rows, which were the rows `owners` or else these `centres` of theirs."""
        piece = self.piece
        if piece.centres is None and centres is not None:
            piece = replace(piece, centres=centres[piece.owners])
        return replace(self, piece=replace(piece, owners=owners[piece.owners]))


class BatchOracle(ABC):
    """The linear minimisation oracle of the sets U(x), for all the rows x of a table.

    The methods that take a point z are asked only of a table with one row. `ConvexHullOracle`
    derives `project` and `separate` from `minimize`, and is the simplest base for a new route.
    """

    def __init__(self, table: Table) -> None:
        self.table = table

    @abstractmethod
    def minimize(self, query: Query) -> OracleResult:
        """Bound min ⟨c, z⟩ over each row's set, and advance the query's clock by the rows done."""

    @abstractmethod
    def contains(self, z: Floats) -> bool:
        """Say whether z is in the set."""

    @abstractmethod
    def project(self, z: Floats) -> Floats:
        """Return the point of the set's convex hull that is nearest to z in the ℓ2 norm."""

    @abstractmethod
    def separate(self, z: Floats) -> Cut | None:
        """Return a proven cut between z and the set's convex hull, if there is one."""

    def pieces(self, proofs: Sequence[Proof]) -> list[ExportedPiece]:
        """Describe the sets for a certificate, with the proof of one result for each rival class.

        The pieces of a row must together hold all of its set: the checker has no other source for
        it. By default the sets are opaque, and the file marks their verdicts as unchecked.
        """
        nothing = ConvexPiece.of_points(np.arange(len(self.table)), None, self.table.features.count)
        return [ExportedPiece(replace(nothing, is_opaque=True))]

    def lower_bounds(self, C: Floats, direction_error: Floats) -> tuple[Floats, Floats] | None:
        """Return quick, maybe loose, `lower` and `objective_error` for all the rows of C at once.

        Both have shape (rows, directions). None says that there is no quicker way than `minimize`.
        """
        return None

    def cheapest(self, query: Query) -> Floats:
        """Look for the point of each set with ⟨c, z⟩ <= threshold that spends least of a budget.

        The budget is x's last feature. Each point is checked to be in its set, and is x itself
        where none is found. That it is the cheapest is not proven.
        """
        return self.table.dense(slice(None))

    def unlimited(self) -> Mask:
        """Say which features every row is known to lower (row 0) or raise (row 1) without limit."""
        return np.zeros((2, self.table.features.count), dtype=bool)

    def unbounded(self) -> Mask:
        """Say which features have no limit somewhere in every set, so that any weight is fatal."""
        return np.asarray(self.unlimited().any(axis=0))

    def accuracy(self) -> float:
        """Return the distance that `minimize` may be off by, besides a solver's tolerance."""
        return 0.0

    def member_near(self, z: Floats, allowance: Floats) -> Floats | None:
        """Return z, or a point of the set that z could be a rounding of; else None.

        `allowance` bounds that rounding, feature by feature. Raise `SolverError` if in doubt.
        """
        x = self.table.dense(slice(0, 1))[0]
        # The shortest move keeps the most of an attack. Whole numbers must stay so.
        drawn = [towards(z, x, share * allowance) for share in (1 / 32, 1 / 4, 1.0)]
        whole = np.where(np.abs(np.rint(z) - z) <= allowance, np.rint(z), drawn[-1])
        return next(filter(self.contains, (z, *drawn, whole)), None)

    def nearest(self, z: Floats) -> Nearest:
        """Return a member near z, which is outside the set, with bounds on their ℓ∞ distance."""
        x = self.table.dense(slice(0, 1))[0]
        return Nearest.at(drawn_inside(self.contains, x, z, z), z, 0.0)

    def weighted_sum(self, result: OracleResult, weights: Floats) -> Floats:
        """Return `weights @ points`, a block at a time, skipping the rows with no weight."""
        if result.points.weighted_sum is not None:
            return result.points.weighted_sum(weights)
        rows, total = np.flatnonzero(weights), np.zeros(self.table.features.count)
        for span in self.table.dense_blocks(len(rows)):
            total += weights[rows[span]] @ result.points(rows[span])
        return total


class ShardSize(NamedTuple):
    """The least and the most rows that a route wants to be given at a time.

    Rows that share their solutions want many. The user's own functions want few, because the time
    limit is looked at between shards. The cuts show in a certificate's pieces, so changing a size
    would keep older files from matching their threat.
    """

    least: int
    most: int
    in_workers: bool = True  # whether other processes may take the shards


@final
@dataclass(frozen=True)
class Route:
    """A compiled threat. Callers ask it what it can do, and use its `name` only to report it.

    Attributes
    ----------
    oracle_for
        Makes the oracle for a table. A row outside its own set is an error, then or in its turn.
    check_rows
        The part of that check which is cheap enough to run on all rows first.
    signature
        Digests what the threat says about the rows of a table, to compare it with a worker's.
        A set that is only numbers needs none. One that calls the user's code does.
    corners
        If every set is a box, gives the lowest and the highest point of each.
    meets_clauses
        Says which points Z of rows X meet the clauses that tie features together, if that needs no
        solver. Putting some of x's own features back in a point can break no others.
    shard_size
        Set if the rows should be cut into shards, for bounded memory and for `n_jobs`.
    is_convex
        Whether every set is known to be convex.
    is_tight_to_rounding
        Whether its bounds meet up to rounding, and not just up to a solver's tolerance.
    is_cheap
        Whether a query costs about as much as reading the rows.
    is_shift
        Whether U(x) = x + B for one set B.
    ellipsoid_axes
        If B is {axes · u : ‖u‖₂ <= 1}, those semi-axes, one for each feature and rounded down.
    finds_cheapest
        Whether `cheapest` is worth asking.
    checks_membership
        Whether `contains` is worked out here, and is not the word of the user's own oracle.
    threat, solver
        The threat as it prints, and the solver if the user named one.
    by_class
        The route of each class, if the threat depends on it. Only those make oracles.
    """

    name: str
    oracle_for: Callable[[Table], BatchOracle]
    check_rows: Callable[[Table], None] = lambda table: None
    signature: Callable[[Table], bytes] = lambda table: b""
    corners: Callable[[Table], Corners | None] = lambda table: None
    meets_clauses: Callable[[Floats, Floats], Mask] | None = None
    shard_size: ShardSize | None = None
    is_convex: bool = False
    is_tight_to_rounding: bool = False
    is_cheap: bool = False
    is_shift: bool = False
    ellipsoid_axes: Floats | None = None
    finds_cheapest: bool = False
    checks_membership: bool = True
    threat: str = ""
    solver: str | None = None
    by_class: "Sequence[Route]" = ()

    def of_class(self, position: int) -> "Route":
        return self.by_class[position] if self.by_class else self


def towards(z: Floats, goal: Floats, most: Floats) -> Floats:
    """Move each entry of z towards the goal's, by at most its entry of `most`."""
    with np.errstate(over="ignore"):
        return np.clip(goal, z - most, z + most)


def member_of_any(parts: Iterable[BatchOracle], z: Floats, allowance: Floats) -> Floats | None:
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


def true_of_all(masks: Iterator[Mask]) -> Mask:
    """Return the elementwise `and` of some masks, taking no more of them once it is all false."""
    common = next(masks)
    while common.any() and (mask := next(masks, None)) is not None:
        common = common & mask
    return common
