"""A setting that a test changes after importing it, as a user's script might."""

RADIUS = 0.01
