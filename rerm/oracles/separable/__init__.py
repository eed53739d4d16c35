"""The `separable` route, and the checked branch and bound of the `integer` route.

`proofs.separable` turns multipliers into bounds, so nothing here has to be trusted. Start with
`oracle`, which hands blocks of rows to `search`. That runs a branch and bound, and solves each node
by `simplex` over the `options` of each variable. A convex set needs one node, and `newton` is a
quicker way to its multipliers if it is curved. `branching` chooses the splits, and `points` turns
a solution into a checked point. `curves` prepares the search for a model that is not affine.
`cheapest` runs the same search with the objective and a budget exchanged.
"""
