"""Removing the places where CVXPY would quietly compile another set than the one declared."""

from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.unary_operators import NegExpression
from cvxpy.atoms.suppfunc import SuppFuncAtom
from cvxpy.transforms.indicator import indicator
from cvxpy.transforms.partial_optimize import PartialProblem
from scipy import linalg, sparse

from rerm.errors import DeclarationError
from rerm.numerics.rounding import EXTRA_ROUNDINGS, UNIT_ROUNDOFF, gamma
from rerm.oracles.canonical.trees import (
    REARRANGING,
    Node,
    constant_factor,
    dense,
    is_fixed,
    is_number,
    walk,
)

_APPROXIMATE = "CVXPY compiles an approximation of it, so a proof would be about another set."
_HIDDEN = "It hides constraints of its own. Write them out, with auxiliary variables."
# Some of CVXPY's functions are classes in one version, and make objects of another in the next.
_Perspective = type(cp.perspective(cp.abs(cp.Variable()), cp.Variable(nonneg=True)))
_Huber = type(cp.huber(cp.Variable()))
_REFUSED = {
    SuppFuncAtom: ("suppfunc", _HIDDEN),
    PartialProblem: ("partial_optimize", _HIDDEN),
    indicator: ("indicator", _HIDDEN),
    _Perspective: ("perspective", _HIDDEN),
    cp.RelEntrConeQuad: ("RelEntrConeQuad", _APPROXIMATE),
    cp.OpRelEntrConeQuad: ("OpRelEntrConeQuad", _APPROXIMATE),
    cp.quantum_rel_entr: ("quantum_rel_entr", _APPROXIMATE),
}


def require_supported(node: Node) -> None:
    """Refuse a node that cannot be compiled faithfully."""
    for kind, (name, cause) in _REFUSED.items():
        if isinstance(node, kind):
            raise DeclarationError(f"uses {name}, which is not supported. {cause}")
    name = type(node).__name__
    if getattr(node, "quad_approx", ()):
        raise DeclarationError(f"uses {name} with quad_approx. {_APPROXIMATE} Leave it out.")
    if _drops_negatives(node):
        raise DeclarationError(
            f"raises an expression e to the power {float(node.p.value):g}, for which CVXPY "
            "assumes e >= 0. Write cp.abs(e) ** p, or say e >= 0 and write cp.pos(e) ** p."
        )
    if node.args:
        return
    if node.is_complex():
        raise DeclarationError("uses complex numbers. Write the real and imaginary parts out.")
    if isinstance(node, cp.Constant):
        stored = node.value.data if sparse.issparse(node.value) else node.value
        if np.isnan(stored).any():
            raise DeclarationError("holds NaN. Use a number, or inf for no limit.")


def _drops_negatives(node: Node) -> bool:
    """Say whether an even power has a one-sided domain, as all but 2, 4, 8, ... have in CVXPY."""
    if not isinstance(node, cp.Power) or is_fixed(node) or node.args[0].is_nonneg():
        return False
    p = node.p.value
    return p is not None and bool(p > 0 and p % 2 == 0 and np.frexp(p)[0] != 0.5)


def make_exact(node: Node) -> Node:
    """Return the node, or an equivalent one that CVXPY compiles without approximating it."""
    if isinstance(node, cp.QuadForm) and is_number(node.args[1]):
        return _sum_of_squares(node)
    node = _with_signs_restored(node)
    if isinstance(node, cp.PowCone3D) and type(node) is not cp.PowCone3D:
        return cp.PowCone3D(*node.args, node.alpha)
    if isinstance(node, cp.Power) and type(node.p) is cp.Parameter:
        return make_exact(cp.power(node.args[0], float(node.p.value)))
    if getattr(node, "approx_error", 0) <= 2 * UNIT_ROUNDOFF:
        return node
    if isinstance(node, cp.Pnorm):
        return cp.pnorm(node.args[0], node.original_p, node.axis, node.keepdims, approx=False)
    if isinstance(node, cp.Power):
        return cp.power(node.args[0], float(node.p.value), approx=False)
    if isinstance(node, cp.GeoMean) and len(node.p) == node.args[0].size:
        return cp.geo_mean(node.args[0], node.p, approx=False)
    raise DeclarationError(f"uses {type(node).__name__}. {_APPROXIMATE} Pass approx=False.")


