"""Stochastic mirror descent for halfspaces with a margin, under random label noise.

Start with `problem` and `surrogates`, which say what is minimised, and then `optimizer`.
`training` runs it on a fixed set of rows and `online` on a stream; `diagnosis` judges the outcome.
The two kernel modules are compiled by Numba, and are imported only once a fit begins.
"""
