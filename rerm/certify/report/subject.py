"""What a certificate is about, noted as plain data when it is made.

A threat's function may read a variable that changes later, so its words cannot wait for the report.
"""

from collections.abc import Sequence
from typing import Any, TypedDict

import numpy as np

from rerm.data.features import Features
from rerm.data.prose import counted, feature_list, joined, quoted
from rerm.models.reading import JobModel
from rerm.models.scores import Scores
from rerm.numerics.arrays import Floats, Indices, Mask
from rerm.sets.base import Threat, as_set
from rerm.sets.black_box import BlackBoxSet
from rerm.sets.by_class import Labels, class_threats, members_of
from rerm.sets.finite import ListedSet
from rerm.sets.wording import Statement, Wording, is_still, statement


class Subject(TypedDict):
    """The model, the rows and the threat.

    Attributes
    ----------
    model, rows, conventions
        Sentences. The last say what every threat means on these rows.
    classes, is_still
        Each class as a sentence names it, and whether the threat plainly leaves its rows alone.
    positions
        Of each row's class.
    coef, intercept
        As in `Weights`, on the encoded features.
    duels
        If the model votes, the row of `coef` that counts for each class against each rival.
    owners
        If the rows are encoded, the column that moves each feature, or −1.
    """

    model: list[str]
    rows: list[str]
    threat: Statement
    conventions: list[str]
    has_row_data: bool
    classes: list[str]
    is_still: Mask
    positions: Indices
    coef: Floats
    intercept: Floats
    duels: Indices | None
    owners: Indices | None


def subject_of(
    model: Any, own: JobModel, features: Features, positions: Indices, threat: Threat
) -> Subject:
    """Describe a job whose threat has been compiled. `model` is as the user gave it."""
    scores, threat = Scores.of(own.linear, own.precision), as_set(threat)
    classes = _class_names(scores.classes, scores.weight_rows)
    wording = Wording(features, {} if own.lifting is None else own.lifting.row_data)
    split = class_threats(threat, Labels(positions, scores.classes, scores.weight_rows))
    threats, of_class = split or ((threat,), np.zeros(len(classes), dtype=np.intp))
    statements = list(map(wording.of, threats))
    is_declared = not any(isinstance(m, BlackBoxSet | ListedSet) for m in members_of(threat))
    kind, duels = _kind_of_model(model, own), None
    if scores.voting is not None:
        kind.append("It has a score for each pair of classes, and elects the class that wins most.")
        duels = scores.rows_of(*np.indices((len(classes), len(classes))))[0]
    return {
        "model": [*kind, *_scoring(classes, scores.precision.name)],
        "rows": _rows(len(positions), features),
        "threat": _by_class(classes, [statements[at] for at in of_class]),
        "conventions": [*(_conventions(features) if is_declared else []), *_constants(features)],
        "has_row_data": bool(wording.row_data),
        "classes": classes,
        "is_still": np.array(list(map(is_still, threats)))[of_class],
        "positions": positions.astype(np.min_scalar_type(-len(classes))),
        "coef": scores.coef,
        "intercept": scores.intercept,
        "duels": duels,
        "owners": _owners(features),
    }


def subject_of_contents(contents: dict[str, Any]) -> Subject:
    """Describe a certificate that release 0.1.0 pickled, which holds only its file's contents."""
    header, names = contents["header"], contents["header"]["feature_names"]
    classes = _class_names(header["classes"], header["weight_rows"])
    features = Features(contents["coef"].shape[1], None if names is None else tuple(names))
    threat = "This certificate is from an earlier rerm, and keeps only the name of its threat:"
    return {
        "model": [_LINEAR, *_scoring(classes, header["precision"])],
        "rows": _rows(len(contents["y"]), features),
        "threat": statement(f"{threat} {quoted(header['threat'], 2000)}."),
        "conventions": [],
        "has_row_data": False,
        "classes": classes,
        "is_still": np.zeros(len(classes), dtype=bool),
        "positions": contents["y"],
        "coef": contents["coef"],
        "intercept": contents["intercept"],
        "duels": None,
        "owners": None,
    }


