"""Robust empirical risk minimisation, for classes that overlap and for regression.

Start with `objective`, which defines the risk and its cuts, and then `driver`, which runs a method
from `methods` or `coordinate`. Every method hands its cuts to a `bundle`, which proves the gap.
`problem` and `remote` set the objective up from the rows, and `adversaries` finds worst points.
"""
