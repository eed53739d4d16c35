"""Turning an oracle's bounds into statements about a model, row by row.

Start with `certifier`, which holds `certify_model`. It groups the rows by class (`sample`), decides
which are robust (`verdicts`) and returns a `certificate`, whose points and proofs `export` builds.

`cheapest` finds each row's cost or distance to a mistake, `ranges` bounds a regressor's output,
`claims` checks another tool's results, and `verification` rechecks a saved certificate.
`properties` decides VNN-LIB properties. `report` writes a page for a reviewer, and `display` the
tables that it shares with notebooks.
"""
