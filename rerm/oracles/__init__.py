"""What a threat compiles to: oracles that minimise ⟨c, z⟩ over U(x), for many rows x at once.

Read `query` and `results` for the question and its answer, `interface` for what a route provides,
and `routing` for how one is chosen. `oracle` is the public face. Each route's code lies together:

- `closed_form`: a box and at most one ℓp ball, with no solver;
- `separable`: sums of one-feature terms, whole numbers included, by multipliers and branching;
- `conic`: any other convex declaration, by a solver whose answers are checked;
- `integer`: the same with whole numbers, by a MILP solver;
- `rebuild`: a declaration that has to be made afresh for each row;
- `finite`: listed points, and unions;
- `black_box`: the user's own oracle.

`canonical` turns a declaration into numbers for them, and `backends` wraps the solvers.
"""
