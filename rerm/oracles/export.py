"""A route's sets and proofs as the numbers that a certificate file holds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import final

from rerm.numerics.arrays import Floats, Indices
from rerm.proofs.pieces import Piece


@final
@dataclass(frozen=True)
class Export:
    """A piece, with ways to get the auxiliary values that show a point to be in it.

    Attributes
    ----------
    candidates
        Those of each rival's worst points, of shape (centres, auxiliaries) or with one row.
    find
        Searches for them, given a centre's number and the point.
    """

    piece: Piece
    candidates: Sequence[Floats] = ()
    find: Callable[[int, Floats], Floats | None] | None = None

    def within(self, owners: Indices, centres: Floats | None = None) -> "Export":
        """Renumber the rows, which were the rows `owners` or else these `centres` of theirs."""
        piece = self.piece
        if piece.centres is None and centres is not None:
            piece = replace(piece, centres=centres[piece.owners])
        return replace(self, piece=replace(piece, owners=owners[piece.owners]))
