"""What a tensor of an ONNX graph is, as a function of the graph's input."""

from dataclasses import dataclass, replace
from typing import Any, Literal, final

import numpy as np
from numpy.typing import NDArray

from rerm.errors import FormatError
from rerm.models.affine import Affine, selection
from rerm.numerics.arrays import Indices

MOST_FEATURES = 2**22
MOST_CELLS = 2**26  # in the matrix of any tensor, once the steps before it are multiplied out

# Softmax and sigmoid blur a score as much as a term of this size would, however small it is.
_SQUASHING = 8.0


class Unsupported(Exception):
    """A node does something that is not known to keep the graph linear. The text says what."""


@final
@dataclass(frozen=True)
class Columns:
    """An affine function of each input row, or the sigmoid or softmax of one.

    Attributes
    ----------
    shape
        The tensor's shape after its first axis, which is the rows'.
    source
        The name of a tensor that holds the affine function itself, if there is one.
    """

    map: Affine
    shape: tuple[int, ...]
    squash: Literal["sigmoid", "softmax"] | None = None
    source: str | None = None
    is_integer: bool = False

    @classmethod
    def of(cls, map_: Affine) -> "Columns":
        return cls(map_, (map_.outputs,))

    @property
    def width(self) -> int:
        """The number of columns of what must be a matrix."""
        if len(self.shape) != 1:
            raise Unsupported(f"takes a tensor with {len(self.shape) + 1} axes, not 2")
        return self.shape[0]

    def then(self, *steps: Affine) -> "Columns":
        """Apply affine steps. The shape stays if the number of entries does."""
        if self.squash is not None:
            raise Unsupported(f"computes with the output of a {self.squash}")
        result = self.map
        for step in steps:
            if isinstance(step.matrix, np.ndarray) or isinstance(result.matrix, np.ndarray):
                require_small(step.outputs, step.outputs * result.inputs)
            result = result.then(step)
        same = result.outputs == self.map.outputs
        return Columns(result, self.shape if same else (result.outputs,))

    def pick(self, columns: Indices) -> "Columns":
        if self.squash == "softmax":
            raise Unsupported("takes part of a softmax")
        picked = replace(self, squash=None).then(
            selection(np.arange(self.width)[columns], self.width)
        )
        return replace(picked, squash=self.squash)

    def squashed(self, squash: Literal["sigmoid", "softmax"]) -> "Columns":
        plain = self.then().map
        blurred = replace(plain, offset_size=plain.offset_size + _SQUASHING)
        return replace(self, map=blurred, squash=squash)

    def scores(self) -> Affine:
        """Return the scores whose highest wins; for two that are opposite, only the second."""
        scores = self.map
        if scores.outputs == 2 and are_opposite(scores):
            first, second = (scores.then(selection(np.array([row]), 2)) for row in (0, 1))
            larger = second.matrix_size + abs(first.matrix_size - second.matrix_size)
            return replace(
                second, matrix_size=larger, offset_size=scores.offset_size.max(keepdims=True)
            )
        if self.squash == "sigmoid" and scores.outputs > 1:
            raise FormatError(
                "It compares several sigmoids, which all round to 1 for large scores, so the "
                "highest score need not win. Export raw scores: in skl2onnx, with "
                "options={'raw_scores': True}."
            )
        return scores


@final
@dataclass(frozen=True)
class Labels:
    """The class with the highest score in each row; for one score, the second if it is positive."""

    scores: Columns
    classes: NDArray[Any]


def require_small(width: int, cells: int) -> None:
    if width > MOST_FEATURES or cells > MOST_CELLS:
        raise FormatError(
            f"It has a tensor of {width:,} columns and {cells:,} weights, over the limits of "
            f"{MOST_FEATURES:,} and {MOST_CELLS:,}. Pass the weights as a LinearModel."
        )


def are_opposite(scores: Affine) -> bool:
    with np.errstate(all="ignore"):
        return not (np.ones(2) @ scores.matrix).any() and not scores.offset.sum()
