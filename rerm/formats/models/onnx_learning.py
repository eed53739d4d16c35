"""The linear operators of ONNX's `ai.onnx.ml` domain. Their parameters are float32."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rerm.certify.affine import product, scaling, shift
from rerm.formats.models.onnx_tensors import (
    Attributes,
    Operator,
    columns,
    constant,
    gather,
    per_column,
)
from rerm.formats.models.onnx_values import Columns, Labels, Unsupported


def _floats(attributes: Attributes, name: str, default: float | None = None) -> NDArray[Any]:
    if name not in attributes and default is None:
        raise Unsupported(f"has no {name}")
    return np.array(attributes.get(name, [default]), dtype=np.float32)


def _classes(attributes: Attributes) -> NDArray[Any]:
    if attributes.get("classlabels_strings"):
        return np.array([label.decode() for label in attributes["classlabels_strings"]])
    return np.array(attributes.get("classlabels_ints", ()))


def _scaler(attributes: Attributes, rows: Any) -> Columns:
    offset = per_column(_floats(attributes, "offset", 0), columns(rows))
    scale = per_column(_floats(attributes, "scale", 1), rows)
    return columns(rows).then(shift(-offset), scaling(scale))


def _linear(attributes: Attributes, rows: Any) -> Columns:
    weights = _floats(attributes, "coefficients").reshape(-1, columns(rows).width)
    return columns(rows).then(product(weights, _floats(attributes, "intercepts", 0)))


def _linear_classifier(attributes: Attributes, rows: Any) -> tuple[Labels, Any]:
    """The label goes by the raw scores, whatever is then done to make probabilities of them."""
    scores = _linear(attributes, rows)
    transform = attributes.get("post_transform", b"NONE")
    second: Any = Unsupported(f"Its LinearClassifier node gives {transform!r} probabilities")
    if scores.width > 1 and transform == b"NONE":
        second = scores
    elif scores.width > 1 and transform in (b"LOGISTIC", b"SOFTMAX"):
        second = scores.squashed("sigmoid" if transform == b"LOGISTIC" else "softmax")
    return Labels(scores, _classes(attributes)), second


def _require_plain_output(attributes: Attributes) -> None:
    if attributes.get("post_transform", b"NONE") != b"NONE" or attributes.get("one_class"):
        raise Unsupported("transforms its output")


def _linear_regressor(attributes: Attributes, rows: Any) -> Columns:
    _require_plain_output(attributes)
    return _linear(attributes, rows)


def _over_support_vectors(attributes: Attributes, rows: Any, sign: int) -> Columns:
    if (kernel := attributes.get("kernel_type", b"LINEAR")) != b"LINEAR":
        raise Unsupported(f"has the kernel {kernel.decode()}")
    vectors = _floats(attributes, "support_vectors").reshape(-1, columns(rows).width)
    weights, offset = (sign * _floats(attributes, name) for name in ("coefficients", "rho"))
    return columns(rows).then(product(vectors), product(weights, offset))


def _svm_classifier(attributes: Attributes, rows: Any) -> tuple[Labels, Any]:
    if len(_classes(attributes)) != 2 or len(attributes.get("vectors_per_class", ())) != 2:
        raise Unsupported("votes one against one among several classes")
    # A positive sum is a vote for the first class.
    scores = _over_support_vectors(attributes, rows, -1)
    # Runtimes lay the scores of two classes out in different ways, and agree only on the label.
    return Labels(scores, _classes(attributes)), Unsupported("It uses an SVMClassifier's scores")


def _svm_regressor(attributes: Attributes, rows: Any) -> Columns:
    _require_plain_output(attributes)
    return _over_support_vectors(attributes, rows, 1)


def _extract(_: Attributes, data: Any, indices: Any) -> Any:
    positions = indices if isinstance(indices, Labels) else constant(indices, "i").ravel()
    return gather({"axis": 1}, data, positions)


OPERATORS: dict[str, Operator] = {
    "ArrayFeatureExtractor": _extract,
    "LinearClassifier": _linear_classifier,
    "LinearRegressor": _linear_regressor,
    "SVMClassifier": _svm_classifier,
    "SVMRegressor": _svm_regressor,
    "Scaler": _scaler,
}
