"""Stochastic mirror descent for halfspaces with a margin, under random label noise.

`kernel`, `maps` and `projection` are compiled by Numba, and load when the first step is taken.
"""
