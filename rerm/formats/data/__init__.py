"""Data files. Every row is read, or else the error names the line, the column and the fix.

Start at `loading.read_data`, which takes the options in `dataset` and calls a format's reader:
`table` for CSV and TSV (with `layout` to find the delimiter and header), `libsvm` or `npz`.
They share `text` for decoding, `cells` for the spelling of numbers and names, and `columns` for
choosing the features. `claims` reads another tool's verdicts, and `writing` writes CSV.
"""
