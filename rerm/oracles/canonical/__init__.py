"""From a threat declared in CVXPY to numbers. Nothing else reads CVXPY's expression trees.

A threat passes through three stages, which are also the order to read them in.

1. `declaration` calls the threat's functions once, with a `placeholder` for the row x, and returns
   convex constraints on z. On the way, `relaxation` takes out the integrality, and `exact` rewrites
   or refuses what CVXPY would compile as another set. `probes` checks that one call can stand for
   all rows, by the comparisons in `signature`, of which `formulas` spares most functions all but a
   few. `lint` warns of likely mistakes.
2. `recognition` finds the per-feature bounds (`box`) and the ℓp balls (`ball`) among
   those constraints. It works on `affine` forms, which `affine_parser` makes from expressions.
3. `conic_form` has CVXPY compile whatever is not part of the box to  b(x) − A v ∈ K.

`clauses` makes each call, with a `named_variable` for z if columns have names or levels, and
`missing` says what a constraint means for a row with a missing number.

`membership` tests a point against the constraints as declared, and `row_checks` that each row lies
in its own set. They use `evaluation`, which computes an expression for many rows at once.
`atoms` lists all that is assumed about CVXPY's atoms, and `trees` walks and rewrites expressions.
"""
