"""What is assumed about each of CVXPY's atoms, and the only imports from CVXPY's inner modules.

Atoms are looked up by their exact type, since a subclass may compute anything. One that is in no
table is left to CVXPY: it is compiled by CVXPY's rules, and evaluated by its own `numeric`, one row
at a time. tests/oracles/canonical/test_cvxpy_assumptions.py checks the tables against CVXPY.
"""

from collections.abc import Callable
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine import wraps
from cvxpy.atoms.affine.binary_operators import DivExpression
from cvxpy.atoms.affine.concatenate import Concatenate
from cvxpy.atoms.affine.diag import diag_mat, diag_vec
from cvxpy.atoms.affine.hstack import Hstack
from cvxpy.atoms.affine.index import index, special_index
from cvxpy.atoms.affine.promote import Promote
from cvxpy.atoms.affine.unary_operators import NegExpression
from cvxpy.atoms.affine.vstack import Vstack
from cvxpy.atoms.elementwise import hyperbolic, trig
from cvxpy.atoms.elementwise.normcdf import normcdf
from cvxpy.atoms.suppfunc import SuppFuncAtom
from cvxpy.transforms.indicator import indicator
from cvxpy.transforms.partial_optimize import PartialProblem
from scipy import special

from rerm.numerics.arrays import Floats
from rerm.numerics.norms import norm

Division, Negation, FancyIndex = DivExpression, NegExpression, special_index
Equality, Inequality = cp.constraints.Equality, cp.constraints.Inequality
# These are classes in CVXPY 1.9, and functions that return objects of another class in 1.10.
Huber = type(cp.huber(cp.Variable()))
_Perspective = type(cp.perspective(cp.abs(cp.Variable()), cp.Variable(nonneg=True)))

COMPARISONS = {Inequality, Equality}
# These constraints say that s · expr <= 0, for each of their signs s.
CONSTRAINT_SIGNS: dict[type, tuple[int, ...]] = {
    Inequality: (1,), cp.NonPos: (1,), cp.NonNeg: (-1,), Equality: (1, -1), cp.Zero: (1, -1),
}  # fmt: skip

INDEXING = {index, FancyIndex}
POWERS = {cp.Power, cp.PowerApprox}
P_NORMS = {cp.Pnorm, cp.PnormApprox}
LARGEST_EIGENVALUES = {cp.lambda_max, cp.lambda_sum_largest}
# CVXPY rounds the exponents of these to fractions, and says by how much in `approx_error`.
APPROXIMATED = {cp.PowerApprox, cp.PnormApprox, cp.GeoMeanApprox}
# These depend only on the absolute values of the entries of their first argument.
EVEN = {cp.abs, cp.norm1, cp.norm_inf, cp.quad_over_lin, Huber}

# Each entry of the result is an entry of an argument.
REARRANGING = INDEXING | {
    Promote, Hstack, Vstack, Concatenate, diag_mat, cp.reshape, cp.transpose, cp.broadcast_to,
    cp.upper_tri, cp.conj, cp.real, wraps.nonneg_wrap, wraps.nonpos_wrap, wraps.psd_wrap,
    wraps.nsd_wrap, wraps.symmetric_wrap, wraps.skew_symmetric_wrap, wraps.hermitian_wrap,
}  # fmt: skip
UNROUNDED = REARRANGING | {Negation, cp.abs, cp.max, cp.min, cp.maximum, cp.minimum, cp.norm_inf}
# Each entry of the result is a sum of entries of the arguments, or of products of one from each.
SUMS = REARRANGING | {cp.AddExpression, cp.Sum, cp.Trace, cp.cumsum, cp.imag, diag_vec}
PRODUCTS = {cp.multiply, cp.MulExpression, cp.kron, cp.convolve, cp.conv}
ARITHMETIC = SUMS | PRODUCTS | {Negation, Division}

# Their `numeric` broadcasts, so it can take all rows at once.
ELEMENTWISE = POWERS | {
    cp.AddExpression, Negation, cp.multiply, Division, cp.abs, cp.ceil, cp.floor, cp.entr, cp.exp,
    Huber, cp.kl_div, cp.log, cp.log1p, cp.logistic, cp.maximum, cp.minimum, cp.rel_entr, cp.xexp,
    trig.sin, trig.cos, trig.tan, normcdf,
    hyperbolic.sinh, hyperbolic.tanh, hyperbolic.asinh, hyperbolic.atanh,
}  # fmt: skip
# Reductions along the last axis. `quad_over_lin` then divides by its second argument.
REDUCTIONS: dict[type, Callable[[Floats], Any]] = {
    cp.Sum: lambda a: a.sum(axis=-1),
    cp.max: lambda a: a.max(axis=-1),
    cp.min: lambda a: a.min(axis=-1),
    cp.norm1: lambda a: norm(a, 1),
    cp.norm_inf: lambda a: norm(a, np.inf),
    cp.quad_over_lin: lambda a: np.square(a).sum(axis=-1),
    cp.log_sum_exp: lambda a: special.logsumexp(a, axis=-1),
}
# The atoms through which `evaluation` propagates the rounding errors of the arguments.
KNOWN = ARITHMETIC | ELEMENTWISE | P_NORMS | LARGEST_EIGENVALUES | {
    *REDUCTIONS, cp.cummax, cp.cumprod, cp.GeoMean, cp.GeoMeanApprox, cp.Prod, cp.sum_largest,
    cp.sign, cp.length, cp.one_minus_pos, cp.gmatmul, cp.pf_eigenvalue, cp.eye_minus_inv,
    cp.QuadForm, cp.MatrixFrac, cp.dotsort, cp.dist_ratio, cp.sigma_max, cp.normNuc, cp.log_det,
    cp.tr_inv, cp.von_neumann_entr, cp.gen_lambda_max, cp.condition_number,
}  # fmt: skip

# These cannot be compiled faithfully. Their subclasses are refused too, which is safe.
APPROXIMATE = "CVXPY compiles an approximation of it, so a proof would be about another set."
_HIDDEN = "It hides constraints of its own. Write them out, with auxiliary variables."
REFUSED = {
    SuppFuncAtom: ("suppfunc", _HIDDEN),
    PartialProblem: ("partial_optimize", _HIDDEN),
    indicator: ("indicator", _HIDDEN),
    _Perspective: ("perspective", _HIDDEN),
    cp.RelEntrConeQuad: ("RelEntrConeQuad", APPROXIMATE),
    cp.OpRelEntrConeQuad: ("OpRelEntrConeQuad", APPROXIMATE),
    cp.quantum_rel_entr: ("quantum_rel_entr", APPROXIMATE),
}
