"""Deciding a property of an affine network: is there an input that meets these constraints?

Start at `search`, which goes through the cases of the disjunctions. For each case, `programme`
suggests multipliers, which `rerm.proofs.properties` checks, and a point, which `points` runs.
`reasons` says why a case was left undecided.
"""
