"""Reading another tool's claims, one for each row."""

from typing import Any

import numpy as np
from scipy import sparse

from rerm.data.reading import per_row, read_numbers
from rerm.data.table import Table
from rerm.errors import InputError
from rerm.numerics.arrays import Floats, Mask


def read_flags(robust: Any, rows: int | Table) -> Mask:
    values = _per_row("robust", robust, rows)
    for row in np.flatnonzero((values != 0) & (values != 1))[:1]:
        raise InputError(
            f"robust is {values[row]:g} in row {row}. Give True or False for each row."
        )
    return np.asarray(values == 1)


def read_radii(radii: Any, rows: int | Table) -> Floats:
    count = len(rows) if isinstance(rows, Table) else rows
    values = _per_row("radii", np.full(count, radii) if np.isscalar(radii) else radii, rows)
    for row in np.flatnonzero(values < 0)[:1]:
        raise InputError(
            f"radii is {values[row]:g} in row {row}. Give at least 0, or NaN for no claim."
        )
    return values


def read_attacks(adversarial: Any, table: Table) -> tuple[Floats, np.dtype[Any]]:
    """Return the points, with rows of NaN for no claim, and the precision that they came in."""
    shape = len(table), table.features.count
    if adversarial is None:
        return np.broadcast_to(np.nan, shape), np.dtype(float)
    adversarial = table.order.fetch("adversarial", adversarial)
    given = adversarial.toarray() if sparse.issparse(adversarial) else adversarial
    Z, precision = read_numbers("adversarial", given)
    if Z.shape != shape:
        raise InputError(
            f"adversarial must have X's shape, {shape}, not {Z.shape}. Give a row of NaN where "
            "there is no attack."
        )
    names, columns = table.features.names, getattr(adversarial, "columns", None)
    if names is not None and columns is not None and tuple(columns) != names:
        order = table.features.align("adversarial", list(columns), np.arange(float(shape[1])))
        Z = Z[:, order.astype(np.intp)]
    for row in np.flatnonzero(~np.isfinite(Z).all(axis=1) & ~np.isnan(Z).all(axis=1))[:1]:
        feature = table.features.describe(int(np.argmin(np.isfinite(Z[row]))))
        raise InputError(
            f"adversarial has no finite value in row {row}, {feature}. Give all of an attack's "
            "values, or only NaN."
        )
    return Z, precision


def _per_row(name: str, given: Any, table: int | Table) -> Floats:
    given, rows = per_row(name, given, table)
    values, _ = read_numbers(name, given)
    if values.shape not in ((rows,), (rows, 1)):
        raise InputError(
            f"{name} must have shape ({rows},), one value per row of X, not {values.shape}."
        )
    return values.ravel()
