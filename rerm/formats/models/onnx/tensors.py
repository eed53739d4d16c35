"""The symbolic tensors: each is a known function of the graph's input. Constants are arrays."""

from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Literal, final

import numpy as np
from numpy.typing import NDArray

from rerm.errors import FormatError
from rerm.models.affine import Affine, selection
from rerm.models.tracing.terms import Transform
from rerm.models.tracing.traced import Traced
from rerm.models.tracing.transforms import converted
from rerm.numerics.arrays import Indices

MOST_FEATURES = 2**22
MOST_CELLS = 2**26  # in the matrix of any tensor, once the steps before it are multiplied out
MOST_TERMS = 2**14  # outputs of all the nodes that are not affine

# A sigmoid or softmax rounds even a tiny score as much as a term of this size would. A score's
# error is bounded in proportion to matrix_size·|z| + offset_size, so this is added to offset_size.
_ACTIVATION_SIZE = 8.0
_HUBER_STEPS = (("Clip", [-1, 1]), ("Add", [1]), ("Div", [2]))  # each operator, with its constants


class Unsupported(Exception):
    """A node does something that is not known to keep the graph additive. The text says what."""


@final
@dataclass(frozen=True)
class AffineTensor:
    """An affine function of each input row and of curves of it, or its sigmoid or softmax."""

    traced: Traced
    shape: tuple[int, ...]  # after the first axis, which is the rows'
    activation: Literal["sigmoid", "softmax"] | None = None
    source: str | None = None  # the name of a tensor that holds the affine function itself
    is_integer: bool = False
    is_text: bool = False
    has_rows: bool = True  # if not, the graph takes one row, and `shape` is the whole shape
    stages: tuple[Affine, ...] = ()  # the steps that make up `map`, if it is known by more than one

    @property
    def map(self) -> Affine:
        return self.traced.map

    @property
    def width(self) -> int:
        """The number of columns of what must be a matrix."""
        if len(self.shape) != 1:
            raise Unsupported(f"takes a tensor with {len(self.shape) + 1} axes, not 2")
        return self.shape[0]

    def then(self, *steps: Affine) -> "AffineTensor":
        """Apply affine steps. The shape stays if the number of entries does."""
        if self.activation is not None:
            raise Unsupported(f"computes with the output of a {self.activation}")
        result = self.traced
        for step in steps:
            if isinstance(step.matrix, np.ndarray) or isinstance(result.map.matrix, np.ndarray):
                require_small(step.outputs, step.outputs * result.map.inputs)
            result = result.then(step)
        same = result.map.outputs == self.map.outputs
        shape = self.shape if same else (result.map.outputs,)
        return AffineTensor(result, shape, stages=(*(self.stages or [self.map]), *steps))

    def rounded_to(self, kind: Any) -> "AffineTensor":
        """Convert the entries to a type of float. The `map` must allow for that already."""
        conversion, earlier = Transform(converted(kind), keeps_levels=True), self.traced.term_at
        term_at = cache(lambda entry: (term := earlier(entry)) and term.then(conversion))
        return replace(self, traced=replace(self.traced, term_at=term_at))

    def pick(self, columns: Indices) -> "AffineTensor":
        if self.activation == "softmax":
            raise Unsupported("takes part of a softmax")
        step = selection(np.arange(self.width)[columns], self.width)
        return replace(replace(self, activation=None).then(step), activation=self.activation)

    def activated(self, activation: Literal["sigmoid", "softmax"]) -> "AffineTensor":
        plain = self.then().map
        widened = replace(plain, offset_size=plain.offset_size + _ACTIVATION_SIZE)
        return replace(self, traced=replace(self.traced, map=widened), activation=activation)

    def scores(self) -> Affine:
        """Return the scores whose highest wins; for two that are opposite, only the second."""
        scores = self.map
        if scores.outputs == 2 and are_opposite(scores):
            first, second = (scores.then(selection(np.array([row]), 2)) for row in (0, 1))
            larger = second.matrix_size + abs(first.matrix_size - second.matrix_size)
            return replace(
                second, matrix_size=larger, offset_size=scores.offset_size.max(keepdims=True)
            )
        if self.activation == "sigmoid" and scores.outputs > 1:
            raise FormatError(
                "It compares several sigmoids, which all round to 1 for large scores, so the "
                "highest score need not win. Export raw scores: in skl2onnx, with "
                "options={'raw_scores': True}."
            )
        return scores


@final
@dataclass(frozen=True)
class LabelTensor:
    """The class with the highest score in each row; for one score, the second if it is positive."""

    scores: AffineTensor
    classes: NDArray[Any]


def require_small(width: int, cells: int) -> None:
    if width > MOST_FEATURES or cells > MOST_CELLS:
        raise FormatError(
            f"It has a tensor of {width:,} columns and {cells:,} weights, over the limits of "
            f"{MOST_FEATURES:,} and {MOST_CELLS:,}. Pass the weights as a LinearModel."
        )


def require_few_terms(count: int) -> None:
    if count > MOST_TERMS:
        raise Unsupported(f"brings the levels, bins and curves to over {MOST_TERMS:,}")


def are_opposite(scores: Affine) -> bool:
    return not (np.ones(2) @ scores.matrix).any() and not scores.offset.sum()


@final
class _PartialHuber(Unsupported):
    """Scores after some of `_HUBER_STEPS`. Any use of them but the next step is not linear."""

    def __init__(self, scores: AffineTensor, done: int) -> None:
        super().__init__("Its Clip node is not known to be affine")
        self.scores, self.done = scores, done


def huber_step(node: Any, given: list[Any]) -> AffineTensor | Unsupported | None:
    """Return a node's output if it is the next step of (clip(s, −1, 1) + 1) / 2, or else None.

    skl2onnx writes that probability for the modified Huber loss. Like a sigmoid, it never falls as
    s rises, crosses 1/2 at 0, and turns into its complement when s changes sign. That is all that
    the reader uses of a sigmoid, so it is read as one.
    """
    first = given[0] if given else None
    scores, done = (first.scores, first.done) if isinstance(first, _PartialHuber) else (first, 0)
    operator, operands = _HUBER_STEPS[done]
    if not isinstance(scores, AffineTensor) or scores.activation or len(scores.shape) != 1:
        return None
    if not done and node.op_type == operator and scores.traced.term_at(0):  # a clipped column
        return None
    constants = [
        v.item() if isinstance(v, np.ndarray) and v.size == 1 and v.ndim < 3 else None
        for v in given[1:]
    ]
    if (node.domain, node.op_type, constants) != ("", operator, operands):
        return None
    is_last = done + 1 == len(_HUBER_STEPS)
    return scores.activated("sigmoid") if is_last else _PartialHuber(scores, done + 1)
