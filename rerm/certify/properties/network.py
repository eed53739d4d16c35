"""An affine network, as bounds on its outputs and a way to run it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, final

import numpy as np
from scipy import sparse

from rerm.models.linear import LinearModel, rounding_of, with_rounding
from rerm.models.scores import Scores
from rerm.numerics.arrays import Floats, Sparse
from rerm.proofs.properties.outputs import Outputs


@final
class TensorType(NamedTuple):
    """The shape of one row's input or output, and the name of its type, where they are known."""

    shape: tuple[int, ...] | None = None
    element_type: str | None = None


@final
@dataclass(frozen=True)
class Network:
    """If `run` only stands in for the original, a point must hold under any rounding."""

    outputs: Outputs
    run: Callable[[Floats], Floats]
    is_stand_in: bool
    tensors: tuple[TensorType, TensorType]  # of the input and the output

    @classmethod
    def of_model(cls, model: LinearModel) -> "Network":
        """Take each row of weights for an output, whatever the model then makes of them."""
        rounding = rounding_of(model)
        plain = with_rounding(LinearModel(model.coef, model.intercept), rounding)
        return cls(
            Outputs(Scores.of(plain).outputs(), rounding.precision),
            lambda x: plain.decision_function(x[None]).ravel(),
            is_stand_in=model._rounding is not None,
            tensors=(TensorType(model._input_shape), TensorType()),
        )

    @cached_property
    def variables(self) -> Sparse:
        """The matrix that takes x to (x, W x)."""
        same = sparse.eye_array(self.outputs.inputs, format="csr")
        return sparse.vstack([same, sparse.csr_array(self.outputs.W)], "csr")

    def doubt_at(self, x: Floats) -> Floats:
        """Bound how far the outputs of any other evaluation are from those of `run`."""
        return np.asarray(2 * (self.outputs.D @ np.abs(x) + self.outputs.e))
