"""Random generators that leave NumPy's global state alone."""

from numbers import Integral
from typing import TypeAlias

import numpy as np

from rerm.errors import InputError

Seed: TypeAlias = int | np.random.Generator | np.random.RandomState | None


def make_generator(random_state: object) -> np.random.Generator:
    """Return a new generator. One that is passed in only supplies the seed."""
    if random_state is None:
        return np.random.default_rng()
    if isinstance(random_state, np.random.Generator | np.random.RandomState):
        return np.random.default_rng(int.from_bytes(random_state.bytes(16)))
    if isinstance(random_state, Integral) and int(random_state) >= 0:
        return np.random.default_rng(int(random_state))
    raise InputError(
        "random_state must be None, a whole number of at least 0, or a NumPy Generator or "
        f"RandomState, not {random_state!r}."
    )
