"""The `callback` route: sets that are known only through a function of the user's.

Each kind of function is reduced to a `RowMinimizer`, so start with `minimizer`. `ellipsoid` makes
one from a separation oracle, `membership` from a membership test, and `evaluation` from the robust
loss. `oracle` runs them over the rows, and accounts for rounding.
"""
