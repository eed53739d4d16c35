"""The robust counterpart: worst-case margins as CVXPY expressions, for the user's own problem.

A margin is a score less its *drop*, the most that an allowed move δ can lower it:

    min over z in U(x) of ⟨c, z⟩  =  ⟨c, x⟩ − drop,        drop = max over δ of −⟨c, δ⟩.

The drop is the support function of the moves at −c. It is convex in c, and duality writes it as a
minimum over further variables, which the user's solver then finds along with the weights.

1. `margins` is the entry point. It reads its `arguments`, and takes one `Direction` c for each
   pair of classes.
2. `reading` turns a threat into `Moves`, which hold only numbers. `factors` splits a declared set
   into independent parts, once `whole` has put its convex hull in place of a discrete one.
3. Each kind of `Moves` writes its own drop: `box`, `budget`, `conic`, and their `combinations`.
   A conic dual has its `multipliers`, and `regularity` makes sure that it has no gap. More rows
   can share it thanks to its `components` and its `symmetry`.
"""

from rerm.solvers.counterpart.margins import robust_margins

__all__ = ["robust_margins"]
