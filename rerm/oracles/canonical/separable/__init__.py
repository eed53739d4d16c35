"""A declaration as sums of one-variable terms, if it is that: see `proofs.separable.form`.

Start with `form`. `parser` turns expressions into `sums`, whose numbers are `coefficients` that may
depend on x, and `auxiliaries` removes the variables that only stand for a function of one feature.
`reduction` drops the frozen features, and joins the two halves of an equality.
"""
