"""Immutable copies of the per-feature arguments that sets take."""

import warnings
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any, final

import numpy as np

from rerm.data.features import Features
from rerm.data.messages import abbreviate
from rerm.data.reading import read_numbers
from rerm.data.tensors import flat_values
from rerm.errors import DeclarationWarning, InputError
from rerm.numerics.arrays import Floats, Indices, Mask


@final
@dataclass(frozen=True, repr=False)
class PerFeature:
    """A scalar, one value per position, values under `keys`, or an image of some `shape`."""

    values: float | tuple[float, ...]
    keys: tuple[Hashable, ...] | None = None
    shape: tuple[int, ...] | None = None

    @classmethod
    def read(cls, name: str, given: Any, *, nonnegative: bool = False) -> "PerFeature":
        if isinstance(given, PerFeature):
            return given
        keys = tuple(given.keys()) if hasattr(given, "keys") else None
        values, _ = read_numbers(name, [*given.values()] if isinstance(given, Mapping) else given)
        if values.ndim > 1 and keys is not None:
            raise InputError(
                f"{name} must be a number or one value per feature, not of shape {values.shape}."
            )
        usable = (values >= 0) & np.isfinite(values) if nonnegative else ~np.isnan(values)
        if not usable.all():
            wanted = "finite and at least 0" if nonnegative else "a number or infinite"
            raise InputError(f"{name} must be {wanted}, but it holds {values[~usable][0]}.")
        flat = float(values) if values.ndim == 0 else tuple(values.ravel().tolist())
        return cls(flat, keys, values.shape if values.ndim > 1 else None)

    def resolve(self, owner: str, features: Features, default: Any = None) -> Floats:
        """Return a value for each column of X. One that `keys` leave out gets `default`.

        That may be a value for each column, with NaN where there is none.
        """
        values, columns = np.array(self.values), features.columns
        if self.keys is not None:
            given = columns.align(owner, self.keys, values, np.nan)
            given = np.where(np.isnan(given), np.nan if default is None else default, given)
            constants = [*features.layout.constants] if features.layout else []
            given[constants] = np.where(np.isnan(given[constants]), 0.0, given[constants])
            for absent in map(columns.describe, np.flatnonzero(np.isnan(given))[:1]):
                raise InputError(f"{owner} has no value for {absent}. Give one for every feature.")
            return given
        if self.shape is not None:
            values = flat_values(owner, values.reshape(self.shape), features.image)
        elif features.image and values.shape == features.image.given[-1:] != (columns.count,):
            values = flat_values(owner, values, features.image)
        if values.shape not in ((), (columns.count,)):
            raise InputError(
                f"{owner} has {len(values)} values, but there are {columns.count} features."
            )
        return np.full(columns.count, values)

    def __repr__(self) -> str:
        if not isinstance(self.values, tuple):
            return repr(self.values).removesuffix(".0")
        if self.keys is None:
            return abbreviate(self.values)
        shown = repr(dict(zip(self.keys[:4], self.values, strict=False)))
        return shown if len(self.keys) <= 4 else shown[:-1] + ", ...}"


@final
@dataclass(frozen=True, repr=False)
class Selection:
    """Some features, by name or position."""

    keys: tuple[Hashable, ...]

    @classmethod
    def read(cls, given: Any) -> "Selection":
        if isinstance(given, Selection):
            return given
        if isinstance(given, range):
            return cls(tuple(given))
        several = isinstance(given, Iterable) and not isinstance(given, str)
        keys = [
            key.item() if isinstance(key, np.generic) else key
            for key in (given if several else [given])
        ]
        for key in () if _are_all(keys, int) else keys:
            if isinstance(key, bool):
                raise InputError(
                    "features must be names or positions, not booleans. "
                    "Pass np.flatnonzero(mask) for a mask."
                )
            if not isinstance(key, str | Integral | tuple):
                raise InputError(f"features must be names or whole positions, not {key!r:.60}.")
        if _looks_like_a_mask(given, keys):
            warnings.warn(
                f"The features {given!r:.60} look like a mask, but are taken as "
                f"{abbreviate(list(dict.fromkeys(keys)))}, whatever the mask says. List the "
                "features that you mean, as with np.flatnonzero(mask).",
                DeclarationWarning,
                stacklevel=3,
            )
        return cls(tuple(keys))

    def resolve(self, owner: str, features: Features) -> Indices:
        """Return the sorted features, each once. A categorical column has several."""
        if features.layout is None:
            return np.flatnonzero(_named_columns(owner, self.keys, features))
        columns = _named_columns(owner, self.whole_columns(features), features.columns)
        chosen = features.spread(columns, False)
        pairs: list[Any] = [key for key in self.keys if features.is_level_key(key)]
        for column, level in pairs:
            position = features.columns.positions(owner, [column])[0]
            chosen[features.level(owner, position, level)] = True
        return np.flatnonzero(chosen)

    def whole_columns(self, features: Features) -> tuple[Hashable, ...]:
        """Return the keys that do not name a single level."""
        return tuple(key for key in self.keys if not features.is_level_key(key))

    def __repr__(self) -> str:
        return abbreviate(self.keys)


def _named_columns(owner: str, keys: tuple[Any, ...], columns: Features) -> Mask:
    count = columns.count
    # Only a label that is not text could make a position ambiguous.
    are_positions = _are_all(keys, int) and _are_all(columns.names or (), str)
    are_valid = are_positions and -count <= min(keys, default=0) <= max(keys, default=0) < count
    chosen = np.zeros(count, dtype=bool)
    chosen[np.array(keys, np.intp) if are_valid else columns.positions(owner, keys)] = True
    return chosen


def _are_all(items: Iterable[object], kind: type) -> bool:
    """Say whether all are of exactly this type, far more quickly than `isinstance` can."""
    return set(map(type, items)) <= {kind}


def _looks_like_a_mask(given: Any, keys: list[Hashable]) -> bool:
    """Spot repeats of 0 and 1, or of what `~` makes of them, and a dict with a false value."""
    if isinstance(given, Mapping):
        return any(isinstance(v, Integral | np.bool_) and not v for v in given.values())
    return len(set(keys)) < len(keys) and (set(keys) <= {0, 1} or set(keys) <= {-1, -2})
