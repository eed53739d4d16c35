"""Labels that come as a column for each class, with a 1 in the row's own."""

from collections.abc import Hashable, Sequence
from numbers import Integral
from typing import Any

import numpy as np
from scipy import sparse

from rerm.data.containers import names_of
from rerm.data.messages import abbreviate
from rerm.data.reading import read_numbers
from rerm.errors import InputError

_REMEDY = "Pass the labels themselves, one for each row."


def is_one_hot(y: Any) -> bool:
    """Say whether y has several columns. A single column always holds the labels themselves."""
    shape = np.asarray(y, dtype=object).shape if isinstance(y, list | tuple) else None
    shape = getattr(y, "shape", ()) if shape is None else shape
    return len(shape) == 2 and shape[1] > 1


def plain_labels_of(y: Any, classes: Sequence[Hashable] | None = None) -> Any:
    """Return the labels that a one-hot y stands for, and any other y as it is.

    Without `classes`, they are the names of its columns, or else their positions.
    """
    if not is_one_hot(y):
        return y
    names = names_of(y)
    flags, _ = read_numbers("y", y.toarray() if sparse.issparse(y) else y, names)
    is_label = ((flags == 0) | (flags == 1)).all(axis=1) & (flags.sum(axis=1) == 1)
    for row in np.flatnonzero(~is_label)[:1]:
        raise InputError(
            f"y has {flags.shape[1]} columns, but row {row} is {abbreviate(flags[row].tolist())}, "
            f"which is not one 1 among zeros. {_REMEDY}"
        )
    if names is None or (names == tuple(range(len(names))) and bool not in map(type, names)):
        labels = _by_position(flags.shape[1], classes)
    else:
        labels = list(names) if classes is None else [_by_name(name, classes) for name in names]
    if len(set(labels)) < len(labels):
        raise InputError(f"y has two columns for one class, among {abbreviate(labels)}. {_REMEDY}")
    is_mixed = len(set(map(type, labels))) > 1
    return np.array(labels, dtype=object if is_mixed else None)[flags.argmax(axis=1)]


def _by_position(count: int, classes: Sequence[Any] | None) -> list[Any]:
    if classes is None or (count > len(classes) and set(classes) <= set(range(count))):
        return list(range(count))  # as for a model of two digits, on labels for all ten
    if count != len(classes):
        raise InputError(
            f"y has {count} one-hot columns, but the model has {len(classes)} classes, "
            f"{abbreviate(classes)}. {_REMEDY}"
        )
    # Encoders sort the labels, and scores come in the model's order. Either could be meant.
    if list(classes) != sorted(classes, key=lambda label: (isinstance(label, str), label)):
        raise InputError(
            f"y is one-hot, but the model's classes, {abbreviate(classes)}, are not in sorted "
            f"order, so it is not plain which column is which. {_REMEDY}"
        )
    return list(classes)


def _by_name(name: Hashable, classes: Sequence[Hashable]) -> Hashable:
    """Return the class that a column is named for, perhaps after a prefix as in `get_dummies`."""
    if name in classes:
        return name
    found = [label for label in classes if f"_{name}".endswith(f"_{label}")]
    if found:
        return max(found, key=lambda label: len(str(label)))
    if isinstance(name, Integral):
        return name  # it is refused with the other labels, if any row has it
    raise InputError(
        f"y has the column {name!r}, which names none of the model's classes, "
        f"{abbreviate(classes)}. Name its columns so, or pass y.to_numpy() to go by position."
    )
