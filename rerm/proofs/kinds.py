"""The kinds of proof that an oracle gives for its lower bounds.

A proof is a set of multipliers. Weak duality turns any multipliers into a true bound, so nothing
about how they were found has to be trusted. None stands for no proof: listed points need none, and
a black box has none.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias, final

from numpy.typing import NDArray

from rerm.numerics.arrays import Floats, Indices, Mask
from rerm.proofs.separable.form import NO_KNOTS, Knots, Trees


class BoxBallProof(NamedTuple):
    """For a box and an ℓp ball: the two numbers a row that `box_ball.support_bound` takes."""

    multipliers: Floats  # (rows, 2)


class ConicProof(NamedTuple):
    """For conic constraints: what `duality.dual_bound` takes, for each row.

    Attributes
    ----------
    duals : (rows, constraints)
    objective_cutoff : (rows,)
        Whether the box around the set holds only its part with ⟨c, δ⟩ <= 0.
    boundedness : (rows,)
        The `BoundednessCertificate` behind that box, or None if interval propagation gave it.
    auxiliaries : (rows, auxiliary variables)
        The values that show the row's worst point to be in the set.
    """

    duals: Floats
    objective_cutoff: Mask
    boundedness: NDArray[Any]
    auxiliaries: Floats


class SeparableProof(NamedTuple):
    """For a separable set: a tree for each row, or one for all, and what a solver added.

    Attributes
    ----------
    auxiliaries : (rows or 1, auxiliary variables)
        The values that show the row's worst point to be in the set.
    unsettled, fallback
        The rows that went on to a solver's route, and that route's proof for them.
    improved
        Those of them whose checked bound it raised, or whose worst point it found.
    points : (improved, features)
        Its points on those rows, if a MILP found them. Its proof has no auxiliary values then.
    knots
        Where the model's curves were cut, if the set moves along any.
    """

    trees: Trees
    auxiliaries: Floats
    unsettled: Indices
    improved: Indices
    fallback: "Proof"
    points: Floats | None = None
    knots: Knots = NO_KNOTS


@final
@dataclass(frozen=True)
class ProofsByPart:
    """One proof for each part of a union or run of rows, or a function that fetches it."""

    parts: Sequence["Proof | Callable[[], Proof]"]


Proof: TypeAlias = BoxBallProof | ConicProof | SeparableProof | ProofsByPart | None


def proofs_of_part(proofs: Sequence[Proof], part: int) -> list[Proof]:
    """Pick one part out of each of several `ProofsByPart`; None where it was never reached."""
    picked = [
        proof.parts[part] if isinstance(proof, ProofsByPart) and part < len(proof.parts) else None
        for proof in proofs
    ]
    return [proof() if callable(proof) else proof for proof in picked]
