"""The proofs behind verdicts, the file that holds them, and its checker. Nothing imports a solver.

Start with `pairwise_margin`, which says what a bound must exceed for a row to be robust. Bounds
come from multipliers (`kinds`): by `box_ball` in closed form, and by `duality` under conic
constraints. `duality` needs a box around the set, from `propagation`, `boundedness` and
`redundancy`.

A certificate holds its sets as `convex_pieces`, and `certificate_file` and `piece_file` read and
write it, with `sparse_rows` for sparse X. `certificate_blocks` cuts it into dense blocks, which
`checker` rechecks through `piece_checker`, `conic_checker` and `feasibility`.
`rational` and `polyhedron` check it again in exact arithmetic, sharing no bound with the rest.
"""
