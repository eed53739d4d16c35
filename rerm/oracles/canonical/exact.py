"""Rewriting or refusing the atoms that CVXPY would compile as another set than the one declared.

CVXPY rounds exponents to fractions, drops the small pivots of a quadratic form, and confines the
argument e of most powers to e >= 0. Each of those could shrink the set, and so make a proof false.
"""

from typing import Any

import cvxpy as cp
import numpy as np
from scipy import linalg, sparse

from rerm.errors import DeclarationError
from rerm.numerics.arrays import Floats
from rerm.numerics.rounding import EXTRA_ROUNDINGS, UNIT_ROUNDOFF, gamma
from rerm.oracles.canonical import atoms
from rerm.oracles.canonical.trees import Node, constant_factor, dense, is_fixed, is_number, walk


def require_supported(node: Node) -> None:
    """Refuse a node that cannot be compiled faithfully."""
    for kind in type(node).__mro__:  # `isinstance` is slow on CVXPY's abstract classes
        if kind in atoms.REFUSED:
            name, cause = atoms.REFUSED[kind]
            raise DeclarationError(f"uses {name}, which is not supported. {cause}")
    if isinstance(node, cp.von_neumann_entr) and node.quad_approx:
        name = type(node).__name__
        raise DeclarationError(f"uses {name} with quad_approx. {atoms.APPROXIMATE} Leave it out.")
    if _is_one_sided_even_power(node):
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


def _is_one_sided_even_power(node: Node) -> bool:
    """Say whether an even power has a one-sided domain, as all but 2, 4, 8, ... have in CVXPY."""
    if type(node) not in atoms.POWERS or is_fixed(node) or node.args[0].is_nonneg():
        return False
    p = node.p.value
    return p is not None and bool(p > 0 and p % 2 == 0 and np.frexp(p)[0] != 0.5)


def make_exact(node: Node) -> Node:
    """Return the node, or an equivalent one that CVXPY compiles without approximating it."""
    if type(node) is cp.QuadForm and is_number(node.args[1]):
        return _sum_of_squares(node)
    node = _with_signs_restored(node)
    kind = type(node)
    if kind is cp.PowCone3DApprox:
        return cp.PowCone3D(*node.args, node.alpha)
    if kind in atoms.POWERS and type(node.p) is cp.Parameter:
        return make_exact(cp.power(node.args[0], float(node.p.value)))
    if kind not in atoms.APPROXIMATED or node.approx_error <= 2 * UNIT_ROUNDOFF:
        return node
    if kind is cp.PnormApprox:
        return cp.pnorm(node.args[0], node.original_p, node.axis, node.keepdims, approx=False)
    if kind is cp.PowerApprox:
        return cp.power(node.args[0], float(node.p.value), approx=False)
    if len(node.p) == node.args[0].size:
        return cp.geo_mean(node.args[0], node.p, approx=False)
    raise DeclarationError(f"uses {kind.__name__}. {atoms.APPROXIMATE} Pass approx=False.")


def is_one_sided(node: Node) -> bool:
    """Say whether a node is e³, e⁵, ... or e·exp(e), which CVXPY confines to e >= 0."""
    if type(node) not in {*atoms.POWERS, cp.xexp} or is_fixed(node) or node.args[0].is_nonneg():
        return False
    p = 3 if type(node) is cp.xexp else node.p.value
    return p is not None and bool(p > 1 and p % 2 == 1)


def _with_signs_restored(node: Node) -> Node:
    """Write |e³| as |e|³, and max(e³, 0) as max(e, 0)³, which are convex for either sign of e."""
    kind = type(node)
    if kind is cp.maximum and any(map(_is_odd_power, walk(node))):
        if any(is_number(arg) and arg.is_nonneg() for arg in node.args):
            return node.copy([_with_same_positive_part(arg) for arg in node.args])
        return node
    is_even = (
        kind in atoms.EVEN
        or (kind in atoms.P_NORMS and node.p >= 1)
        or (kind in atoms.POWERS and node.p.value is not None and node.p.value % 2 == 0)
    )
    if is_even and any(map(is_one_sided, walk(node.args[0]))):
        return node.copy([_magnitude(node.args[0]), *node.args[1:]])
    return node


def _with_same_positive_part(node: Node) -> Node:
    """Write a·e³ − b, for a >= 0 and b >= 0, as a·max(e, 0)³ − b."""
    if _is_odd_power(node):
        return node.copy([cp.pos(node.args[0])])
    scaling, constants = constant_factor(node), [arg for arg in node.args if is_fixed(arg)]
    is_lowered = type(node) is cp.AddExpression and len(node.args) == len(constants) + 1
    if (
        type(node) in atoms.REARRANGING
        or (scaling and (scaling.factors >= 0).all())
        or (is_lowered and all(constant.is_nonpos() for constant in constants))
    ):
        return node.copy([_with_same_positive_part(arg) for arg in node.args])
    return node


def _magnitude(node: Node) -> Node:
    """Return an expression whose entries have the same sizes, and that has no one-sided power."""
    if not any(map(is_one_sided, walk(node))):
        return node
    if _is_odd_power(node):
        return node.copy([cp.abs(node.args[0])])
    if type(node) in {atoms.Negation, *atoms.REARRANGING} or constant_factor(node):
        return node.copy([_magnitude(arg) for arg in node.args])
    raise DeclarationError(
        "takes the size of an expression with an odd power e ** p or an xexp in it, for which "
        "CVXPY assumes e >= 0. Write cp.abs(e) ** p, or say e >= 0 and write cp.pos(e) ** p."
    )


def _is_odd_power(node: Node) -> bool:
    return type(node) in atoms.POWERS and is_one_sided(node)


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
    if (np.diag(matrix) > 0).all() and np.count_nonzero(matrix) == len(used):
        squares = cp.sum_squares(_magnitude(cp.multiply(np.sqrt(np.diag(matrix)), vector)))
    else:
        squares = cp.sum_squares(_magnitude(_cholesky_below(matrix) @ vector))
    return squares if sign > 0 else -squares


def _cholesky_below(matrix: Floats) -> Any:
    """Return R with RᵀR ⪯ P, the n × n `matrix`, so that rounding can only enlarge the set.

    It factorises P − 2nγ diag(P), where γ bounds the relative rounding of a sum of n terms.
    """
    shift = 2 * len(matrix) * gamma(len(matrix) + EXTRA_ROUNDINGS) * np.diag(np.diag(matrix))
    try:
        return linalg.cholesky(matrix - shift)
    except (linalg.LinAlgError, ValueError):
        raise DeclarationError(
            "has a quad_form whose matrix is singular or indefinite, so it cannot be factorised "
            "without changing the set. Write cp.norm(L.T @ ...), with L @ L.T the matrix."
        ) from None
