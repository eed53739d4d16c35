"""Data files, and other tools' model files."""
