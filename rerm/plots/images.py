"""An image beside the worst that the adversary can make of it."""

import math
from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray
from scipy import sparse

from rerm import Certificate, ImageTransforms, InputError, certify_model
from rerm.data.containers import names_of
from rerm.data.tensors import ImageLayout, Shape, flat_rows
from rerm.numerics.arrays import Floats
from rerm.plots.canvas import escaped, given_axes, new_figure
from rerm.plots.reading import dense, plain_labels, read_classes, scores_of, shape_of
from rerm.runtime.cluster import is_dask
from rerm.sets.base import Threat


def plot_attack(
    model: Any,
    X: Any,
    y: Any,
    threat: Threat,
    *,
    row: int,
    shape: Iterable[int],
    axes: Any = None,
) -> NDArray[Any]:
    """Certify one row, and draw it as an image, its worst point, and the change between them.

    The two images share one scale. The second is called an attack only if the row is attacked.

    Parameters
    ----------
    model, X, y, threat
        As for `certify_model`.
    row : int
        A position in X.
    shape : (height, width) or (height, width, channels)
        As for `ImageTransforms`, with 1 or 3 channels. X may have its channels first.
    axes : three Matplotlib Axes, optional

    Returns
    -------
    ndarray of Axes, of shape (3,)
    """
    count, features = shape_of(flat_rows(X)[0])
    sides = _read_shape(shape, features)
    if not isinstance(row, Integral) or isinstance(row, bool) or not -count <= row < count:
        raise InputError(f"row must be a position in X, from 0 to {count - 1}, not {row!r:.60}.")
    classes, positions = read_classes(plain_labels(model, y), count)
    lone, label = _take(X, row), classes[positions[row]]
    certificate = certify_model(model, lone, [label], threat)
    points, image = np.concatenate([dense(lone), certificate.adversarial]), certificate._image
    points = points if image is None else image.flattened(points)
    grid = new_figure(8, 2.9).subplots(1, 3) if axes is None else given_axes(axes, (3,), "in a row")
    _draw_images(grid, _pictures(points, image, sides))
    before, after = _predictions(model, points, classes, names_of(X))
    grid[0].set_title(f"Row {row % count}, class {escaped(label)}\n{before}", fontsize="medium")
    grid[1].set_title(f"{_verdict(certificate)}\n{after}", fontsize="medium")
    return np.asarray(grid)


def _pictures(points: Floats, image: ImageLayout | None, sides: Shape) -> Floats:
    """Return flat points as images with their channels last."""
    own = sides if image is None else image.shape
    return np.asarray(ImageLayout.of("shape", sides, own, "X or the model").restored(points))


def _read_shape(shape: Iterable[int], features: int) -> tuple[int, ...]:
    sides = ImageTransforms(shape).shape
    if math.prod(sides) != features or sides[2:] not in ((), (1,), (3,)):
        raise InputError(
            f"shape={sides} does not make a picture of {features} features. Give (height, width), "
            "or (height, width, 3) for colour."
        )
    return sides if sides[2:] == (3,) else sides[:2]


def _take(X: Any, row: int) -> Any:
    """Keep the names and the precision, on which a verdict depends."""
    if hasattr(X, "iloc"):
        return X.iloc[[row]]
    if is_dask(X):
        return X[[row]].compute()
    return (sparse.csr_array(X) if sparse.issparse(X) else np.asarray(X))[[row]]


def _draw_images(grid: NDArray[Any], images: Floats) -> None:
    low, span = images.min(), np.ptp(images) or 1.0
    for ax, image in zip(grid, images, strict=False):
        ax.imshow((image - low) / span, cmap="gray_r", vmin=0, vmax=1, interpolation="nearest")
    _draw_change(grid[2], images[1] - images[0])
    for ax in grid:
        ax.set(xticks=[], yticks=[])


def _draw_change(ax: Axes, change: Floats) -> None:
    title = "Change"
    if change.ndim == 3:  # a mean over the channels could cancel
        largest = np.abs(change).argmax(axis=2, keepdims=True)
        change, title = np.take_along_axis(change, largest, 2)[..., 0], "Largest channel's change"
    reach = float(np.abs(change).max()) or 1.0
    shown = ax.imshow(change, cmap="PuOr_r", vmin=-reach, vmax=reach, interpolation="nearest")
    ax.figure.colorbar(shown, cax=ax.inset_axes((1.05, 0, 0.06, 1)))
    ax.set_title(title, fontsize="medium")


def _predictions(model: Any, points: Floats, labels: list[Any], names: Any) -> list[str]:
    scores, classes = scores_of(model, points, names)
    if classes == [0, 1] and -1 in labels:  # a model without classes takes either spelling
        classes = [-1, 1]
    is_tie = (scores == scores.max(axis=1, keepdims=True)).sum(axis=1) > 1
    return [
        "a tie" if tie else f"predicted {escaped(classes[winner])}"
        for tie, winner in zip(is_tie, scores.argmax(axis=1), strict=True)
    ]


def _verdict(certificate: Certificate) -> str:
    if certificate.unknown[0]:
        return "Unknown: the worst point found"
    note = "" if certificate.checked[0] else " (unchecked)"
    return f"Attack{note}" if certificate.attacked[0] else f"Robust{note}: its worst point"
