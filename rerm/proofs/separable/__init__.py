"""Proofs for separable sets: variables with domains of their own, tied by a few sums.

    minimise  Σⱼ fⱼ(vⱼ)   over   vⱼ in Dⱼ,   Σⱼ gₖⱼ(vⱼ) <= bₖ or = bₖ,   k = 1, ..., K

v is the move δ = z − x, followed by any auxiliary variables. For all multipliers λ that are
nonnegative on the inequalities,

    minimum  >=  Σⱼ min over Dⱼ of [fⱼ + Σₖ λₖ gₖⱼ]  −  λᵀb.

A proof is a tree. Each branch splits one Dⱼ in two, and each leaf holds a λ.

Start with `form`, which holds the numbers. `enclosure` works out each Dⱼ, `pieces` writes the
functions as polynomials, and `bound` evaluates the inequality. `trees` applies it to every leaf,
and `membership` tests a point. Where fⱼ is a curve, `minorants` bounds it by quadratics, which
`curved_pieces` adds to the pieces. None of them searches for anything. `rational` does the same
again in exact arithmetic. It, `form` and `piece_file` load without Numba.
"""
