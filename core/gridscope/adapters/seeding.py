"""Gymnasium's seeding contract: a seed of any size, and the generator `np_random`."""

import numbers

import numpy as np
from gymnasium.utils import seeding

from gridscope.arrays.backend import get_backend
from gridscope.arrays.random import as_key
from gridscope.arrays.tree import Array
from gridscope.errors import ConfigError

_WORD = 2**32


class Seeded:
    """The attributes are named as in Gymnasium, whose checker reads them."""

    _np_random: np.random.Generator | None = None
    _np_random_seed: int | None = None
    _has_new_generator = False

    @property
    def np_random(self) -> np.random.Generator:
        """The generator that wrappers draw from. Assign one, and it seeds the next `reset`."""
        if self._np_random is None:
            self._np_random, self._np_random_seed = seeding.np_random(self._np_random_seed)
        return self._np_random

    @np_random.setter
    def np_random(self, generator: np.random.Generator) -> None:
        if not isinstance(generator, np.random.Generator):
            raise ConfigError(f"np_random must be a NumPy Generator, not {generator!r:.80}.")
        self._np_random, self._np_random_seed, self._has_new_generator = generator, -1, True

    @property
    def np_random_seed(self) -> int:
        """The seed that replays the episodes since seeding, or -1 if `np_random` was assigned."""
        if self._np_random_seed is None:
            self._np_random, self._np_random_seed = seeding.np_random()
        return self._np_random_seed

    def _unseeded_keys(self, count: int, current: Array | None) -> Array:
        """Return the keys of a reset without a seed, given the envs' own if they have started."""
        if self._has_new_generator:
            return self.np_random.integers(_WORD, size=(count, 2), dtype=np.uint32)
        return keys_from(self.np_random_seed, count) if current is None else np.array(current)

    def _note_reset(self, seed: int | None) -> None:
        self._has_new_generator = False
        if seed is not None:
            self._np_random, self._np_random_seed = seeding.np_random(seed)


def read_seed(seed: object) -> int:
    """Return a seed as an integer of any size. A key becomes the integer that gives that key."""
    if isinstance(seed, numbers.Integral) and not isinstance(seed, bool):
        if int(seed) < 0:
            raise ConfigError("A negative number is not a seed. Use an integer from 0 up.")
        return int(seed)
    high, low = as_key(seed, get_backend("numpy")).tolist()
    return int(high * _WORD + low)


def keys_from(seed: int, count: int) -> Array:
    """Return the keys of `seed`, `seed + 1` and so on. The count wraps within the low 32 bits."""
    rest, low = divmod(seed, _WORD)
    above, high = divmod(rest, _WORD)
    key = np.array([high, low], np.uint32)
    if above:
        key += np.random.SeedSequence(above).generate_state(2)
    return key + np.arange(count, dtype=np.uint32)[:, None] * np.array([0, 1], np.uint32)
