"""The one place that imports Numba."""

from collections.abc import Callable
from typing import ParamSpec, TypeVar, cast

import numba

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def compiled(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Compile `function` at its first call, and keep the machine code on disk."""
    # Sums may be reordered, so that they vectorise. Full fastmath would assume that p is finite.
    decorate = numba.njit(
        cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract"}
    )
    return cast(Callable[_Arguments, _Result], decorate(function))
