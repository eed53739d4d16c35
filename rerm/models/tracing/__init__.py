"""Reading a pipeline that is not affine, by running it on symbolic columns.

Start with `traced`, the symbolic rows. Their entries are affine in `terms`, which are functions of
one column, and in the outputs of `opaque` steps. `steps` follows them through scikit-learn's steps,
with `transforms`, `splines` and `encoders` for those that are not affine. `assembly` makes an
`AdditiveForm` of the terms of all the `columns`, and `trials` compares it with the original on
`trial_rows`. `text` splits off a vectoriser.
"""
