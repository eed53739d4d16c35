"""Rows, read in blocks however they are stored, with their column names and labels.

Start with `table`. `reading` makes a `Table` from what a user passes.
"""
