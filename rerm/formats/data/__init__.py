"""Data files: CSV and TSV, NPZ and LIBSVM."""
