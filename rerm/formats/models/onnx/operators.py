"""ONNX's standard operators, as far as they keep a graph linear.

Each takes a node's attributes and inputs, and returns its outputs or raises `Unsupported`.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
import onnx
from numpy.typing import NDArray
from scipy import sparse

from rerm.formats.models.onnx.tensors import (
    AffineTensor,
    LabelTensor,
    Unsupported,
    are_opposite,
    require_small,
)
from rerm.models.affine import product, scaling, shift
from rerm.models.tracing.traced import joined

Attributes: TypeAlias = dict[str, Any]


def affine(value: Any) -> AffineTensor:
    if not isinstance(value, AffineTensor):
        raise Unsupported("takes a constant or a label where the rows should be")
    return value


def constant(value: Any, kinds: str = "f") -> NDArray[Any]:
    if not isinstance(value, np.ndarray) or value.dtype.kind not in kinds:
        raise Unsupported("takes something else where it needs constant numbers")
    return value


def per_column(value: Any, rows: AffineTensor) -> NDArray[Any]:
    """Spread a constant over a row, as broadcasting does. One that differs by row cannot be."""
    try:
        return np.broadcast_to(constant(value), (1, *rows.shape)).ravel()
    except ValueError:
        raise Unsupported(f"broadcasts a constant of shape {value.shape} across rows") from None


def gather(attributes: Attributes, data: Any, indices: Any) -> Any:
    if isinstance(indices, LabelTensor) and isinstance(data, np.ndarray) and data.ndim == 1:
        if indices.classes.max() >= len(data):
            raise Unsupported(f"looks up {len(indices.classes)} scores among {len(data)} classes")
        return replace(indices, classes=data[indices.classes])
    _require_column_axis(attributes.get("axis", 0))
    if constant(indices, "i").ndim > 1:
        raise Unsupported("gathers by a matrix of positions")
    picked = affine(data).pick(indices.ravel())
    return picked if indices.ndim else replace(picked, shape=())


def _require_column_axis(axis: int) -> None:
    if axis not in (1, -1):
        raise Unsupported("works across rows")


def _negated(rows: AffineTensor) -> AffineTensor:
    return rows.then(scaling(np.full(rows.map.outputs, -1.0)))


def _add(_: Attributes, left: Any, right: Any) -> AffineTensor:
    rows, other = (left, right) if isinstance(left, AffineTensor) else (right, left)
    if not isinstance(other, AffineTensor):
        return affine(rows).then(shift(per_column(other, rows)))
    if rows.shape != other.shape or other.activation:
        raise Unsupported("adds tensors of different shapes or kinds")
    same = sparse.eye_array(rows.map.outputs)
    both = _concatenate({"axis": 1}, *(replace(t, shape=same.shape[:1]) for t in (rows, other)))
    return replace(both.then(product(sparse.hstack([same, same]))), shape=rows.shape)


def _subtract(attributes: Attributes, left: Any, right: Any) -> AffineTensor:
    if not isinstance(right, AffineTensor):
        return _add(attributes, left, np.asarray(-constant(right)))
    if right.activation == "sigmoid" and (per_column(left, right) == 1).all():
        # 1 − sigmoid(s) = sigmoid(−s)
        return replace(_negated(replace(right, activation=None)), activation="sigmoid")
    return _add(attributes, left, _negated(right))


def _multiply(_: Attributes, left: Any, right: Any) -> AffineTensor:
    rows, factors = (left, right) if isinstance(left, AffineTensor) else (right, left)
    return affine(rows).then(scaling(per_column(factors, rows)))


def _divide(_: Attributes, rows: Any, divisors: Any) -> AffineTensor:
    if affine(rows).activation and (per_column(divisors, rows) == 1).all():
        return affine(rows)
    return affine(rows).then(scaling(per_column(divisors, rows), divide=True))


def _matmul(_: Attributes, rows: Any, weights: Any) -> AffineTensor:
    if isinstance(rows, np.ndarray):
        raise Unsupported("has its weights on the left, where the rows should be")
    *outer, width = affine(rows).shape or (rows.width,)
    if constant(weights).ndim not in (1, 2) or len(weights) != width:
        raise Unsupported(f"multiplies {width} columns by weights of shape {weights.shape}")
    matrix, copies = weights.T, rows.map.outputs // width
    if copies > 1:  # the same weights act on each vector along the last axis
        require_small(copies * weights.size // width, copies * weights.size)
        if weights.dtype == np.float16:
            raise Unsupported("multiplies several vectors a row in float16")
        matrix = sparse.kron(sparse.eye_array(copies, dtype=weights.dtype), np.atleast_2d(matrix))
    return replace(affine(rows).then(product(matrix)), shape=(*outer, *weights.shape[1:]))


def _gemm(attributes: Attributes, rows: Any, weights: Any, offsets: Any = None) -> AffineTensor:
    if isinstance(rows, np.ndarray):
        raise Unsupported("has its weights on the left, where the rows should be")
    if attributes.get("transA"):
        raise Unsupported("works across rows")
    weights = constant(weights).T if attributes.get("transB") else constant(weights)
    result = _matmul(attributes, rows, weights)
    alpha, beta = attributes.get("alpha", 1.0), attributes.get("beta", 1.0)
    offsets = np.zeros(result.width) if offsets is None else per_column(offsets, result)
    if alpha == beta == 1:
        return affine(rows).then(product(weights.T, offsets))
    scaled = replace(shift(beta * offsets.astype(float)), folding=1)
    return result.then(scaling(np.full(result.width, alpha)), scaled)


def _concatenate(attributes: Attributes, *parts: Any) -> AffineTensor:
    _require_column_axis(attributes["axis"])
    require_small(sum(affine(p).width for p in parts), sum(p.map.matrix_size.size for p in parts))
    if {part.activation for part in parts} not in ({None}, {"sigmoid"}):
        raise Unsupported("joins probabilities with other columns")
    whole = joined([part.traced for part in parts])
    return AffineTensor(whole, (whole.map.outputs,), parts[0].activation)


def _slice(attributes: Attributes, rows: Any, *given: Any) -> AffineTensor:
    names = ("starts", "ends", "axes", "steps")
    found = {n: constant(v, "i") for n, v in zip(names, given, strict=False) if v is not None}
    options = {"axes": [0], "steps": [1], **attributes, **found}
    starts, ends, axes, steps = (options[name] for name in names)
    if len(starts) != 1 or steps[0] < 1:
        raise Unsupported("slices more than the columns, or backwards")
    _require_column_axis(axes[0])
    return affine(rows).pick(np.arange(rows.width)[starts[0] : ends[0] : steps[0]])


def _batch_normalization(attributes: Attributes, rows: Any, *given: Any) -> AffineTensor:
    channels, spread = affine(rows).shape[:1], (1,) * (len(rows.shape) - 1)
    if attributes.get("training_mode") or any(constant(v).shape != channels for v in given):
        raise Unsupported("works across rows")
    scale, offset, mean, variance = (per_column(v.reshape(-1, *spread), rows) for v in given)
    deviation = np.sqrt(variance.astype(float) + attributes.get("epsilon", float(np.float32(1e-5))))
    steps = shift(-mean), scaling(deviation, divide=True), scaling(scale), shift(offset)
    # ONNX Runtime multiplies these out first. That keeps the bound on rounding, but not the bits.
    return affine(rows).then(*(replace(step, elementwise=None) for step in steps))


def _cast(attributes: Attributes, value: Any) -> Any:
    kind = onnx.helper.tensor_dtype_to_np_dtype(attributes["to"])
    if isinstance(value, LabelTensor):
        return replace(value, classes=value.classes.astype(str if kind.kind == "O" else kind))
    if kind not in (np.float16, np.float32, np.float64):
        raise Unsupported(f"rounds to {kind}")
    if isinstance(value, np.ndarray):
        return value.astype(kind)
    if kind == np.float64 or (value.activation and kind.itemsize >= value.map.precision.itemsize):
        return value
    scaled = value.then(scaling(np.ones(value.map.outputs, dtype=kind)))
    same = replace(scaled.traced, term_at=value.traced.term_at)
    return replace(scaled, traced=same).rounded_to(kind)


def _argmax(attributes: Attributes, rows: Any) -> LabelTensor:
    _require_column_axis(attributes.get("axis", 0))
    if affine(rows).width < 2:
        raise Unsupported("chooses among one score")
    return LabelTensor(rows, np.arange(rows.width))


def _softmax(attributes: Attributes, rows: Any) -> AffineTensor:
    _require_column_axis(attributes.get("axis", -1))
    return _argmax({"axis": 1}, rows).scores.activated("softmax")


def _absolute(_: Attributes, rows: Any) -> AffineTensor:
    if affine(rows).activation != "sigmoid":
        raise Unsupported("is not known to be affine")
    return affine(rows)


def _sum(attributes: Attributes, rows: Any, axes: Any = None) -> NDArray[Any]:
    """Only sigmoid(−s) + sigmoid(s) = 1 is known, by which two probabilities are normalised."""
    axes = attributes.get("axes") if axes is None else constant(axes, "i").tolist()
    is_pair = affine(rows).activation == "sigmoid" and rows.width == 2 and are_opposite(rows.map)
    if not is_pair or axes not in ([1], [-1]) or not attributes.get("keepdims", 1):
        raise Unsupported("is not known to be affine")
    return np.ones((1, 1), dtype=rows.map.precision)


def _constant_node(attributes: Attributes) -> NDArray[Any]:
    ((name, value),) = attributes.items()
    return np.asarray(value, dtype=np.float32 if "float" in name else None)


OPERATORS: dict[str, Callable[..., Any]] = {
    "Abs": _absolute,
    "Add": _add,
    "ArgMax": _argmax,
    "BatchNormalization": _batch_normalization,
    "Cast": _cast,
    "Concat": _concatenate,
    "Constant": _constant_node,
    "Div": _divide,
    "Gather": gather,
    "Gemm": _gemm,
    "Identity": lambda _, value: value,
    "LogSoftmax": _softmax,
    "MatMul": _matmul,
    "Mul": _multiply,
    "Neg": lambda _, rows: _negated(affine(rows)),
    "ReduceSum": _sum,
    "Sigmoid": lambda _, rows: affine(rows).activated("sigmoid"),
    "Slice": _slice,
    "Softmax": _softmax,
    "Sub": _subtract,
}
