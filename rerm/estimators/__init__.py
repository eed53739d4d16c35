"""The scikit-learn face of the solvers. It only translates."""
