"""The global random generators of NumPy and Python, which no rule may use."""

import contextlib
import random
from collections.abc import Iterator
from typing import Any

import numpy as np


@contextlib.contextmanager
def seeded_globals() -> Iterator[None]:
    """Seed the global generators for a while, so that a rule that uses them fails repeatably."""
    numpy_state, python_state = np.random.get_state(), random.getstate()
    np.random.seed(0)
    random.seed(0)
    try:
        yield
    finally:
        np.random.set_state(numpy_state)
        random.setstate(python_state)


def fingerprints() -> dict[str, str]:
    """Return a short digest of each global generator's state, by its module's name."""
    numpy_state: Any = np.random.get_state()
    states = {"numpy.random": (*numpy_state[1], numpy_state[2]), "random": random.getstate()[1]}
    return {name: f"{hash(state) % 2**32:#010x}" for name, state in states.items()}
