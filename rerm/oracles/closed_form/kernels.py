"""A compiled pass over one dense float64 block. See `Storage.is_huge`."""

from rerm.numerics.arrays import Floats
from rerm.runtime.compiler import compiled, compiled_as_written


@compiled_as_written
def _move_limit(x: float, step: float, edge: float, slope: float) -> float:
    """Return one of `box_ball.move_limits`. Its difference may cancel, so it is not reordered."""
    return min(step, edge + slope * x)


@compiled
def corner_supports(vectors: Floats, X: Floats, along: Floats, against: Floats) -> None:
    """Write ⟨rates, move_limits(x)⟩ for two corners of a box, to `along` and to `against`.

    The rows of `vectors` are the rates, and then the step, edge and slope of each corner.
    """
    half = (len(X) + 1) // 2
    for i in range(half):
        # Two rows share each load of the vectors. They are far apart, so that the processor sees
        # two steady streams to fetch ahead, and not one that jumps to and fro.
        k = min(i + half, len(X) - 1)
        along_i = against_i = along_k = against_k = 0.0
        for j in range(X.shape[1]):
            rate, step, edge, slope = vectors[0, j], vectors[1, j], vectors[2, j], vectors[3, j]
            along_i += rate * _move_limit(X[i, j], step, edge, slope)
            along_k += rate * _move_limit(X[k, j], step, edge, slope)
            step, edge, slope = vectors[4, j], vectors[5, j], vectors[6, j]
            against_i += rate * _move_limit(X[i, j], step, edge, slope)
            against_k += rate * _move_limit(X[k, j], step, edge, slope)
        along[i], against[i], along[k], against[k] = along_i, against_i, along_k, against_k
