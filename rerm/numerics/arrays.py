"""Names for the array types."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.floating[Any]]
Indices: TypeAlias = NDArray[np.intp]
Mask: TypeAlias = NDArray[np.bool_]
Sparse: TypeAlias = Any  # a SciPy sparse array
Matrix: TypeAlias = Any  # `Floats` of two dimensions, or a CSR array
