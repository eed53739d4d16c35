"""Linear models as plain numbers, and reading them from fitted estimators.

Start with `linear`. `scores` is the form that the certifier works with, and `reading` makes it from
what a user passes. `scikit_learn` opens an estimator's `wrappers`, multiplies its `transformers`
and weights out into one `affine` map, and checks the result's `agreement` with the original.
`statsmodels` reads that library's results, and `columns` fits them to an X with a constant column.
"""
