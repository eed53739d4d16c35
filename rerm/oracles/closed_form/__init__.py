"""The `closed_form` route: a box and at most one ℓp ball, with no solver.

Start with `worst_move`, which finds the minimiser and the multipliers that `proofs.box_ball` turns
into a bound. `row_sums` makes that quick for many rows, and `oracle` answers queries with the two.
"""
