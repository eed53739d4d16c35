"""Stochastic mirror descent for halfspaces with a margin, under random label noise.

`learner` and `stream` are the ways in. `columns`, `kernel`, `maps` and `projection` are compiled
by Numba, and are imported only once a fit begins.
"""
