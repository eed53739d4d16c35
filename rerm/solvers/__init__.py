"""Training methods. They see a set only through its oracle, and share little else.

- `separation` finds a halfspace that is robust on every row, or a proof that there is none;
- `risk` minimises a convex robust loss, for classes that overlap and for regression;
- `mirror_descent` learns a halfspace that is robust in an ℓp ball, from flipped labels.
"""
