"""Arithmetic that a formula does in a column's own integer type, where it may wrap around."""

import ast
from typing import Any, TypeAlias

import numpy as np

IntegerSteps: TypeAlias = list[tuple[ast.operator, int]]  # each with its operand, innermost first


def largest_safe(steps: IntegerSteps, kind: np.dtype[Any]) -> float:
    """Return a size up to which no integer of a type wraps around. It is 0 if none is known."""
    # NumPy takes the power of a boolean in int8, and a point may come in int64 in place of uint64.
    size = float(min(np.iinfo(np.int8 if kind.kind == "b" else kind).max, 2**63))
    for operator, number in reversed(steps):
        match operator:
            case ast.Sub() if kind.kind == "u":
                return 0.0
            case ast.Add() | ast.Sub():
                size = max(size - number, 0.0)
            case ast.Mult():
                size /= number
            case _:
                size = min(size, size ** (1 / number))
    return size * (1 - 1e-9)  # for the rounding of these few operations
