"""Training methods. All but `counterpart` see a set only through its oracle.

- `separation` finds a halfspace that is robust on every row, or a proof that there is none;
- `risk` minimises a convex robust loss, for classes that overlap and for regression;
- `mirror_descent` learns a classifier that is robust in an ℓp ball, from flipped labels;
- `counterpart` writes worst-case margins as CVXPY expressions, for the user's own problem.
"""
