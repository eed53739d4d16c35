"""Robust empirical risk minimisation, for classes that overlap and for regression.

Start with `objective`, which defines the risk and its minorants, and then `driver`, which runs the
methods that `planning` chooses. Every method gives its minorants to a `bundle`, to prove the gap.

| modules | job |
|---|---|
| `problem`, `remote`, `tasks`, `losses` | set the objective up from the rows |
| `regulariser`, `feasible_set`, `*constraints` | the penalty, and the user's constraints |
| `adversaries`, `pools`, `shortcuts` | find worst points |
| `methods`, `*master` | cutting planes, and projected gradient |
| `restricted`, `interior_point` | solve exactly against the pooled points |
| `multipliers`, `smoothing`, `quasi_newton` | the method of multipliers |
| `coordinate`, `kernel` | dual coordinate ascent |
"""
