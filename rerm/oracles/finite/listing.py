"""Working out the points of a finite set."""

import itertools
from dataclasses import replace
from functools import lru_cache

import numpy as np
from scipy import sparse, special

from rerm.data.named_array import named_row
from rerm.data.table import Table
from rerm.numerics.arrays import Floats, Indices, Sparse
from rerm.oracles.finite.encoding import encoded_points
from rerm.oracles.user_function import UserFunction
from rerm.sets.budgets import ListedWithinBudget
from rerm.sets.finite import ImageTransforms, ListedSet, PointSet


def list_points(threat: ListedSet, table: Table) -> tuple[Table, Indices]:
    """Return the points of each row in turn, x first, and the row that each belongs to."""
    if isinstance(threat, ListedWithinBudget):
        listed, owners = list_points(threat.listed, table)
        X, Z = table.dense(owners), listed.dense(slice(None))
        kept = np.flatnonzero(threat.affords(X, Z) | (X == Z).all(axis=1))
        return listed.take(kept), owners[kept]
    if isinstance(threat, PointSet):
        each = [_call_point_set(threat, table, row) for row in range(len(table))]
        Z, owners = np.vstack(each), np.repeat(np.arange(len(table)), [*map(len, each)])
    else:
        assert isinstance(threat, ImageTransforms)
        X = table.dense(slice(None))
        X = np.where(table.features.missing_cells(X), np.nan, X)
        image, visible = threat._image(table.features), X[:, : table.features.visible]
        Z = _transform_images(threat, image.restored(visible).reshape(len(X), -1))
        Z = image.flattened(Z.reshape(len(Z), *threat.shape))
        owners = np.repeat(np.arange(len(table)), len(Z) // len(table))
    if table.features.layout is not None:
        Z = encoded_points(threat, table, owners, Z)
    numbers = None if table.numbers is None else table.numbers[owners]
    return replace(table.with_values(Z), numbers=numbers), owners


def _call_point_set(threat: PointSet, table: Table, row: int) -> Floats:
    function = UserFunction(threat, threat.points, table, row)
    named = named_row(function.row, table.features)
    x, returned = np.asarray(named), function(named)
    listed = function.numbers(returned, allows_nan=bool(np.isnan(x).any()))
    if listed.shape == (0,):
        return x[None]
    if listed.ndim != 2 or listed.shape[1] != len(x):
        raise function.error(
            f"returned shape {listed.shape}. Return one point a row, in shape (k, {len(x)})."
            + " Like x, a point has an entry for each level."
            * table.features.is_categorical.any().item()
        )
    return np.vstack([x, listed])


def _transform_images(images: ImageTransforms, X: Floats) -> Floats:
    # The fill is one more pixel, which everything outside the image reads.
    pixels = np.column_stack([X, np.full(len(X), images.fill)])
    Z = np.ascontiguousarray(pixels @ _stacked_operators(images).T).reshape(len(X), -1, X.shape[1])
    # Rounding must not take a pixel out of the valid range that a later set may declare.
    np.clip(Z, pixels.min(axis=1)[:, None, None], pixels.max(axis=1)[:, None, None], out=Z)
    return Z.reshape(-1, X.shape[1])


@lru_cache(maxsize=2)
def _stacked_operators(images: ImageTransforms) -> Sparse:
    """Stack the operator of every transform. Each shard of the rows asks for them anew."""
    farthest = min(images.max_shift, max(images.shape[:2]))  # beyond it, there is only fill
    steps = sorted(range(-farthest, farthest + 1), key=abs)
    moves = itertools.product(dict.fromkeys((0.0, *images.angles)), steps, steps)
    stacked = sparse.vstack([_operator(images.shape, *move) for move in moves], format="csr")
    stacked.eliminate_zeros()
    return stacked


def _operator(shape: tuple[int, ...], angle: float, down: int, right: int) -> Sparse:
    """Return the weights with which each new pixel reads the old ones and the fill."""
    height, width, channels = (*shape, 1)[:3]
    row, column, channel = np.indices((height, width, channels)).reshape(3, -1)
    v, u = row - down - (height - 1) / 2, column - right - (width - 1) / 2
    shown = (np.abs(v) < height / 2) & (np.abs(u) < width / 2)
    cos, sin = special.cosdg(angle), special.sindg(angle)  # exact at right angles
    source = np.array([cos * v + sin * u + (height - 1) / 2, cos * u - sin * v + (width - 1) / 2])
    corners = np.floor(source) + np.array([[0, 0], [0, 1], [1, 0], [1, 1]])[:, :, None]
    weights = (1 - np.abs(corners - source)).prod(axis=1)
    i, j = corners.astype(np.intp).swapaxes(0, 1)
    inside = shown & (i >= 0) & (i < height) & (j >= 0) & (j < width)
    count = len(row)
    read = np.where(inside, (i * width + j) * channels + channel, count)
    # Four weights on the fill would add up to 1 only roughly.
    weights[:, ~inside.any(axis=0)] = np.eye(4, 1)
    entries = weights.ravel(), (np.tile(np.arange(count), 4), read.ravel())
    return sparse.csr_array(entries, shape=(count, count + 1))
