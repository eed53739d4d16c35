"""Linear constraints with rational numbers, joined by "and" and "or"."""

from collections.abc import Callable, Iterable
from fractions import Fraction
from typing import NamedTuple, TypeAlias, final

# The coefficients, none of them 0, of some variables. The outputs are numbered after the inputs.
Terms: TypeAlias = dict[int, Fraction]


@final
class Constraint(NamedTuple):
    """Σ coefficient · variable <= limit, or < if strict. The largest coefficient is ±1."""

    terms: Terms
    limit: Fraction
    is_strict: bool

    @classmethod
    def scaled(cls, terms: Terms, limit: Fraction, is_strict: bool) -> "Constraint":
        largest = max(map(abs, terms.values()), default=1)
        if largest == 1:
            return cls(terms, limit, is_strict)
        return cls({j: a / largest for j, a in terms.items()}, limit / largest, is_strict)

    def admits(self, value: Fraction | float) -> bool:
        """Say whether the left side may have this value."""
        return value < self.limit if self.is_strict else value <= self.limit


@final
class Conjunction(NamedTuple):
    """It holds if all the constraints do, and one alternative of each disjunction."""

    constraints: list[Constraint]
    disjunctions: list[list["Conjunction"]]

    def holds(self, meets: Callable[[Constraint], bool]) -> bool:
        return all(map(meets, self.constraints)) and all(
            any(alternative.holds(meets) for alternative in disjunction)
            for disjunction in self.disjunctions
        )

    def count_alternatives(self) -> int:
        return sum(1 + part.count_alternatives() for parts in self.disjunctions for part in parts)


def all_of(parts: Iterable[Conjunction]) -> Conjunction:
    whole = Conjunction([], [])
    for part in parts:
        whole.constraints.extend(part.constraints)
        whole.disjunctions.extend(part.disjunctions)
    return whole


def any_of(parts: list[Conjunction]) -> Conjunction:
    return parts[0] if len(parts) == 1 else Conjunction(_hull(parts), [parts])


def _hull(parts: list[Conjunction]) -> list[Constraint]:
    """Return the bounds on single variables that hold whichever of the parts does."""
    first, *others = [
        {(j, a > 0): c for c in part.constraints if len(c.terms) == 1 for j, a in c.terms.items()}
        for part in parts
    ] or [{}]
    return [
        Constraint(bound.terms, max(bound.limit, *(o[key].limit for o in others)), False)
        for key, bound in first.items()
        if all(key in other for other in others)
    ]


def weighted_sum(parts: Iterable[tuple[Fraction | int, Terms]]) -> Terms:
    total: Terms = {}
    for weight, terms in parts:
        for j, a in terms.items():
            term = a if weight == 1 else -a if weight == -1 else weight * a
            total[j] = total[j] + term if j in total else term
    return {j: a for j, a in total.items() if a}
