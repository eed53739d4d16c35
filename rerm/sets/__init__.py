"""Descriptions of what an adversary may do. They check their arguments, and compute nothing.

Start with `base`, for sets in general and `&`, `|` and `then`. The kinds of set are in `standard`
(CVXPY constraints), `finite` (listed points) and `black_box` (the user's own oracle).
`values` holds their per-feature arguments, and `algebra` simplifies their combinations. `by_class`
and `row_data` let a set differ by row, and `encoding` says what any set means on an encoded table.
`budgets` holds the sets by which a cheapest change is found and proven.
`wording` puts any set into sentences, and `quotation` quotes the user's own functions for it.
"""
