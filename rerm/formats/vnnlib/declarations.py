"""A property's variables: X_0, X_1, ... in VNN-LIB 1.0, and tensors in 2.0."""

import math
import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple, final

from rerm.certify.properties.network import TensorType
from rerm.errors import FormatError

_SCALAR = re.compile(r"([XY])_(0|[1-9][0-9]{0,11})")
_INDICES = re.compile(r"\[\s*([0-9]{1,12}(?:\s*,\s*[0-9]{1,12})*)?\s*\]")
_ELEMENT_TYPES = ("real", "float16", "float32", "float64")


@final
class Tensor(NamedTuple):
    start: int
    shape: tuple[int, ...]
    element_type: str

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@final
@dataclass(frozen=True)
class Declarations:
    """The names of a network's `inputs` and `outputs`, which are numbered in that order."""

    inputs: int
    outputs: int
    scalars: dict[str, int] = field(default_factory=dict)
    tensors: dict[str, Tensor] = field(default_factory=dict)

    def declare_scalar(self, name: Any, sort: Any) -> None:
        if not isinstance(name, str) or not (match := _SCALAR.fullmatch(name)) or sort != "Real":
            raise FormatError("Variables must be Real, and named X_0, X_1, ... and Y_0, Y_1, ...")
        self.scalars[name] = int(match[2]) + (self.inputs if match[1] == "Y" else 0)

    def declare_network(self, parts: list[Any]) -> None:
        kinds = [part[0] if isinstance(part, list) and part else None for part in parts]
        if self.tensors or kinds != ["declare-input", "declare-output"]:
            raise FormatError("Only one network, with one input and then one output, is read.")
        for start, (_, *words) in zip((0, self.inputs), parts, strict=True):
            words = re.sub(r"\s*\[.*", "", text := " ".join(map(str, words))).split()
            name, element_type = [*words, "", ""][:2]
            if (
                len(words) != 2
                or element_type.lower() not in _ELEMENT_TYPES
                or name in self.tensors
            ):
                raise FormatError("Declare each tensor as in (declare-input X float32 [1, 784]).")
            self.tensors[name] = Tensor(start, _indices(text[text.find("[") :]), element_type)

    def require_complete(self) -> None:
        """Refuse variables that are not exactly the network's."""
        sizes = [tensor.size for tensor in self.tensors.values()]
        counts = [sum(name[0] == letter for name in self.scalars) for letter in "XY"]
        if sizes and self.scalars:
            raise FormatError("It declares both a network and constants. Keep one of the two.")
        if (found := sizes or counts) != [self.inputs, self.outputs]:
            raise FormatError(
                f"It declares {found[0]:,} input(s) and {found[1]:,} output(s), but the network "
                f"has {self.inputs:,} and {self.outputs:,}. Check that the two belong together."
            )
        for letter, count in zip("XY", counts, strict=True):
            for name in (f"{letter}_{j}" for j in range(count)):
                if name not in self.scalars:
                    raise FormatError(f"It does not declare {name}. Number the variables from 0.")

    def require_types(self, own: tuple[TensorType, TensorType]) -> None:
        """Refuse tensors whose entries would be other ones, or other numbers, in the network."""
        for (name, tensor), (shape, element_type) in zip(self.tensors.items(), own, strict=False):
            sides = _long_axes(tensor.shape)
            if shape is not None and len(sides) > 1 and sides != _long_axes(shape):
                raise FormatError(
                    f"It declares {name:.60} with the shape {list(tensor.shape)}, but the "
                    f"network's is {list(shape)} for one row. Declare and index it in that shape."
                )
            if element_type and tensor.element_type.lower() not in ("real", element_type):
                raise FormatError(
                    f"It declares {name:.60} as {tensor.element_type}, but the network's is "
                    f"{element_type}. Declare it so, or as real."
                )

    def position_of(self, word: str) -> int:
        if (position := self.scalars.get(word)) is not None:
            return position
        name, bracket, rest = word.partition("[")
        if (tensor := self.tensors.get(name)) is None:
            raise FormatError(f"{word!r:.60} is neither a decimal number nor a declared variable.")
        indices, position = _indices(bracket + rest or "[]"), 0
        if len(indices) != len(tensor.shape) or any(map(int.__ge__, indices, tensor.shape)):
            raise FormatError(f"{word:.60} is not an entry of the shape {list(tensor.shape)}.")
        for index, length in zip(indices, tensor.shape, strict=True):
            position = position * length + index
        return tensor.start + position


def _long_axes(shape: tuple[int, ...]) -> list[int]:
    return [length for length in shape if length != 1]


def _indices(word: str) -> tuple[int, ...]:
    if not (match := _INDICES.fullmatch(word)):
        raise FormatError(f"{word!r:.60} is not a list of whole numbers, such as [0, 3].")
    return tuple(map(int, match[1].split(","))) if match[1] else ()