def is_one_sided(node: Node) -> bool:
    """Say whether a node is e³, e⁵, ... or e·exp(e), which CVXPY confines to e >= 0."""
    if not isinstance(node, cp.Power | cp.xexp) or is_fixed(node) or node.args[0].is_nonneg():
        return False
    p = 3 if isinstance(node, cp.xexp) else node.p.value
    return p is not None and bool(p > 1 and p % 2 == 1)


def _with_signs_restored(node: Node) -> Node:
    """Write |e³| as |e|³, and max(e³, 0) as max(e, 0)³, which are convex for either sign of e."""
    if isinstance(node, cp.maximum) and any(map(_is_odd_power, walk(node))):
        if any(is_number(arg) and arg.is_nonneg() for arg in node.args):
            return node.copy([_with_same_positive_part(arg) for arg in node.args])
        return node
    is_even = (
        isinstance(node, cp.abs | cp.norm1 | cp.norm_inf | cp.quad_over_lin | _Huber)
        or (isinstance(node, cp.Pnorm) and node.p >= 1)
        or (isinstance(node, cp.Power) and node.p.value is not None and node.p.value % 2 == 0)
    )
    if is_even and any(map(is_one_sided, walk(node.args[0]))):
        return node.copy([_magnitude(node.args[0]), *node.args[1:]])
    return node


def _with_same_positive_part(node: Node) -> Node:
    """Write a·e³ − b, for a >= 0 and b >= 0, as a·max(e, 0)³ − b."""
    if _is_odd_power(node):
        return _power_of(cp.pos, node)
    scaling, constants = constant_factor(node), [arg for arg in node.args if is_fixed(arg)]
    is_lowered = isinstance(node, cp.AddExpression) and len(node.args) == len(constants) + 1
    if (
        isinstance(node, REARRANGING)
        or (scaling and (scaling[2] >= 0).all())
        or (is_lowered and all(constant.is_nonpos() for constant in constants))
    ):
        return node.copy([_with_same_positive_part(arg) for arg in node.args])
    return node


def _magnitude(node: Node) -> Node:
    """Return an expression whose entries have the same sizes, and that has no one-sided power."""
    if not any(map(is_one_sided, walk(node))):
        return node
    if _is_odd_power(node):
        return _power_of(cp.abs, node)
    if isinstance(node, (NegExpression, *REARRANGING)) or constant_factor(node):
        return node.copy([_magnitude(arg) for arg in node.args])
    raise DeclarationError(
        "takes the size of an expression with an odd power e ** p or an xexp in it, for which "
        "CVXPY assumes e >= 0. Write cp.abs(e) ** p, or say e >= 0 and write cp.pos(e) ** p."
    )


def _is_odd_power(node: Node) -> bool:
    return isinstance(node, cp.Power) and is_one_sided(node)


def _power_of(function: Any, power: Node) -> Node:
    return power.copy([function(power.args[0])])


def _sum_of_squares(node: Node) -> Node:
    """Factorise a quadratic form here, because CVXPY drops its small pivots."""
    vector, matrix = node.args[0], dense(node.args[1].value)
    if is_fixed(vector):
        return node
    sign = -1.0 if np.trace(matrix) < 0 else 1.0
    matrix = sign * (matrix + matrix.T) / 2
    used = np.flatnonzero(matrix.any(axis=0))
    if not len(used):
        return cp.Constant(0.0)
    matrix, vector = matrix[np.ix_(used, used)], cp.vec(vector, order="F")[used]
    diagonal = np.diag(matrix)
    if (diagonal > 0).all() and np.count_nonzero(matrix) == len(used):
        squares = cp.sum_squares(_magnitude(cp.multiply(np.sqrt(diagonal), vector)))
    else:
        squares = cp.sum_squares(_magnitude(_factor(matrix) @ vector))
    return squares if sign > 0 else -squares


def _factor(matrix: Any) -> Any:
    """Return R with RᵀR a hair below `matrix`, so that rounding can only enlarge the set."""
    hair = 2 * len(matrix) * gamma(len(matrix) + EXTRA_ROUNDINGS) * np.diag(np.diag(matrix))
    try:
        return linalg.cholesky(matrix - hair)
    except (linalg.LinAlgError, ValueError):
        raise DeclarationError(
            "has a quad_form whose matrix is singular or indefinite, so it cannot be factorised "
            "without changing the set. Write cp.norm(L.T @ ...), with L @ L.T the matrix."
        ) from None
