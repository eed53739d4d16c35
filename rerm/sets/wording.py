"""What a threat allows, in sentences for someone who does not know rerm."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypedDict, final

import numpy as np

from rerm.data.features import Features
from rerm.data.prose import MOST_LISTED, counted, exact, feature_list, joined, quoted
from rerm.numerics.arrays import Floats, Indices, Mask
from rerm.sets import black_box, finite, standard
from rerm.sets.base import ConstraintSet, Intersection, PerturbationSet, Then, Union, parts_of
from rerm.sets.quotation import Quotation, quote_function
from rerm.sets.row_data import extra_parameters
from rerm.sets.values import Selection


class Statement(TypedDict):
    """A sentence, those that it introduces, and the function that it is about. It is plain data."""

    text: str
    parts: list["Statement"]
    function: Quotation | None


def statement(text: str, parts: Sequence[Statement] = (), omitted: int = 0) -> Statement:
    shown = list(parts[:MOST_LISTED])
    if omitted := omitted + len(parts) - len(shown):
        shown.append(statement(f"This list leaves out {omitted:,} more."))
    return {"text": text, "parts": shown, "function": None}


NO_MOVE = "No feature changes."

# What a function's answer means, and for one that is the user's own oracle, that it is trusted.
_FUNCTIONS: dict[type, str] = {
    ConstraintSet: "The changed row z and the original x meet the constraints that {} returns.",
    finite.PointSet: "The row stays as it is, or becomes one of the points that {} lists for it.",
    black_box.SupportSet: "The allowed rows are known only through {}, which names the worst one.",
    black_box.SeparationSet: "The allowed rows are those that {} does not cut off.",
    black_box.MembershipSet: "The allowed rows are those that {} accepts.",
    black_box.EvaluationSet: (
        "The allowed rows are known only through {}, which says whether a linear model can be "
        "attacked."
    ),
}
_SELECTIONS: dict[type, str] = {
    standard.Frozen: "{} cannot change.",
    standard.Only: "Nothing but {} can change.",
    standard.IncreaseOnly: "{} cannot fall.",
    standard.DecreaseOnly: "{} cannot rise.",
    standard.Integer: "{} cannot take a fractional value.",
    standard.OneHot: "Among {}, exactly one is 1 and the others are 0.",
}
_NORMS = {
    1.0: "The sizes of all the features' moves add up to at most {radius} (the ℓ1 norm).",
    2.0: "The row moves a straight-line distance of at most {radius} (the ℓ2 norm).",
    np.inf: "Each feature moves up or down by at most {radius} (the ℓ∞ norm).",
}
_ANY_NORM = "The row moves a distance of at most {radius} in the ℓp norm with p = {p}."


def is_still(threat: PerturbationSet) -> bool:
    """Say whether a set plainly holds nothing but x, as that of a class outside `ByClass` does."""
    return any(isinstance(p, standard.Only) and not p._features.keys for p in parts_of(threat))


@final
@dataclass(frozen=True)
class Wording:
    """Describes sets that have been compiled for these features, and that hold no `ByClass`."""

    features: Features
    row_data: Mapping[str, Floats]

    def of(self, threat: PerturbationSet) -> Statement:
        match threat:
            case _ if is_still(threat):
                return statement(NO_MOVE)
            case Intersection(parts=parts):
                return self._list("All of these rules hold together:", parts)
            case Union(options=options):
                return self._list("The adversary chooses any one of these:", options)
            case Then(first=first, second=second):
                text = "There are two steps, and the second starts from where the first ends:"
                return self._list(text, (first, second))
            case standard.Ball():
                return self._ball(threat)
            case standard.Bounds():
                return self._bounds(threat)
            case standard.Relative():
                return self._relative(threat)
            case standard.SelectionSet() if type(threat) in _SELECTIONS:
                return self._selection(threat)
            case finite.ImageTransforms():
                return statement(_image_transforms(threat))
        if type(threat) in _FUNCTIONS and (called := threat._function()) is not None:
            return self._function(threat, called[0])
        return statement(f"The set is {quoted(repr(threat))}. Nothing more is known of it.")

    def _list(self, text: str, sets: Sequence[PerturbationSet]) -> Statement:
        shown = [self.of(each) for each in sets[:MOST_LISTED]]
        return statement(text, shown, len(sets) - len(shown))

    def _ball(self, ball: standard.Ball) -> Statement:
        if ball.radius < 1 if ball.p == 0 else ball.radius == 0:
            return statement(NO_MOVE)
        scale: Floats = np.ones(1)
        if ball._scale is not None:
            scale = ball._scale.resolve("Ball's scale", self.features)
        if ball.p == 0:
            text = f"At most {counted(int(ball.radius), 'feature')} can change."
            frozen = np.flatnonzero(scale == 0)
            return statement(text, [self._about(frozen, "cannot change")] if len(frozen) else [])
        text = _NORMS.get(ball.p, _ANY_NORM).format(radius=exact(ball.radius), p=exact(ball.p))
        if self.features.is_categorical.any():
            text += " A switch of category is a move of 1."
        if (scale == 1).all():
            return statement(text)
        return self._by_value(
            f"{text} That is with each feature's move counted in its own unit:",
            scale,
            lambda unit: f"a unit of {exact(unit)}" if unit else "cannot change",
        )

    def _bounds(self, bounds: standard.Bounds) -> Statement:
        limits = np.empty(self.features.columns.count, dtype=complex)  # so that pairs sort quickly
        limits.real = bounds._lower.resolve("Bounds' lower", self.features, -np.inf)
        limits.imag = bounds._upper.resolve("Bounds' upper", self.features, np.inf)
        is_numeric = ~self.features.is_categorical
        has_limit = is_numeric & (np.isfinite(limits.real) | np.isfinite(limits.imag))
        if not has_limit.any():
            return statement("The features may have any values.")
        if (limits[is_numeric] == (first := limits[has_limit][0])).all():
            return statement(f"Every {self._number} stays {_range(first)}.")
        return self._by_value("These features stay within a range:", limits, _range, has_limit)

    def _relative(self, relative: standard.Relative) -> Statement:
        is_numeric = ~self.features.is_categorical
        shares = relative._fraction.resolve("Relative's fraction", self.features, 0.0)
        rest = "so a zero stays zero." + " No category can switch." * (not is_numeric.all())
        if len(distinct := np.unique(shares[is_numeric])) == 1:
            most = _at_most(distinct[0])
            return statement(f"Every {self._number} moves by {most} of its own size, {rest}")
        text = f"Every {self._number} moves by a limited share of its own size, {rest}"
        return self._by_value(text, shares, _at_most, is_numeric)

    def _selection(self, threat: standard.SelectionSet) -> Statement:
        features, keys, columns = self.features, threat._features, self.features.columns
        pairs: list[Any] = [k for k in keys.keys if features.layout and features.is_level_key(k)]
        whole = Selection(keys.whole_columns(features)) if pairs else keys
        chosen = whole.resolve(type(threat).__name__, columns)
        names = [feature_list(columns, chosen)] if len(chosen) else []
        for column, level in pairs[:MOST_LISTED]:
            name = feature_list(columns, columns.positions("A set", [column]))
            names.append(f"the 0/1 indicator that {name} is {quoted(level)}")
        text = _SELECTIONS[type(threat)].format(
            joined(names, len(pairs) + bool(len(chosen))) or "an empty list of features"
        )
        return statement(text[0].upper() + text[1:])

    def _function(self, threat: PerturbationSet, function: Callable[..., Any]) -> Statement:
        by_row = [name for name in extra_parameters(threat) if name in self.row_data]
        quotation = quote_function(function, by_row, self.features)
        sentences = [_FUNCTIONS[type(threat)].format(f"the function {quoted(quotation['name'])}")]
        sentences += [_row_datum(name, self.row_data[name]) for name in by_row]
        if isinstance(threat, black_box.BlackBoxSet):
            sentences += _promises(threat)
        return {"text": " ".join(sentences), "parts": [], "function": quotation}

    def _by_value(
        self, text: str, values: Any, words: Callable[[Any], str], among: Mask | None = None
    ) -> Statement:
        """List each value with the columns that have it, in the order of the columns."""
        at = np.arange(len(values)) if among is None else np.flatnonzero(among)
        values = values[at]
        firsts = np.sort(np.unique(values, return_index=True)[1])
        shown = [self._about(at[values == v], words(v)) for v in values[firsts[:MOST_LISTED]]]
        return statement(text, shown, len(at) - np.isin(values, values[firsts[: len(shown)]]).sum())

    def _about(self, positions: Indices, words: str) -> Statement:
        return statement(f"{feature_list(self.features.columns, positions)}: {words}")

    @property
    def _number(self) -> str:
        return "numeric feature" if self.features.is_categorical.any() else "feature"


def _range(limits: complex) -> str:
    if limits.real == -np.inf:
        return f"at or below {exact(limits.imag)}"
    if limits.imag == np.inf:
        return f"at or above {exact(limits.real)}"
    return f"between {exact(limits.real)} and {exact(limits.imag)}"


def _at_most(share: float) -> str:
    return f"at most {100 * share:.14g}%"


def _image_transforms(images: finite.ImageTransforms) -> str:
    angles = joined([f"{exact(angle)}°" for angle in images.angles])
    steps = [f"turned anticlockwise about its centre by one of {angles}"] * bool(angles)
    if images.max_shift:
        steps.append(f"shifted by up to {counted(images.max_shift, 'whole pixel')} along each axis")
    image = f"The row is an image of {' × '.join(map(str, images.shape))} values"
    if not steps:
        return f"{image}, and stays as it is."
    return (
        f"{image}. It may be {', and it may then be '.join(steps)}. "
        f"What comes in from outside has the value {exact(images.fill)}."
    )


def _row_datum(name: str, values: Floats) -> str:
    each = "a value" if values.ndim == 1 else counted(values.shape[1], "value")
    least, most = exact(values.min()), exact(values.max())
    span = f"always {least}" if least == most else f"from {least} to {most}"
    return f"Each row has {each} of its own for {quoted(name)}, {span}."


def _promises(threat: black_box.BlackBoxSet) -> list[str]:
    """List what the author vouches for, since nothing checks it."""
    given, promises = vars(threat), ["its answers are right"]
    if isinstance(threat, black_box.SeparationSet | black_box.MembershipSet):
        promises.append("the set is convex")
    if "inner_radius" in given:
        promises.append(f"every move of length up to {exact(given['inner_radius'])} is allowed")
    if "outer_radius" in given:
        promises.append(f"no allowed move is longer than {exact(given['outer_radius'])}")
    search = [f"The set is searched to within {given['tol']:.3g}."] if "tol" in given else []
    return [f"It is taken on trust that {joined(promises)}.", *search]
