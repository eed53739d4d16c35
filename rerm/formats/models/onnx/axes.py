"""The operators that change a tensor's axes, and vectors that have no axis for the rows.

The attribute "rows" is the number of rows that the graph takes, or None if it takes any number.
Where that is 1, the rows' axis may be dropped, as `x.flatten()` does.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from rerm.formats.models.onnx import operators
from rerm.formats.models.onnx.operators import Attributes, affine, constant
from rerm.formats.models.onnx.sizes import entries_of
from rerm.formats.models.onnx.tensors import AffineTensor, LabelTensor, Unsupported
from rerm.models.affine import selection

_ELEMENTWISE = ("Add", "Cast", "Div", "Identity", "Mul", "Neg", "Sigmoid", "Sub")


def _with_shape(attributes: Attributes, value: Any, shape: list[Any]) -> AffineTensor:
    """Reshape. The first entry of `shape` is for the rows, and one entry may be −1."""
    tensor, rows, (first, *rest) = affine(value), attributes["rows"], shape
    size = tensor.map.outputs
    if rows == 1 and size > 1 and shape in ([-1], [size]):
        return replace(tensor, shape=(size,), has_rows=False)
    if first != -1 and rest.count(-1) == 1 and all(rest):
        rest[rest.index(-1)] = size // -math.prod(rest)
    # A first axis of 1 holds the rows of a graph that takes them one at a time.
    keeps_rows = first in (None, -1, rows or 1)
    if not keeps_rows or None in rest or min(rest, default=1) < 1 or math.prod(rest) != size:
        raise Unsupported(f"mixes rows, by making shape {shape} of {size} columns")
    return replace(tensor, shape=tuple(rest), has_rows=True)


def _shape_of(value: Any) -> list[Any]:
    return [None, *value.shape] if affine(value).has_rows else list(value.shape)


def _reshape(attributes: Attributes, value: Any, shape: Any) -> Any:
    if isinstance(value, LabelTensor):
        return value
    wanted = entries_of(shape).tolist() or [1]
    if not attributes.get("allowzero"):  # then 0 stands for the length that the axis had
        wanted = [_shape_of(value)[axis] if size == 0 else size for axis, size in enumerate(wanted)]
    return _with_shape(attributes, value, wanted)


def _flatten(attributes: Attributes, value: Any) -> Any:
    axis = attributes.get("axis", 1)
    if isinstance(value, LabelTensor) and axis == 1:
        return value
    before = _shape_of(value)[:axis]
    if set(before) - {None, 1} or (None not in before and attributes["rows"] != 1):
        raise Unsupported("works across rows")
    return _with_shape(attributes, value, [None, -1])


def _squeeze(attributes: Attributes, value: Any, axes: Any = None) -> Any:
    if isinstance(value, LabelTensor):
        return value
    shape = _shape_of(value)
    if axes is None and "axes" not in attributes and shape != [None, 1]:
        raise Unsupported("drops an axis other than a lone column")
    axes = attributes.get("axes", [1]) if axes is None else constant(axes, "i").tolist()
    if any((shape[axis] or attributes["rows"]) != 1 for axis in axes):
        raise Unsupported("works across rows")
    return _with_shape(attributes, value, np.delete(np.array(shape, object), axes).tolist() or [1])


def _unsqueeze(attributes: Attributes, value: Any, axes: Any = None) -> AffineTensor:
    shape = _shape_of(value)
    axes = attributes["axes"] if axes is None else constant(axes, "i").ravel().tolist()
    for axis in sorted(axis % (len(shape) + len(axes)) for axis in axes):
        shape.insert(axis, 1)
    return _with_shape(attributes, value, shape)


def _transpose(attributes: Attributes, value: Any) -> Any:
    if not isinstance(value, AffineTensor):
        return constant(value).transpose(attributes.get("perm"))
    if not value.has_rows or attributes.get("perm", [-1])[0] != 0:
        raise Unsupported("works across rows")
    order = np.arange(value.map.outputs).reshape(1, *value.shape).transpose(attributes["perm"])
    return replace(value.then(selection(order.ravel(), order.size)), shape=order.shape[1:])


def on_vectors(name: str, attributes: Attributes, given: list[Any]) -> AffineTensor:
    """Run an operator on vectors that have no axis for the rows, by lending them one."""
    arrays = [value for value in given if isinstance(value, np.ndarray)]
    tensors = [value for value in given if isinstance(value, AffineTensor)]
    lent = [replace(v, has_rows=True) if isinstance(v, AffineTensor) else v for v in given]
    if name == "MatMul" and isinstance(lent[0], np.ndarray):
        lent = [lent[1], lent[0].T]
    elif name in ("Softmax", "LogSoftmax"):
        attributes = {"axis": 1} if attributes.get("axis", -1) in (0, -1) else {"axis": 0}
    elif name != "MatMul" and name not in _ELEMENTWISE:
        raise Unsupported("is not known to be affine on a vector that has no axis for the rows")
    if any(t.has_rows for t in tensors) or any(a.ndim > 1 + (name == "MatMul") for a in arrays):
        raise Unsupported("broadcasts a vector that has no axis for the rows")
    return replace(affine(operators.OPERATORS[name](attributes, *lent)), has_rows=False)


OPERATORS: dict[str, Callable[..., Any]] = {
    "Flatten": _flatten,
    "Reshape": _reshape,
    "Squeeze": _squeeze,
    "Transpose": _transpose,
    "Unsqueeze": _unsqueeze,
}
