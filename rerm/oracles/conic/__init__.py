"""The `conic` and `shift` routes: a solver proposes, and weak duality proves.

Each row's problem is to minimise ⟨c, v⟩ subject to b(x) − A v ∈ K and v in a box, where
v = (z − x, auxiliary variables). A and the cone K are compiled once, in `model`.

Start with `incumbents`, which states the two bounds. `search` decides what to solve, `programme`
and `equilibration` prepare it for a solver, `enclosure` finds the box that the dual bound needs,
and `repair` moves the solver's points into the set. `pdhg` and `interior_point` solve many rows at
once, the latter with `nesterov_todd` and `normal_equations`.
"""
