"""The `points` and `union` routes, whose minimum is the least of finitely many others.

Start with `points`.
"""
