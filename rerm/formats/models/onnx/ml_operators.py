"""The linear operators of ONNX's `ai.onnx.ml` domain, as ONNX Runtime computes them in float32."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rerm.formats.models.onnx.operators import Attributes, affine, constant, gather, per_column
from rerm.formats.models.onnx.tensors import AffineTensor, LabelTensor, Unsupported
from rerm.models.affine import product, scaling, shift


def _floats(attributes: Attributes, name: str, default: float | None = None) -> NDArray[Any]:
    if name not in attributes and default is None:
        raise Unsupported(f"has no {name}")
    return np.array(attributes.get(name, [default]), dtype=np.float32)


def _classes(attributes: Attributes) -> NDArray[Any]:
    if attributes.get("classlabels_strings"):
        return np.array([label.decode() for label in attributes["classlabels_strings"]])
    return np.array(attributes.get("classlabels_ints", ()))


def _scaler(attributes: Attributes, rows: Any) -> AffineTensor:
    offset = per_column(_floats(attributes, "offset", 0), affine(rows))
    scale = per_column(_floats(attributes, "scale", 1), rows)
    return affine(rows).then(shift(-offset), scaling(scale)).rounded_to(np.float32)


def _weights(attributes: Attributes, rows: Any, outputs: int) -> NDArray[Any]:
    weights, width = _floats(attributes, "coefficients"), affine(rows).width
    if weights.size != outputs * width:
        raise Unsupported(f"has {weights.size} weights for {outputs} score(s) of {width} features")
    return weights.reshape(outputs, width)


def _linear_classifier(attributes: Attributes, rows: Any) -> tuple[LabelTensor, Any]:
    """The label goes by the raw scores, whatever is then done to make probabilities of them."""
    intercepts = _floats(attributes, "intercepts")  # their number is that of the scores
    scores = affine(rows).then(product(_weights(attributes, rows, len(intercepts)), intercepts))
    transform = attributes.get("post_transform", b"NONE")
    second: Any = Unsupported(f"Its LinearClassifier node gives {transform!r} probabilities")
    if scores.width > 1 and transform == b"NONE":
        second = scores
    elif scores.width > 1 and transform in (b"LOGISTIC", b"SOFTMAX"):
        second = scores.activated("sigmoid" if transform == b"LOGISTIC" else "softmax")
    return LabelTensor(scores, _classes(attributes)), second


def _require_plain_output(attributes: Attributes) -> None:
    if attributes.get("post_transform", b"NONE") != b"NONE" or attributes.get("one_class"):
        raise Unsupported("transforms its output")


def _linear_regressor(attributes: Attributes, rows: Any) -> AffineTensor:
    _require_plain_output(attributes)
    weights = _weights(attributes, rows, attributes.get("targets", 1))
    intercepts = _floats(attributes, "intercepts", 0)
    # ONNX Runtime does not broadcast them: it adds none unless there is one for each target.
    offset = intercepts if len(intercepts) == len(weights) else 0.0
    return affine(rows).then(product(weights, offset))


def _over_support_vectors(attributes: Attributes, rows: Any, sign: int) -> AffineTensor:
    if (kernel := attributes.get("kernel_type", b"LINEAR")) != b"LINEAR":
        raise Unsupported(f"has the kernel {kernel.decode()}")
    vectors = _floats(attributes, "support_vectors").reshape(-1, affine(rows).width)
    weights, offset = (sign * _floats(attributes, name) for name in ("coefficients", "rho"))
    return affine(rows).then(product(vectors), product(weights, offset))


def _svm_classifier(attributes: Attributes, rows: Any) -> tuple[LabelTensor, Any]:
    if len(_classes(attributes)) != 2 or len(attributes.get("vectors_per_class", ())) != 2:
        raise Unsupported("votes one against one among several classes")
    # A positive sum is a vote for the first class.
    scores = _over_support_vectors(attributes, rows, -1)
    second: Any = Unsupported("It uses an SVMClassifier's probabilities")
    is_raw = attributes.get("post_transform", b"NONE") == b"NONE" and not attributes.get("prob_a")
    # ONNX Runtime has another layout for coefficients of one sign, which no fitted model has.
    if is_raw and (_floats(attributes, "coefficients") < 0).any():
        second = scores.then(product([[1.0], [-1.0]]))
    return LabelTensor(scores, _classes(attributes)), second


def _svm_regressor(attributes: Attributes, rows: Any) -> AffineTensor:
    _require_plain_output(attributes)
    return _over_support_vectors(attributes, rows, 1)


def _extract(_: Attributes, data: Any, indices: Any) -> Any:
    positions = indices if isinstance(indices, LabelTensor) else constant(indices, "i").ravel()
    return gather({"axis": 1}, data, positions)


OPERATORS: dict[str, Callable[..., Any]] = {
    "ArrayFeatureExtractor": _extract,
    "LinearClassifier": _linear_classifier,
    "LinearRegressor": _linear_regressor,
    "SVMClassifier": _svm_classifier,
    "SVMRegressor": _svm_regressor,
    "Scaler": _scaler,
}
