"""What `find_separator` returns, and how it shows in a notebook."""

from dataclasses import dataclass
from typing import Any, Literal, final

import numpy as np

from rerm.certify.certificate import Certificate
from rerm.certify.display import html_table
from rerm.compatibility import public
from rerm.models.additive_model import AdditiveModel
from rerm.models.linear import LinearModel
from rerm.numerics.arrays import Floats, Indices

_MOST_ROWS, _MOST_COLUMNS = 8, 6  # of an HTML table


@public
@final
@dataclass(frozen=True, eq=False, kw_only=True)
class Witness:
    """Allowed points that no halfspace can separate: their weighted, signed sum vanishes.

    On a black-box set, it is your oracle's word that the points are allowed, to within its `tol`.

    Attributes
    ----------
    rows : ndarray of shape (k,)
        The row of X that each point is a perturbation of.
    points : ndarray of shape (k, n_features)
        In X's own units. They are a DataFrame if X is one with text in it.
    images : ndarray of shape (k, n_outputs), or None
        With a feature map, its outputs at the points. It is their sum that vanishes.
    weights : ndarray of shape (k,)
        Positive, and adding up to 1. A point's sign is + for the second class and − for the first.
    margin_bound : float
        No halfspace has a larger ℓ2 margin on standardised features, the intercept being one more
        weight. It is the length of the sum, with its rounding error.
    """

    rows: Indices
    points: Floats
    weights: Floats
    margin_bound: float
    images: Floats | None = None

    def _repr_html_(self) -> str:
        points = self.points if self.images is None else self.images
        heaviest = np.argsort(-self.weights, kind="stable")[:_MOST_ROWS]
        rows = [
            (self.rows[k], f"{self.weights[k]:.4g}", _point(points[k].ravel())) for k in heaviest
        ]
        caption = f"Witness: no standardised margin is above {self.margin_bound:.2g}"
        caption += _omission(len(self.rows), "heaviest", "points")
        return html_table(
            caption, ("row", "weight", "point" if self.images is None else "image"), rows
        )


@public
@final
@dataclass(frozen=True, eq=False, kw_only=True)
class Round:
    """One halfspace that a method tried, and the points that the adversary found against it.

    With a feature map, the features here are its outputs.

    Attributes
    ----------
    coef : ndarray of shape (n_features,)
    intercept : float
    rows, points : ndarrays of shape (k,) and (k, n_features)
        The adversarial points that became constraints, and the rows that they came from.
    widening : bool
        Whether a separator was already known, and `max_margin` was at work.
    margin, margin_bound : float
        The oracle's lower bound on this direction's best worst-case margin (−∞ if it was not
        asked), and the most that any halfspace can have. Both are on standardised features, or in
        the units of X while `widening`.
    ellipsoid : ndarray of shape (n_features + 1, n_features + 1), or None
        For the ellipsoid method on up to 15 features: F such that the halfspaces still in question
        at the start of this round are (coef, intercept) + F @ u with ‖u‖₂ <= 1.
    """

    coef: Floats
    intercept: float
    rows: Indices
    points: Floats
    widening: bool
    margin: float
    margin_bound: float
    ellipsoid: Floats | None = None


@public
@final
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Solution:
    """The outcome of `find_separator`.

    Attributes
    ----------
    status : {"separated", "inseparable", "undecided"}
    model : LinearModel, AdditiveModel or None
        A separator; the best halfspace tried if undecided; None if inseparable. It takes rows as X
        holds them, so with a feature map it is an `AdditiveModel`.
    feature_map, halfspace : fitted transformer and LinearModel, or None
        With a feature map, the two parts of `model`. The second weighs the outputs of the first,
        and `margin` is in their units.
    certificate : Certificate or None
        The verdicts on `model`. If separated, every row is robust.
    margin : float or None
        A lower bound on `model`'s worst-case margin over ‖coef‖₂, in the units of X. On an integer
        or black-box set it may be a MILP's or your oracle's, even if every verdict is `checked`.
    witness : Witness or None
        If inseparable, the evidence.
    history : tuple of Round
    oracle_calls : int
        All that the search and its certificates made, counted as in `Certificate`.
    """

    status: Literal["separated", "inseparable", "undecided"]
    model: LinearModel | AdditiveModel | None = None
    feature_map: Any = None
    halfspace: LinearModel | None = None
    certificate: Certificate | None = None
    margin: float | None = None
    witness: Witness | None = None
    history: tuple[Round, ...]
    oracle_calls: int = 0

    def __repr__(self) -> str:
        rounds = f"{len(self.history):,} round{'s' * (len(self.history) != 1)}"
        return f"<Solution: {self.status} after {rounds}>"

    def __str__(self) -> str:
        headline = repr(self).removeprefix("<Solution: ").removesuffix(">")
        if self.witness is not None:
            return (
                f"{headline}: by {len(self.witness.rows)} allowed points, no halfspace has a "
                f"standardised margin above {self.witness.margin_bound:.2g}"
            )
        return f"{headline}, with a worst-case margin of {self.margin:.4g}\n{self.certificate}"

    def _repr_html_(self) -> str:
        certificate, status = self.certificate, str(self.status)
        if status == "separated" and certificate is not None and not certificate.checked.all():
            status += ", by unchecked verdicts"
        facts = {"status": status}
        if self.margin is not None:
            facts["worst-case margin"] = f"{self.margin:.4g}"
        facts |= {"rounds": f"{len(self.history):,}", "oracle calls": f"{self.oracle_calls:,}"}
        weights = self.model if isinstance(self.model, LinearModel) else self.halfspace
        return (
            html_table("Solution", list(facts), [facts.values()])
            + ("" if weights is None else _model_html(weights))
            + ("" if certificate is None else certificate._repr_html_())
            + ("" if self.witness is None else self.witness._repr_html_())
        )


def _model_html(model: LinearModel) -> str:
    coef = np.ravel(model.coef)
    names = model.feature_names or [f"feature {j}" for j in range(len(coef))]
    largest = np.sort(np.argsort(-np.abs(coef), kind="stable")[:_MOST_ROWS])
    rows = [(names[j], f"{coef[j]:.4g}") for j in largest]
    rows.append(("(intercept)", f"{np.ravel(model.intercept)[0]:.4g}"))
    side = "" if model.classes is None else f", positive for class {model.classes[1]}"
    caption = f"Model{side}{_omission(len(coef), 'largest', 'weights')}"
    return html_table(caption, ("", "weight"), rows)


def _omission(count: int, which: str, things: str) -> str:
    return f" (the {_MOST_ROWS} {which} of {count:,} {things})" * (count > _MOST_ROWS)


def _point(values: Floats) -> str:
    shown = [f"{value:.4g}" for value in values[:_MOST_COLUMNS]]
    return f"({', '.join(shown + ['…'] * (len(values) > _MOST_COLUMNS))})"
