"""Sets that are known only through a function of the user's."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, final

from rerm.compatibility import public
from rerm.errors import InputError
from rerm.numerics.arrays import Floats
from rerm.numerics.options import require_positive
from rerm.sets.base import PerturbationSet, name_of, require_function


class BlackBoxSet(PerturbationSet):
    """A set whose verdicts rest on the word of the user's oracle."""

    def _function(self) -> tuple[Callable[..., Any], int]:
        return next(iter(vars(self).values())), 4 if isinstance(self, EvaluationSet) else 2

    def __repr__(self) -> str:
        function, *radii = (value for name, value in vars(self).items() if name != "tol")
        return f"{type(self).__name__}({', '.join([name_of(function), *map(repr, radii)])})"


@public
@final
@dataclass(frozen=True, repr=False)
class SupportSet(BlackBoxSet):
    """A bounded set that is known by its minimiser. It need not be convex.

    Parameters
    ----------
    minimize : callable
        `minimize(c, x)` returns a point z of U(x) with the least `c @ z`. c is never all zeros.
    """

    minimize: Callable[[Floats, Floats], Any]

    def __post_init__(self) -> None:
        require_function("SupportSet", "minimize(c, x)", self.minimize)


@public
@final
@dataclass(frozen=True, init=False, repr=False)
class SeparationSet(BlackBoxSet):
    """A convex set that is known by a separation oracle, and searched by the ellipsoid method.

    Parameters
    ----------
    separate : callable
        `separate(x, z)` returns None if z is in U(x). Otherwise it returns a `Cut`, or a normal
        with `normal @ z >= normal @ z'` for every z' in U(x).
    outer_radius : float
        U(x) lies within this ℓ2 distance of x.
    tol : float, optional
        A distance: minima are found to within `tol * ‖c‖₂`. By default `1e-7 * outer_radius`.
    """

    separate: Callable[[Floats, Floats], Any]
    outer_radius: float
    tol: float

    def __init__(
        self,
        separate: Callable[[Floats, Floats], Any],
        outer_radius: float,
        *,
        tol: float | None = None,
    ) -> None:
        require_function("SeparationSet", "separate(x, z)", separate)
        vars(self).update(separate=separate, **_radius_and_tol(outer_radius, tol, 1e-7))


@public
@final
@dataclass(frozen=True, init=False, repr=False)
class MembershipSet(BlackBoxSet):
    """A convex set that is known by a membership test.

    Parameters
    ----------
    contains : callable
        `contains(x, z)` returns whether z is in U(x).
    inner_radius, outer_radius : float
        U(x) holds the ℓ2 ball of the first radius around x, and lies within that of the second.
    tol : float, optional
        A distance: minima are found to within `tol * ‖c‖₂`, and a point that is farther than
        this from the set is separated from it. By default `1e-4 * outer_radius`.
    """

    contains: Callable[[Floats, Floats], Any]
    inner_radius: float
    outer_radius: float
    tol: float

    def __init__(
        self,
        contains: Callable[[Floats, Floats], Any],
        inner_radius: float,
        outer_radius: float,
        *,
        tol: float | None = None,
    ) -> None:
        require_function("MembershipSet", "contains(x, z)", contains)
        inner = require_positive("inner_radius", inner_radius)
        outer = _radius_and_tol(outer_radius, tol, 1e-4)
        vars(self).update(contains=contains, inner_radius=inner, **outer)
        if inner > self.outer_radius:
            raise InputError(
                f"inner_radius is {inner:g}, which is more than outer_radius, "
                f"{self.outer_radius:g}. Check that they are the right way round."
            )


@public
@final
@dataclass(frozen=True, init=False, repr=False)
class EvaluationSet(BlackBoxSet):
    """A set that is known by the robust loss of halfspaces, which shows only its convex hull.

    Parameters
    ----------
    robust_loss : callable
        `robust_loss(w, b, x, y)` returns 1 if some z in U(x) has `y * (w @ z + b) <= 0`, else 0.
    outer_radius : float
        U(x) lies within this ℓ2 distance of x.
    tol : float, optional
        A distance: points and separating hyperplanes are within this of the hull, and minima are
        found to within `tol * ‖c‖₂`. By default `1e-4 * outer_radius`.
    """

    robust_loss: Callable[[Floats, float, Floats, int], Any]
    outer_radius: float
    tol: float

    def __init__(
        self,
        robust_loss: Callable[[Floats, float, Floats, int], Any],
        outer_radius: float,
        *,
        tol: float | None = None,
    ) -> None:
        require_function("EvaluationSet", "robust_loss(w, b, x, y)", robust_loss)
        vars(self).update(robust_loss=robust_loss, **_radius_and_tol(outer_radius, tol, 1e-4))


def _radius_and_tol(
    outer_radius: float, tol: float | None, default_share: float
) -> dict[str, float]:
    radius = require_positive("outer_radius", outer_radius)
    distance = default_share * radius if tol is None else require_positive("tol", tol)
    return {"outer_radius": radius, "tol": distance}
