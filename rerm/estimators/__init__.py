"""The scikit-learn estimators. They check their input, call `rerm.solvers`, and keep the result.

Start with `robust` or `noise_tolerant`. `base` and `risk_base` hold what the estimators share, and
`scoring` has the scorer for model selection.
"""
