"""Perturbation sets in general, the set that a plain function declares, and their combinations."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any, ClassVar, TypeAlias, final

import numpy as np

from rerm.compatibility import public
from rerm.data.features import Features
from rerm.errors import DeclarationError
from rerm.numerics.arrays import Indices, Mask


@public
class PerturbationSet:
    """An immutable description of U(x), the inputs that an adversary may turn x into.

    `a & b` allows what both allow, and `a | b` what either does. Either side may be a plain
    function.
    """

    def __and__(self, other: "Threat") -> "PerturbationSet":
        return Intersection(parts_of(self) + parts_of(as_set(other)))

    def __rand__(self, other: "Threat") -> "PerturbationSet":
        return as_set(other) & self

    def __or__(self, other: "Threat") -> "PerturbationSet":
        return Union(options_of(self) + options_of(as_set(other)))

    def __ror__(self, other: "Threat") -> "PerturbationSet":
        return as_set(other) | self

    def then(self, other: "Threat") -> "PerturbationSet":
        """Allow a point of this set, which must be finite, and then a move by `other` from it."""
        return Then(self, as_set(other))

    def _function(self) -> tuple[Callable[..., Any], int] | None:
        """Return the user's function if there is one, and how many arguments it always gets."""
        return None

    def __bool__(self) -> bool:
        # `a and b` would silently mean `b` alone, and `a or b` would mean `a` alone.
        raise DeclarationError(
            "A set is neither true nor false. Combine sets with &, not `and`, and |, not `or`."
        )


class DeclaredSet(PerturbationSet, ABC):
    """A set that is given by CVXPY constraints."""

    _takes_numbers: ClassVar[bool] = False  # whether it may need an array, and not a placeholder

    @abstractmethod
    def _constraints(self, z: Any, x: Any, features: Features, /) -> object:
        """Return the constraints on the variable z, for x as a placeholder or as an array."""

    def _whole(self, features: Features) -> Indices:
        """Return the features that must be whole. The constraints are those of the convex hull."""
        return np.empty(0, dtype=np.intp)

    def _given_frozen(self, columns: Mask, features: Features) -> "DeclaredSet":
        """Return a set that says the same, and maybe more simply, if these columns cannot move."""
        return self


Threat: TypeAlias = PerturbationSet | Callable[..., object]


@public
@dataclass(frozen=True, repr=False)
class ConstraintSet(DeclaredSet):
    """The points z that satisfy the CVXPY constraints which `declare(z, x)` returns.

    Parameters
    ----------
    declare : callable
        Takes a variable z and the row x, both of shape (n_features,). It may create variables of
        its own: z is in the set if some values of them satisfy the constraints. It is called a
        few times, with a placeholder and with trial numbers for x, so it must not keep state.
        Both take column names as indices. A further parameter gets the row's own entry of the
        `row_data` with its name.
    """

    declare: Callable[..., object]
    _takes_numbers = True

    def __post_init__(self) -> None:
        if not callable(self.declare) or isinstance(self.declare, type):
            raise DeclarationError(
                "A threat must be a set, such as Ball(0.1, 2), or a function (z, x) that returns "
                f"CVXPY constraints, not {self.declare!r:.80}."
            )

    def __repr__(self) -> str:
        return f"ConstraintSet({name_of(self.declare)})"

    def _function(self) -> tuple[Callable[..., Any], int]:
        return self.declare, 2

    def _hidden_arguments(self, x: Any, features: Features) -> dict[str, Any]:
        """Return what `_constraints` takes from x's hidden features, besides any `row_data`."""
        return {}

    def _constraints(self, z: Any, x: Any, features: Features, /, **row_data: Any) -> object:
        return self.declare(z, x, **row_data)


@final
@dataclass(frozen=True, repr=False)
class Intersection(PerturbationSet):
    """What every one of `parts` allows."""

    parts: tuple[PerturbationSet, ...]

    def __repr__(self) -> str:
        return " & ".join(map(_operand, self.parts))

    def __reduce__(self) -> tuple[Any, ...]:
        return reduce, (operator.and_, self.parts)


@final
@dataclass(frozen=True, repr=False)
class Union(PerturbationSet):
    """What any one of `options` allows."""

    options: tuple[PerturbationSet, ...]

    def __repr__(self) -> str:
        return " | ".join(map(repr, self.options))

    def __reduce__(self) -> tuple[Any, ...]:
        return reduce, (operator.or_, self.options)


@final
@dataclass(frozen=True, repr=False)
class Then(PerturbationSet):
    """What `second` allows around any point of `first`."""

    first: PerturbationSet
    second: PerturbationSet

    def __repr__(self) -> str:
        return f"{_operand(self.first)}.then({self.second!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.methodcaller("then", self.second), (self.first,)


def as_set(threat: Threat) -> PerturbationSet:
    return threat if isinstance(threat, PerturbationSet) else ConstraintSet(threat)


def parts_of(threat: PerturbationSet) -> tuple[PerturbationSet, ...]:
    return threat.parts if isinstance(threat, Intersection) else (threat,)


def options_of(threat: PerturbationSet) -> tuple[PerturbationSet, ...]:
    return threat.options if isinstance(threat, Union) else (threat,)


def name_of(function: object) -> str:
    return f"{getattr(function, '__name__', None) or function!s:.60}"


def require_function(owner: str, signature: str, given: object) -> None:
    if not callable(given):
        raise DeclarationError(f"{owner} takes a function {signature}, not {given!r:.60}.")


def _operand(threat: PerturbationSet) -> str:
    return f"({threat!r})" if isinstance(threat, Union | Intersection) else repr(threat)
