"""Bringing a combination of sets into a form that has a route, or saying why it has none."""

from rerm.errors import DeclarationError
from rerm.sets.base import DeclaredSet, Intersection, PerturbationSet, Then, Union, parts_of
from rerm.sets.black_box import BlackBoxSet
from rerm.sets.finite import ListedSet


def simplify(threat: PerturbationSet) -> PerturbationSet:
    """Return the same set, with no union under an outer `&` and a listed set before `then`."""
    if isinstance(threat, Then):
        return _sequence(threat.first, threat.second)
    if isinstance(threat, Intersection):
        return _intersection(threat.parts)
    return threat


def _sequence(first: PerturbationSet, second: PerturbationSet) -> PerturbationSet:
    if isinstance(first, Union):
        return Union(tuple(Then(option, second) for option in first.options))
    if isinstance(first, Then):
        return _sequence(first.first, Then(first.second, second))
    if not isinstance(first, ListedSet):
        raise DeclarationError(
            f"{first!r} cannot be followed by {second!r}: `then` needs a finite set first, such as "
            "PointSet or ImageTransforms. Declare both moves in one function, with a variable for "
            "the point between them."
        )
    return Then(first, second)


def _intersection(parts: tuple[PerturbationSet, ...]) -> PerturbationSet:
    for position, part in enumerate(parts):
        before, after = parts[:position], parts[position + 1 :]
        if isinstance(part, Union):
            return Union(tuple(Intersection(before + parts_of(o) + after) for o in part.options))
        if not isinstance(simplify(part), DeclaredSet):
            raise _intersection_error(part, Intersection(before + after))
    return Intersection(parts)


def _intersection_error(part: PerturbationSet, others: PerturbationSet) -> DeclarationError:
    if isinstance(part, BlackBoxSet):
        cause = (
            "A black box answers only for its own set. Build the other limits into its function, "
            "or declare both in CVXPY."
        )
    elif isinstance(part, Then):
        cause = "That would drop its listed points unseen. Put the limits inside `.then(...)`."
    elif isinstance(part, ListedSet):
        cause = (
            "That would drop its listed points unseen. Write `finite.then(other)` to allow the "
            "other set around each of them."
        )
    else:
        cause = "Only sets that are declared in CVXPY can be."
    return DeclarationError(f"{part!r} cannot be intersected with {others!r}. {cause}")