_LINEAR = "The model is linear: a score is a weighted sum of the features, plus a constant."


def _class_names(classes: Any, weight_rows: int) -> list[str]:
    if classes is not None:
        return list(map(quoted, classes))
    return ["negative", "positive"] if weight_rows == 1 else list(map(str, range(weight_rows)))


def _kind_of_model(model: Any, own: JobModel) -> list[str]:
    sentences, form = [_LINEAR], None if own.lifting is None else own.lifting.encoding.model
    if form is not None and (form.states or len(form.sources) or form.opaque_steps):
        sentences = ["The model is additive: a score is a sum of one term for each feature."]
    if form is not None and form.opaque_steps:
        names = joined([quoted(step.name) for step in form.opaque_steps])
        sentences.append(f"The exception is what goes through {names}, which cannot move.")
    if form is not None and form.vectorizer is not None:
        sentences.append("Its features are the counts of a document's terms, not the text itself.")
    if hasattr(model, "get_params"):
        parts = (s for s in getattr(model, "named_steps", {}).values() if hasattr(s, "get_params"))
        steps = joined([quoted(type(step).__name__) for step in parts])
        sentences.append(
            f"It was read from a fitted {quoted(type(model).__name__)}{steps and ' of '}{steps}."
        )
    return sentences


def _scoring(classes: Sequence[str], precision: str) -> list[str]:
    return [
        f"Its {len(classes):,} classes are {joined(classes)}.",
        f"Proofs allow for the rounding of its arithmetic in {precision}.",
    ]


def _rows(count: int, features: Features) -> list[str]:
    columns, categorical = features.columns, int(features.is_categorical.sum())
    kinds = f", {categorical:,} of them categorical" if categorical else ""
    size = f"The data is {counted(count, 'labelled row')} of {counted(columns.count, 'feature')}"
    if (image := features.image) is not None and columns.names is None:
        order = f"Features are the pixels of an image of shape {image.shape}, counted from 0"
        given = f" The rows were given as {image.given}, and transposed." * image.is_transposed
        return [f"{size}.", f"{order} with the last axis fastest.{given}"]
    if columns.names is None:
        return [f"{size}{kinds}.", "Features have no names, and go by their position from 0."]
    names = feature_list(columns, np.arange(columns.count))
    return [f"{size}{kinds}.", f"The features are {names}."]


def _by_class(classes: Sequence[str], statements: Sequence[Statement]) -> Statement:
    """Give each statement once, with all the classes that it is for."""
    groups: dict[str, tuple[Statement, list[str]]] = {}
    for name, own in zip(classes, statements, strict=True):
        groups.setdefault(repr(own), (own, []))[1].append(name)
    if len(groups) == 1:
        return statements[0]
    parts = [
        own | {"text": f"For rows labelled {joined(names)}: {own['text']}"}
        for own, names in groups.values()
    ]
    return statement("The limits depend on a row's label:", parts)


def _conventions(features: Features) -> list[str]:
    columns = () if features.layout is None else features.layout.columns
    sentences = ["The limits apply to the features as they are given, before any scaling."]
    if features.is_categorical.any():
        sentences.append("A category can switch only to one that the model knows.")
    if any(column.missing is not None for column in columns):
        sentences.append("A missing value stays missing.")
    return sentences


def _constants(features: Features) -> list[str]:
    if features.layout is None or not features.layout.constants:
        return []
    names = feature_list(features.columns, np.array([*features.layout.constants]))
    return [f"The model's constant, {names}, never moves, whatever the rules say."]


def _owners(features: Features) -> Indices | None:
    if features.layout is None:
        return None
    owners = features.owners.copy()
    if (images := features.layout.feature_map) is not None:
        owners[images.first : images.first + len(images.sources)] = owners[images.sources]
    return owners
