"""Rows, read in blocks however they are stored, with their column names and labels.

Start with `table`, whose numbers are in `storage`. `reading` makes a `Table` from what a user
passes, and `tensors` flattens images for it. `partitions` runs a task on the rows where they lie,
be that here or on a cluster.
"""
