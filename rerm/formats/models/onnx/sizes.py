"""Arithmetic on shapes, by which an exported `x.view(x.size(0), -1)` works out its target."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, final

import numpy as np
from numpy.typing import NDArray

from rerm.formats.models.onnx.operators import Attributes, affine, constant
from rerm.formats.models.onnx.tensors import AffineTensor, Unsupported, require_small


@final
@dataclass(frozen=True)
class Sizes:
    """Lengths of axes, with None for the number of rows. If they are a `tensor`'s, it is kept."""

    entries: NDArray[np.object_]
    tensor: AffineTensor | None = None


def entries_of(value: Any) -> NDArray[np.object_]:
    return value.entries if isinstance(value, Sizes) else constant(value, "i").astype(object)


def are_sizes(given: list[Any]) -> bool:
    """Say whether a node's inputs are all shapes and constant integers."""
    return all(
        isinstance(value, Sizes) or (isinstance(value, np.ndarray) and value.dtype.kind == "i")
        for value in given
        if value is not None
    )


def _sizes(entries: Any) -> Sizes | NDArray[Any]:
    found = np.asarray(entries, dtype=object)
    require_small(found.size, found.size)
    return Sizes(found) if None in found.flat else found.astype(np.int64)


def shape_of(attributes: Attributes, rows: Any) -> Any:
    whole = np.array([None, *affine(rows).shape], dtype=object)
    if attributes:
        return _sizes(whole[attributes.get("start") : attributes.get("end")])
    return Sizes(whole, rows)


def expand(_: Attributes, value: Any, shape: Any) -> NDArray[Any]:
    """Spread a constant as `expand_as` does. One row stands for all, since they are alike."""
    first, *rest = entries_of(shape).tolist()
    if None in rest:
        raise Unsupported("works across rows")
    whole = np.broadcast_shapes(constant(value).shape, (1 if first is None else first, *rest))
    require_small(math.prod(whole), math.prod(whole))
    return np.broadcast_to(value, whole)


def _gather(attributes: Attributes, sizes: Any, indices: Any) -> Any:
    return _sizes(entries_of(sizes).take(constant(indices, "i"), attributes.get("axis", 0)))


def _slice(attributes: Attributes, sizes: Any, *given: Any) -> Any:
    names = ("starts", "ends", "axes", "steps")
    found = {n: constant(v, "i") for n, v in zip(names, given, strict=False) if v is not None}
    options, entries = {"steps": [1], **attributes, **found}, entries_of(sizes)
    if entries.ndim != 1 or options["steps"][0] != 1:
        raise Unsupported("slices a matrix of integers, or in steps")
    return _sizes(entries[options["starts"][0] : options["ends"][0]])


def _unsqueeze(attributes: Attributes, sizes: Any, axes: Any = None) -> Any:
    axes = attributes["axes"] if axes is None else constant(axes, "i").ravel().tolist()
    return _sizes(np.expand_dims(entries_of(sizes), tuple(axes)))


def _concatenate(attributes: Attributes, *parts: Any) -> Any:
    return _sizes(np.concatenate([entries_of(part) for part in parts], attributes["axis"]))


def _multiply(_: Attributes, left: Any, right: Any) -> Any:
    if max(constant(left, "i").ndim, constant(right, "i").ndim) > 1:
        raise Unsupported("multiplies matrices of integers")
    return np.asarray(left * right)


OPERATORS: dict[str, Callable[..., Any]] = {
    "Concat": _concatenate,
    "Gather": _gather,
    "Mul": _multiply,
    "Slice": _slice,
    "Unsqueeze": _unsqueeze,
}
