"""From a declaration in CVXPY to numbers. Nothing else reads CVXPY's expression trees.

Start with `declaration`.
"""
