"""Numerical building blocks, which know nothing of sets or models.

Start with `rounding`, whose error bounds every proof uses, then `intervals`, `norms` and `cones`.
`simplex`, `ellipsoid` and `conjugate` are small solvers, whose results are never trusted as proofs.
`options` and `randomness` read scalar arguments.
"""
