"""Hypothesis strategies for the floats that rounding bounds have to survive."""

import numpy as np
from hypothesis import strategies as st

# Round numbers add and multiply without error, so these have all 53 bits in use.
_mantissas = st.integers(1, 10**6).map(lambda n: 1 + n * 0.6180339887498949 % 1)
_inexact = st.builds(lambda mantissa, power: mantissa * 2.0**power, _mantissas, st.integers(-4, 4))

positive = st.one_of(_inexact, _inexact.map(float), st.floats(1e-30, 1e30))
nonnegative = st.one_of(positive, positive.map(float), st.floats(0, 1e-300))
signed = st.builds(lambda size, sign: size * sign, nonnegative, st.sampled_from([1.0, -1.0]))


def vectors(elements, *shape):
    """Return a strategy for arrays whose entries are all drawn independently."""
    size = int(np.prod(shape))
    return st.lists(elements, min_size=size, max_size=size).map(lambda v: np.reshape(v, shape))
