"""Linear models as plain numbers, and reading them from fitted estimators.

Start with `linear`. `scores` is the form that the certifier works with.
"""
