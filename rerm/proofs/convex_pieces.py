"""A certificate's sets as numbers. U(x) is x, with the union of the pieces that belong to its row.

A piece has k centres and d features, and its class has R rivals. An axis over the centres has
length 1 where they all share one value. The checkers see a piece a block of centres at a time, from
`take`, in which every array is dense.
"""

from dataclasses import dataclass, replace
from typing import Any, TypeAlias, final

import numpy as np

from rerm.numerics.arrays import Floats, Indices, Mask
from rerm.numerics.intervals import Interval
from rerm.proofs.boundedness import BoundednessCertificate
from rerm.proofs.box_ball import WeightedNorm, move_limits
from rerm.proofs.duality import ConicSystem
from rerm.proofs.separable.form import SeparableConstraints

Steps: TypeAlias = Any  # `Floats`, or for sparse rows a pair of `SparseRows`


@final
@dataclass(frozen=True)
class BallProof(WeightedNorm):
    """The ball ‖weights · δ‖_p <= radius, with the multipliers for `box_ball.support_bound`."""

    radii: Floats  # (k,)
    multipliers: Floats  # (R, k, 2)

    def take(self, centres: Indices) -> "BallProof":
        radii, multipliers = of_centres(self.radii, centres), self.multipliers
        return replace(self, radii=radii, multipliers=of_centres(multipliers, centres, axis=1))


@final
@dataclass(frozen=True)
class ConicConstraints:
    """b − A (δ, u) is in the cone for some u, with the `duals` that prove each bound."""

    system: ConicSystem
    b: Interval  # (k, rows)
    redundant: Mask  # (auxiliaries,): those that others can stand in for, which bounds take as 0
    whole: Mask  # (auxiliaries,)
    auxiliaries: Floats  # (k, auxiliaries): the u that goes with the row's worst point
    duals: Floats  # (R, k, rows)
    objective_cutoff: Mask  # (R, k): whether only the part with ⟨c, δ⟩ <= 0 is enclosed
    boundedness_index: Indices  # (R, k): which certificate helps to enclose it, or −1 for none
    boundedness_certificates: tuple[BoundednessCertificate, ...]

    def take(self, centres: Indices) -> "ConicConstraints":
        return replace(
            self,
            b=Interval(of_centres(self.b.lower, centres), of_centres(self.b.upper, centres)),
            auxiliaries=of_centres(self.auxiliaries, centres),
            duals=of_centres(self.duals, centres, axis=1),
            objective_cutoff=of_centres(self.objective_cutoff, centres, axis=1),
            boundedness_index=of_centres(self.boundedness_index, centres, axis=1),
        )


@final
@dataclass(frozen=True)
class ConvexPiece:
    """A convex set of moves δ around each of some centres, all of one class.

    Bounds hold for all of it. A point must also be a whole number in the `whole` features. A
    `separable` part alone may be nonconvex, since its proofs branch.
    """

    owners: Indices  # (k,): the row of X that each centre belongs to
    centres: Floats | None  # (k, d), unless they are those rows themselves
    steps: Steps  # (2, k, d): how far each feature may fall, and rise
    edges: Floats  # (2, d): minus the least value of each feature, and the greatest
    whole: Mask  # (d,)
    ball: BallProof | None = None
    constraints: ConicConstraints | None = None
    is_opaque: bool = False  # the set is known only through the user's oracle
    separable: SeparableConstraints | None = None
    # The same set as a solver saw it, around the centres where its proof or its point is the
    # better. Their `owners` are positions among this piece's centres.
    restatements: tuple["ConvexPiece", ...] = ()

    @classmethod
    def of_points(cls, owners: Indices, centres: Floats | None, features: int) -> "ConvexPiece":
        """Return the piece that holds its centres and nothing else."""
        steps, edges = np.zeros((2, 1, features)), np.full((2, features), np.inf)
        return cls(owners, centres, steps, edges, np.zeros(features, dtype=bool))

    @property
    def is_provable(self) -> bool:
        """Whether every true bound on the set has a proof here, with no MILP or oracle to help."""
        whole = self.whole.any() or (self.constraints is not None and self.constraints.whole.any())
        return not (self.is_opaque or whole or (self.separable and not self.separable.is_convex))

    def take(self, centres: Indices) -> "ConvexPiece":
        """Return the piece around some of its centres, given by their positions in it."""
        if isinstance(self.steps, np.ndarray):
            steps = of_centres(self.steps, centres, axis=1)
        else:
            steps = np.stack([side[centres] for side in self.steps])
        return replace(
            self,
            owners=self.owners[centres],
            centres=None if self.centres is None else self.centres[centres],
            steps=steps,
            ball=self.ball and self.ball.take(centres),
            constraints=self.constraints and self.constraints.take(centres),
            separable=self.separable and self.separable.take(centres),
            restatements=tuple(filter(None, (part._among(centres) for part in self.restatements))),
        )

    def _among(self, rows: Indices) -> "ConvexPiece | None":
        """Return the piece for some rows, numbered from 0, or None if it has none of them."""
        _, centres, owners = np.intersect1d(self.owners, rows, return_indices=True)
        return replace(self.take(centres), owners=owners) if len(owners) else None

    @property
    def auxiliaries(self) -> Floats | None:
        """The values of the auxiliary variables that go with the worst points, if there are any."""
        part = self.constraints or self.separable
        return part.auxiliaries if part and part.auxiliaries.shape[1] else None

    def with_auxiliaries(self, values: Floats) -> "ConvexPiece":
        conic = self.constraints and replace(self.constraints, auxiliaries=values)
        separable = self.separable and replace(self.separable, auxiliaries=values)
        return replace(self, constraints=conic, separable=separable)

    def centres_in(self, X: Floats) -> Floats:
        return X[self.owners] if self.centres is None else self.centres

    @np.errstate(over="ignore")
    def move_limits(self, centres: Floats) -> Floats:
        """Return how far features may fall and rise, to one rounding; shape (2, k, d)."""
        if (self.edges == np.inf).all():
            return np.asarray(np.maximum(self.steps, 0.0))
        slopes = np.reshape([1.0, -1.0], (2, 1, 1))
        return np.maximum(move_limits(centres, self.steps, self.edges[:, None], slopes), 0.0)


def of_centres(values: Any, centres: Indices, axis: int = 0) -> Any:
    """Take some centres along an axis over them. One of length 1 stays as it is."""
    return values if values.shape[axis] == 1 else values[(slice(None),) * axis + (centres,)]


def of_centre(values: Floats, centre: int) -> Floats:
    """Index an axis over the centres, which may have length 1."""
    return np.asarray(values[centre if len(values) > 1 else 0])
