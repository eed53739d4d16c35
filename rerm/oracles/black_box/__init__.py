"""The `callback` route: sets that are known only through a function of the user's.

Start with `reduction`.
"""
