"""The answer to a property, and VNN-COMP's format for it."""

import decimal
import os
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Literal, final

import numpy as np

from rerm.certify.properties.points import Point
from rerm.certify.properties.search import Answer
from rerm.compatibility import public
from rerm.formats.vnnlib.declarations import Declarations
from rerm.numerics.arrays import Floats
from rerm.runtime.files import atomic_write

_ROUNDED_DIGITS = 40  # of a number whose decimal never ends


@public
@final
@dataclass(frozen=True, eq=False)
class PropertyResult:
    """The answer of `verify_property`.

    Attributes
    ----------
    status : {"unsat", "sat", "unknown"}
        "unsat" is proven, both in real arithmetic and for the network's own rounding.
    counterexample : array of shape (n_inputs,), or None
        For "sat", the flattened input that meets the assertions.
    outputs : array of shape (n_outputs,), or None
        What the network gives for it.
    reason : str
        Why the status is "unknown". It also tells of bounds that contradict each other, and of
        inputs in a counterexample that the network, or `text`, must round.
    text : str
        The content of VNN-COMP's result file.
    """

    status: Literal["unsat", "sat", "unknown"]
    counterexample: Floats | None = field(repr=False)
    outputs: Floats | None
    reason: str
    text: str = field(repr=False)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write VNN-COMP's result file, whole or not at all."""
        with atomic_write(path) as file:
            file.write(self.text.encode())


def result_of(answer: Answer, declarations: Declarations) -> PropertyResult:
    status = "unknown" if answer.status == "timeout" else answer.status
    if (point := answer.point) is None:
        return PropertyResult(status, None, None, answer.reason, f"{answer.status}\n")
    values, reason = np.array(point.values), ""
    if pinned := sorted(point.unrounded):
        values[pinned] = [float(point[j]) for j in pinned]
        reason = (
            f"The constraints pin {len(pinned):,} input(s), the first being number {pinned[0]}, to "
            "values that the network's input type lacks. The counterexample has those values, and "
            "its outputs are the network's once they are rounded."
        )
    if endless := [j for j in pinned if not _is_decimal(point[j])]:
        reason += (
            f" The result as written is not exact: input {endless[0]} has "
            f"no finite decimal, so any such input is given to {_ROUNDED_DIGITS} digits."
        )
    x, y = np.split(values, [declarations.inputs])
    return PropertyResult(status, x, y, reason, f"sat\n{_assignment(point, declarations)}\n")


def _is_decimal(value: Fraction) -> bool:
    """Say whether it can be written with finitely many digits."""
    return pow(10, value.denominator.bit_length(), value.denominator) == 0


def _as_decimal(value: Fraction) -> decimal.Decimal:
    top, bottom = value.as_integer_ratio()
    digits = top.bit_length() + bottom.bit_length() if _is_decimal(value) else _ROUNDED_DIGITS
    return decimal.Context(prec=digits).divide(top, bottom)


def _assignment(point: Point, declarations: Declarations) -> str:
    """Write each number in full, so that it meets the constraints however exactly it is read."""
    exact = [decimal.Decimal(value) for value in point.values]
    for j, value in point.unrounded.items():
        exact[j] = _as_decimal(value)
    numbers = [text if "." in (text := f"{value:f}") else f"{text}.0" for value in exact]
    if not declarations.tensors:
        names = {position: name for name, position in declarations.scalars.items()}
        return "(" + "\n ".join(f"({names[j]} {text})" for j, text in enumerate(numbers)) + ")"
    lines = []
    for name, tensor in declarations.tensors.items():
        lines.append(f"{name} {tensor.element_type} [{','.join(map(str, tensor.shape))}]")
        lines += numbers[tensor.start : tensor.start + tensor.size]
    return "\n".join(lines)
