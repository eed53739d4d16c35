"""The `integer` route: sets with whole numbers, categories or booleans in them.

The convex relaxation goes first, and its bounds are checked. Rows that it leaves open get rounding
and then a MILP solver, whose points are checked but whose bounds cannot be. Start with `oracle`.
"""
