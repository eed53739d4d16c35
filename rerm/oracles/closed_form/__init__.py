"""The `closed_form` route: a box and at most one ℓp ball, with no solver.

Start with `support`.
"""
