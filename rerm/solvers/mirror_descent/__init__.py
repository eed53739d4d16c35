"""Stochastic mirror descent for linear classifiers with a margin, under label noise.

Start with `problem` and `surrogates`, which say what is minimised, and then `optimizer`.
`training` runs it on a fixed set of rows, by a method that `uniform` or `massart` chooses, and
`online` runs it on a stream. `diagnosis` judges the outcome. The kernel modules are compiled by
Numba, and are imported only once a fit begins.
"""
