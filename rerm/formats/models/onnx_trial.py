"""Running an ONNX graph on a few rows, to check what was read from it."""

import math
import warnings
from typing import Any, TypeAlias

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from rerm.certify.agreement import require_same_labels, require_same_scores, trial_rows
from rerm.certify.model import LinearModel
from rerm.numerics.arrays import Floats

Inputs: TypeAlias = dict[str, tuple[tuple[int, ...], np.dtype[Any]]]  # the shape of a row, and type


def require_agreement(
    model: LinearModel, file: Any, inputs: Inputs, scores: str | None, labels: str | None
) -> None:
    """Compare the model with the tensors named `scores` and `labels`, where the graph has them."""
    wanted = [name for name in (scores, labels) if name is not None]
    if not wanted:
        return
    feeds = [_split(row, inputs) for row in trial_rows(model)]
    rows = np.array([np.hstack([part.ravel() for part in feed.values()]) for feed in feeds], float)
    with warnings.catch_warnings(action="ignore"):
        evaluator = ReferenceEvaluator(_leading_to(file, wanted))
        # One row at a time, since a graph may have its number of rows fixed.
        answers = [evaluator.run(wanted, feed) for feed in feeds]
    if scores is not None:
        theirs = np.array([np.ravel(answer[0]) for answer in answers], dtype=float)
        require_same_scores(model, rows, theirs[:, -len(model.coef) :], "The graph")
    if labels is not None:
        predicted = np.concatenate([np.ravel(answer[-1]) for answer in answers])
        require_same_labels(model, rows, predicted, "The graph")


def _split(row: Floats, inputs: Inputs) -> dict[str, Any]:
    feed, start = {}, 0
    for name, (shape, kind) in inputs.items():
        part = row[start : (start := start + math.prod(shape))]
        most = 100 if kind.itemsize < 4 else 2**30 if kind.kind == "i" else np.inf
        feed[name] = np.clip(part, -most, most).astype(kind).reshape(1, *shape)
    return feed


def _leading_to(file: Any, wanted: list[str]) -> Any:
    """Return a copy with only the nodes that these tensors depend on, which were all understood."""
    part = onnx.ModelProto()
    part.CopyFrom(file)
    needed, consumed = set(wanted), set[str]()
    for position in reversed(range(len(part.graph.node))):
        node = part.graph.node[position]
        if needed.isdisjoint(node.output):
            del part.graph.node[position]
            continue
        if node.op_type.endswith("Classifier") and node.output[1] not in consumed:
            # Nothing uses its probabilities, so it may show its raw scores in their place.
            for attribute in node.attribute:
                if attribute.name == "post_transform":
                    attribute.s = b"NONE"
        needed.update(node.input)
        consumed.update(node.input)
    return part
