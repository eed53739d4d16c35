"""A threat that depends on a row's class, and the plain threats that it comes down to."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, final

import numpy as np

from rerm.compatibility import public
from rerm.data.features import suggestion
from rerm.errors import DeclarationError, InputError
from rerm.numerics.arrays import Indices
from rerm.sets.base import Intersection, PerturbationSet, Then, Threat, Union, as_set, parts_of
from rerm.sets.standard import Only

_NO_MOVE = Only([])


@public
@final
@dataclass(frozen=True, init=False, repr=False)
class ByClass(PerturbationSet):
    """A threat for the rows of each class that is listed. The rows of other classes do not move.

    Parameters
    ----------
    threats : dict
        From labels, spelt as in y, to sets or to functions (z, x) -> CVXPY constraints.
    """

    _threats: tuple[tuple[Hashable, PerturbationSet], ...]

    def __init__(self, threats: Mapping[Any, Threat]) -> None:
        if not isinstance(threats, Mapping) or not threats:
            raise InputError(
                "ByClass takes a dict from labels to threats, such as {0: Ball(0.1, 2)}, "
                f"not {threats!r:.60}."
            )
        labels = (label.item() if isinstance(label, np.generic) else label for label in threats)
        vars(self).update(_threats=tuple(zip(labels, map(as_set, threats.values()), strict=True)))

    def __repr__(self) -> str:
        return f"ByClass({dict(self._threats)!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return ByClass, (dict(self._threats),)


class Labels(NamedTuple):
    """Each row's position among a model's classes, or −1 for a row that is left out.

    A model with no `classes` has `weight_rows` of them, or two if that is 1.
    """

    positions: Indices
    classes: Any
    weight_rows: int = 1

    @property
    def known(self) -> list[Hashable]:
        if self.classes is not None:
            return list(np.asarray(self.classes, dtype=object).tolist())
        return [0, 1] if self.weight_rows == 1 else list(range(self.weight_rows))

    def position(self, label: Hashable) -> int:
        if self.classes is None and self.weight_rows == 1 and label == -1:
            return 0
        if label not in (known := self.known):
            raise DeclarationError(
                f"ByClass names {label!r}, which is not a class. {suggestion(label, known)}"
            )
        return known.index(label)


class ClassThreats(NamedTuple):
    """Threats with no `ByClass` in them, and which of them each class has."""

    threats: tuple[PerturbationSet, ...]
    of_class: Indices

    def of_rows(self, labels: Labels) -> Indices:
        """Return which threat each row has, or −1."""
        return np.append(self.of_class, -1)[labels.positions]


def class_threats(threat: PerturbationSet, labels: Labels | None) -> ClassThreats | None:
    """Resolve each `ByClass`, if there is any. Unlisted classes share the last threat."""
    members = [member for member in members_of(threat) if isinstance(member, ByClass)]
    if not members:
        return None
    if labels is None:
        raise DeclarationError(
            f"{members[0]!r} needs each row's class, and there is none here. Pass the threat of "
            "one class, with the rows that it is for."
        )
    listed = sorted({at for member in members for at in _by_position(member, labels)})
    of_class = np.full(len(labels.known), len(listed))
    of_class[listed] = np.arange(len(listed))
    positions = listed + [-1] * (len(listed) < len(of_class))
    return ClassThreats(tuple(_for_class(threat, at, labels) for at in positions), of_class)


def members_of(threat: PerturbationSet) -> Iterator[PerturbationSet]:
    """Yield a set, and all that it is made of."""
    yield threat
    for inner in _inner(threat):
        yield from members_of(inner)


def _inner(threat: PerturbationSet) -> tuple[PerturbationSet, ...]:
    match threat:
        case Intersection(parts=inner) | Union(options=inner):
            return inner
        case Then():
            return threat.first, threat.second
        case ByClass():
            return tuple(own for _, own in threat._threats)
    return ()


def _by_position(threat: ByClass, labels: Labels) -> dict[int, PerturbationSet]:
    found = {labels.position(label): own for label, own in threat._threats}
    if len(found) < len(threat._threats):
        raise DeclarationError(f"{threat!r} names one class twice: 0 and -1 are the same here.")
    return found


def _for_class(threat: PerturbationSet, position: int, labels: Labels) -> PerturbationSet:
    def resolve(inner: PerturbationSet) -> PerturbationSet:
        return _for_class(inner, position, labels)

    match threat:
        case ByClass():
            return resolve(_by_position(threat, labels).get(position, _NO_MOVE))
        case Intersection():
            return Intersection(tuple(p for part in threat.parts for p in parts_of(resolve(part))))
        case Union():  # every set holds x
            options = [own for own in map(resolve, threat.options) if own is not _NO_MOVE]
            return Union(tuple(options)) if len(options) > 1 else next(iter(options), _NO_MOVE)
        case Then():
            first, second = resolve(threat.first), resolve(threat.second)
            if first is _NO_MOVE or second is _NO_MOVE:
                return second if first is _NO_MOVE else first
            return Then(first, second)
    return threat
