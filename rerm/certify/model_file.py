"""Writing a model as JSON. `rerm.formats.models` reads it, and docs/models.md describes it."""

import json
import math
import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from rerm.errors import InputError
from rerm.files import atomic_write

if TYPE_CHECKING:
    from rerm.certify.model import LinearModel, Rounding

FORMAT = "rerm-model"
VERSION = 1
MOST_BYTES = 2**29  # of a model file in any format


def write_model(
    model: "LinearModel",
    precision: np.dtype[Any],
    rounding: "Rounding | None",
    path: str | os.PathLike[str],
) -> None:
    coef, intercept = model.coef, np.asarray(model.intercept)
    fields = {
        "format": FORMAT,
        "version": VERSION,
        "classes": plain_labels("class", model.classes),
        "feature_names": plain_labels("feature name", model.feature_names),
        "precision": precision.name,
        "intercept": intercept.tolist(),
        "coef": coef.tolist(),
    }
    if rounding is not None:
        fields["rounding"] = {
            "roundings": rounding.roundings,
            "follows_input": rounding.follows_input,
            "intercept_size": rounding.intercept_size.tolist(),
            "coef_size": rounding.coef_size.tolist(),
        }
    # Python writes the shortest digits that read back as the same float.
    lines = ",\n".join(f'  "{name}": {json.dumps(value)}' for name, value in fields.items())
    content = f"{{\n{lines}\n}}\n".encode()
    if len(content) > MOST_BYTES:
        raise InputError(
            f"The model would take {len(content) >> 20} MiB, and files over {MOST_BYTES >> 20} MiB "
            "cannot be loaded. Save its arrays with NumPy instead."
        )
    with atomic_write(path) as file:
        file.write(content)


def is_label(value: object) -> bool:
    """Say whether JSON holds this class or feature name as it is."""
    return isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value))


def plain_labels(kind: str, labels: Iterable[Any] | None) -> list[Any] | None:
    if labels is None:
        return None
    plain = [
        v.item() if isinstance(v, np.generic) and v.dtype.kind in "biufU" else v for v in labels
    ]
    for label in plain:
        if not is_label(label):
            raise InputError(
                f"The {kind} {label!r:.60} cannot be saved. Use text, numbers or booleans."
            )
    return plain
