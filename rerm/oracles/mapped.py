"""What a declared set may do on a table whose model is not affine in every column."""

import warnings
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from typing import final

import numpy as np

from rerm.data.cells import is_number
from rerm.data.features import Features
from rerm.data.messages import abbreviate
from rerm.errors import DeclarationError, DeclarationWarning
from rerm.numerics.arrays import Floats, Mask
from rerm.oracles.canonical.recognition import Structure
from rerm.oracles.canonical.separable.form import separable_form
from rerm.oracles.distance import Nearest
from rerm.oracles.interface import BatchOracle, Cut, ExportedPiece, Route
from rerm.oracles.query import Query
from rerm.oracles.results import OracleResult
from rerm.proofs.kinds import Proof


def require_additive(threat: object, features: Features, may_move: Mask) -> None:
    """Refuse a threat that may move a column which the model is not known to be additive in."""
    steps = {} if features.layout is None else features.layout.not_additive
    for column, step in steps.items():
        if may_move[features.span(column)].any():
            _require_plain_levels(threat, features, column)
            raise DeclarationError(
                f"{threat!r} may move {features.columns.describe(column)}, but the model is not a "
                f"sum of one-column functions there, because of {step}. If the adversary cannot "
                f"change it, say so with {_frozen(features, sorted(steps))}. Otherwise refit the "
                "model without that step."
            )


def _require_plain_levels(threat: object, features: Features, column: int) -> None:
    """Explain that an encoder is opaque only because its levels are objects, as `pd.cut` gives."""
    assert features.layout is not None
    for level in features.layout.columns[column].levels or ():
        if not (isinstance(level, str) or is_number(level)):
            raise DeclarationError(
                f"{threat!r} may move {features.columns.describe(column)}, which holds "
                f"{level!r:.60}. Only text and numbers can be levels. Convert the column with "
                f"astype(str) and refit the model, or add {_frozen(features, [column])}."
            )


def warn_of_moves_between_levels(structure: Structure) -> None:
    """Warn if booleans, or codes that an encoder reads, may move like any real number."""
    features, whole = structure.declaration.features, structure.declaration.whole
    if (layout := features.layout) is None:
        return
    is_real, known = structure.box.may_move & ~whole, layout.numeric_levels

    def moving(columns: Iterable[int]) -> dict[Hashable, int]:
        chosen = (j for j in sorted(columns) if is_real[features.span(j)].any())
        return {j if layout.names is None else layout.names[j]: j for j in chosen}

    if codes := moving(known):
        levels = np.array([level for j in codes.values() for level in known[j]], dtype=float)
        are_whole = bool((levels == np.rint(levels)).all())
        warnings.warn(
            f"The model's encoder reads {abbreviate([*codes])} as levels, but the threat may move "
            "such a column to any real number nearby, which is no level. To allow a switch to any "
            'level, pass it with astype("category"), or with --categorical on the command line.'
            + f" To move it in whole steps, add `& Integer({[*codes]})`."
            * are_whole,
            DeclarationWarning,
            stacklevel=2,
        )
    if flags := [*moving(layout.booleans)]:
        warnings.warn(
            f"X holds booleans in {abbreviate(flags)}, but the threat may move them like any real "
            f"number. To keep them true or false, add `& Integer({flags}) & "
            f"Bounds({dict.fromkeys(flags, 0)}, {dict.fromkeys(flags, 1)})`.",
            DeclarationWarning,
            stacklevel=2,
        )


def moving_curve(features: Features, steps: Floats) -> int | None:
    """Return the first feature that may move and that the model is not affine in, if any."""
    if features.layout is None or (feature_map := features.layout.feature_map) is None:
        return None
    return next(map(int, feature_map.moving_sources(steps)), None)


def not_separable_error(structure: Structure, source: int, solver: str | None) -> DeclarationError:
    """Explain why no route can minimise over a moving curve."""
    declaration = structure.declaration
    features = declaration.features
    start = f"The model is not affine in {features.describe(source)}, which the threat may move."
    if solver is not None:
        return DeclarationError(f"{start} No solver takes that, so leave out solver={solver!r}.")
    alone = (
        f"{clause} is not"
        for clause in structure.other_clauses
        if separable_form(replace(structure, other_clauses=(clause,))) is None
    )
    cause = next(alone, "its constraints that span several columns are too many")
    return DeclarationError(
        f"{start} That takes a threat made of sums of one-column terms, but {cause}. Use such "
        "terms, as in a weighted ℓ1 or ℓ2 budget. Or leave that constraint out, which only "
        "enlarges the set, so that a robust verdict still holds. Or list the points in a PointSet."
    )


def _frozen(features: Features, columns: list[int]) -> str:
    names = features.columns.names
    return f"`& Frozen({columns if names is None else [names[column] for column in columns]})`"


def ignoring_images(route: Route, features: Features) -> Route:
    """Return the route, with a point's membership left to the features that its images follow."""
    if features.layout is None or features.layout.feature_map is None:
        return route
    return replace(route, oracle_for=lambda table: _MappedOracle(route.oracle_for(table)))


@final
class _MappedOracle(BatchOracle):
    """A declaration's box freezes the images, so a point is tested with those of x."""

    def __init__(self, inner: BatchOracle) -> None:
        super().__init__(inner.table)
        layout = self.table.features.layout
        assert layout is not None and layout.feature_map is not None  # noqa: PT018
        self._inner, self._map = inner, layout.feature_map

    def contains(self, z: Floats) -> bool:
        return self._inner.contains(self._with_images_of_x(z))

    def member_near(self, z: Floats, allowance: Floats) -> Floats | None:
        found = self._inner.member_near(given := self._with_images_of_x(z), allowance)
        if found is None or found is given:
            return None if found is None else z
        X = self.table.dense(slice(0, 1))
        return np.asarray(self._map.update(self._with_images_of_x(found)[None], X)[0])

    def nearest(self, z: Floats) -> Nearest:
        found, X = self._inner.nearest(self._with_images_of_x(z)), self.table.dense(slice(0, 1))
        return found._replace(point=self._map.update(found.point[None].copy(), X)[0])

    def _with_images_of_x(self, z: Floats) -> Floats:
        return self._map.with_images_of(self.table.dense(slice(0, 1))[0], z)

    def minimize(self, query: Query) -> OracleResult:
        return self._inner.minimize(query)

    def cheapest(self, query: Query) -> Floats:
        return self._inner.cheapest(query)

    def project(self, z: Floats) -> Floats:
        return self._inner.project(z)

    def separate(self, z: Floats) -> Cut | None:
        return self._inner.separate(z)

    def pieces(self, proofs: Sequence[Proof]) -> list[ExportedPiece]:
        return self._inner.pieces(proofs)

    def lower_bounds(self, C: Floats, direction_error: Floats) -> tuple[Floats, Floats] | None:
        return self._inner.lower_bounds(C, direction_error)

    def unlimited(self) -> Mask:
        return self._inner.unlimited()
