"""From a declaration in CVXPY to numbers."""
