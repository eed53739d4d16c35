"""`Job`: linear scores and numeric rows, with the way back to the user's own terms."""

from dataclasses import dataclass
from typing import Any, final

import numpy as np
from numpy.typing import NDArray

from rerm.data.blocks import SMALL_CELLS, row_blocks
from rerm.data.containers import with_missing_rows
from rerm.data.decoding import Decoder
from rerm.data.table import Table
from rerm.models.pipeline import Pipeline
from rerm.models.scores import Scores
from rerm.numerics.arrays import Floats, Indices, Mask
from rerm.runtime.clock import Clock

_SAME_VOTE = "the point is not shown to change the vote"


@final
@dataclass(frozen=True)
class Job:
    """What is certified.

    Attributes
    ----------
    decoder
        Present if the rows were lifted.
    pipeline
        Present if attacks must be tried on the model's original.
    """

    scores: Scores
    table: Table
    decoder: Decoder | None = None
    pipeline: Pipeline | None = None

    def decoded(self, Z: Floats) -> Any:
        """Return a point for each row, as the user gets them. A row of NaN stands for none."""
        return self.table.features.shaped(self._in_columns(Z))

    def _in_columns(self, Z: Floats) -> Any:
        if self.decoder is None or self.table.features.layout is None:
            return Z
        if not self.decoder.has_text:
            return self.decoder.numbers(Z)
        X, is_none = self.table.dense(slice(None)), np.isnan(Z[:, 0])
        points = self.decoder.in_container(np.arange(len(Z)), X, np.where(is_none[:, None], X, Z))
        return with_missing_rows(points, is_none) if is_none.any() else points

    def confirms(self, rows: Indices, Z: Any, positions: Indices, clock: Clock) -> Mask:
        """Say which points of some rows, each with a margin of at most 0, are really attacks.

        The model's original, if it is at hand, must get them wrong, and any vote must change.
        """
        return np.asarray(self.doubts(rows, Z, positions, clock) == "")

    def doubts(
        self, rows: Indices, Z: Any, positions: Indices, clock: Clock
    ) -> NDArray[np.object_]:
        """Say why the model does not confirm each point, or "" if it does.

        `positions` are those of the rows' classes. Z is only ever sliced.
        """
        doubts = np.full(len(rows), "", dtype=object)
        for span in row_blocks(len(rows), width=self.table.features.count, cells=4 * SMALL_CELLS):
            if self.pipeline is not None and self.decoder is not None:
                at = rows[span]
                points = self.decoder.in_container(at, self.table.dense(at), Z[span])
                doubts[span] = self.pipeline.doubts(points, positions[span], clock)
            if self.scores.voting is not None:
                doubts[span][~self.scores.misclassifies(positions[span], Z[span])] = _SAME_VOTE
        return doubts
