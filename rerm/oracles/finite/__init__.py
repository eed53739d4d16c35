"""The `points` and `union` routes, whose minimum is the least of finitely many others.

Start with `points`. `listing` works out the points of each kind of finite set, and `union` takes
the least over the parts of `a | b`. On an encoded table, `encoding` completes the listed points.
"""
