"""The ways to minimise a linear function over a set."""
