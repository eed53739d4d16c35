"""Data files. Every row is read, or else the error names the line, the column and the fix.

Start at `loading.read_data`, which takes the options in `dataset` and calls a format's reader.
`libsvm` and `npz` read matrices. For a table, `opening` finds a `source`: `table` for CSV and TSV
(with `layout` to find the delimiter and header), `workbook` for Excel, or `typed` for Parquet and
ARFF. `features` turns their columns into numbers and, with `categories`, into levels. All share
`text` for decoding, `cells` for the spelling of numbers and names, `columns` for finding a column,
and `selection` for choosing the features. `claims` and `attacks` read what another tool claims, and
`writing` writes CSV.
"""
