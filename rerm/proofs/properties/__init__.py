"""Proofs that no input of an affine network meets some linear constraints on it and its output.

`formula` has the constraints, with exact numbers, and `region` those of one case. `outputs` bounds
what the network computes. `refutation` checks multipliers against both.
"""
