"""The probability (clip(s, −1, 1) + 1) / 2, which skl2onnx writes for the modified Huber loss.

Like a sigmoid, it never falls as s rises, crosses 1/2 at 0, and turns into its complement when s
changes sign. That is all that the reader uses of a sigmoid, so it is read as one.
"""

from typing import Any, final

import numpy as np

from rerm.formats.models.onnx_values import Columns, Unsupported

_STEPS = (("Clip", [-1, 1]), ("Add", [1]), ("Div", [2]))  # each operator, with its constants


@final
class _Unfinished(Unsupported):
    """Scores after some of the steps. Any use of them but the next step is not linear."""

    def __init__(self, scores: Columns, done: int) -> None:
        super().__init__("Its Clip node is not known to be affine")
        self.scores, self.done = scores, done


def huber_step(node: Any, given: list[Any]) -> Columns | Unsupported | None:
    """Return a node's output if the node is the next step of that formula, and otherwise None."""
    first = given[0] if given else None
    scores, done = (first.scores, first.done) if isinstance(first, _Unfinished) else (first, 0)
    if (
        not isinstance(scores, Columns)
        or scores.squash
        or (node.domain, node.op_type) != ("", _STEPS[done][0])
    ):
        return None
    constants = [
        v.item() if isinstance(v, np.ndarray) and v.size == 1 and v.ndim < 3 else None
        for v in given[1:]
    ]
    if constants != _STEPS[done][1] or len(scores.shape) != 1:
        return None
    return scores.squashed("sigmoid") if done + 1 == len(_STEPS) else _Unfinished(scores, done + 1)
