"""Folding the nodes whose inputs are all constants, such as `mean.view(-1, 1, 1)`."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rerm.formats.models.onnx.operators import Attributes
from rerm.formats.models.onnx.tensors import Unsupported, require_small

_FOLD_IT = "which must be folded when the graph is exported"


def _arithmetic(operation: np.ufunc) -> Callable[..., NDArray[Any]]:
    """Return an operator that IEEE 754 rounds in one way, so that any runtime gets these bits."""

    def run(_: Attributes, *given: Any) -> NDArray[Any]:
        # A runtime may compute float16 in float32, and round only at the end.
        if given[0].dtype not in (np.float32, np.float64):
            raise Unsupported(f"computes a constant in {given[0].dtype}, {_FOLD_IT}")
        size = math.prod(np.broadcast_shapes(*(value.shape for value in given)))
        require_small(0, size)
        return np.asarray(operation(*given))

    return run


def _axes(attributes: Attributes, axes: Any) -> Any:
    found = attributes.get("axes") if axes is None else axes.ravel().tolist()
    return tuple(found) if found else None


def _reshape(attributes: Attributes, value: Any, shape: Any) -> Any:
    keeps = not attributes.get("allowzero")  # then 0 stands for the length that the axis had
    return value.reshape([value.shape[k] if keeps and not n else n for k, n in enumerate(shape)])


def _flatten(attributes: Attributes, value: Any) -> Any:
    return value.reshape(math.prod(value.shape[: attributes.get("axis", 1)]), -1)


OPERATORS: dict[str, Callable[..., Any]] = {
    "Add": _arithmetic(np.add),
    "Div": _arithmetic(np.divide),
    "Flatten": _flatten,
    "Mul": _arithmetic(np.multiply),
    "Neg": _arithmetic(np.negative),
    "Reciprocal": _arithmetic(np.reciprocal),
    "Reshape": _reshape,
    "Squeeze": lambda given, value, axes=None: value.squeeze(_axes(given, axes)),
    "Sub": _arithmetic(np.subtract),
    "Unsqueeze": lambda given, value, axes=None: np.expand_dims(value, _axes(given, axes)),
}
# Those that are given constants and rows alike.
ELSEWHERE = ("Cast", "Constant", "Expand", "Identity", "Sqrt", "Transpose")


def folded(name: str, attributes: Attributes, given: list[Any]) -> Any:
    if name not in OPERATORS:
        raise Unsupported(f"computes a constant, {_FOLD_IT}")
    return OPERATORS[name](attributes, *given)
