"""Sets as numbers, and the checks that turn a dual vector into a bound. Imports no solver."""
