"""From the seed and the options of `reset` to a key and choices for each world."""

import numbers
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from gridscope.arrays.backend import get_backend
from gridscope.arrays.random import as_key
from gridscope.arrays.tree import Array
from gridscope.errors import ConfigError, suggest
from gridscope.play.game import Choices, Games

_WORD = 2**32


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


def read_options(
    options: object, known: Sequence[str], ignored: Sequence[str] = ()
) -> dict[str, object]:
    """Return the known options, and refuse any other that is not to be ignored."""
    if options is None:
        return {}
    if not isinstance(options, Mapping):
        raise ConfigError(f"`options` must be a dict, not {options!r:.80}.")
    for name in options.keys() - {*known, *ignored}:
        raise ConfigError(f"reset has no option {name!r:.80}. {suggest(name, known)}")
    return {name: value for name, value in options.items() if name in known}


class ResetReader:
    """A list may have an entry for each world or, where agents are shown as envs, for each env."""

    def __init__(self, games: Games, envs_per_world: int) -> None:
        self._games, self._size = games, games.batch.size
        self._num_envs = self._size * envs_per_world

    def keys(
        self, seed: object, keys_of: Callable[[int | None], Array]
    ) -> tuple[int | None, Array]:
        """Return the one number that gives all the keys, if there is one, and the keys."""
        if seed is None:
            return None, keys_of(None)
        if isinstance(seed, numbers.Number | str) or getattr(seed, "shape", None) == ():
            number = read_seed(seed)
            return number, keys_of(number)
        if (seeds := self._grouped(seed)) is None:
            raise ConfigError(
                f"`seed` must be an integer or a list of {self._num_envs} seeds, one for each "
                f"env, not {seed!r:.80}."
            )
        keys = keys_of(None)
        for index, (own, *_) in enumerate(seeds):
            if own is not None:
                keys[index] = keys_from(read_seed(own), 1)[0]
        return None, keys

    def options(self, options: object) -> tuple[list[Choices], Array | None]:
        """Return one set of choices for all worlds or a set for each, and those to be reset."""
        known = self._games.game.env.reset_choices
        lists: dict[str, object]
        if isinstance(options, list | tuple) and self._grouped(options):
            each = [read_options(own, known) for own in options]
            names = {name for own in each for name in own}
            shared, lists = {}, {name: [own.get(name) for own in each] for name in names}
        else:
            shared = read_options(options, (*known, "reset_mask"))
            varying = [name for name in shared if self._varies(name, shared[name])]
            lists = {name: shared.pop(name) for name in varying}
        chosen = self._mask(shared.pop("reset_mask", None))
        if not lists:
            return [shared], chosen
        worlds: list[dict[str, object]] = [dict(shared) for _ in range(self._size)]
        for name, values in lists.items():
            for choices, value in zip(worlds, self._agreed(name, values), strict=True):
                if value is not None:
                    choices[name] = value
        return list(worlds), chosen

    def _varies(self, name: str, value: object) -> bool:
        """A list has a value for each env, unless one env can start with the whole of it."""
        if name == "reset_mask" or self._grouped(value) is None:
            return False
        try:
            self._games.start_on_host(np.zeros(2, np.uint32), {name: value})
        # A scope's `start` may fail in any way on a list that it does not expect.
        except Exception:
            return True
        return False

    def _mask(self, mask: object) -> Array | None:
        if mask is None:
            return None
        if type(mask) is np.ndarray and mask.dtype == bool and mask.shape == (self._size,):
            return None if np.count_nonzero(mask) == self._size else mask
        if self._grouped(mask) is not None:
            chosen = np.array(self._agreed("reset_mask", mask), object)
            if all(isinstance(each, bool | np.bool_) for each in chosen):
                return None if chosen.all() else chosen.astype(bool)
        raise ConfigError(
            f"reset_mask must be {self._num_envs} booleans, one for each env, not {mask!r:.80}."
        )

    def _grouped(self, values: object) -> list[Sequence[object]] | None:
        """Return each world's entries, or None if this is not a list of a fitting length."""
        if not isinstance(values, Sequence) and getattr(values, "ndim", 0) > 0:
            values = list(np.asarray(values))
        if not isinstance(values, Sequence) or isinstance(values, str):
            return None
        if len(values) not in (self._size, self._num_envs):
            return None
        count = len(values) // self._size
        return [values[first : first + count] for first in range(0, len(values), count)]

    def _agreed(self, name: str, values: object) -> list[object]:
        groups = self._grouped(values) or []
        for world, (first, *others) in enumerate(groups):
            if not all(np.array_equal(np.array(first), np.array(other)) for other in others):
                raise ConfigError(
                    f"The agents of world {world} start together, but their {name} differs: "
                    f"{[first, *others]!r:.80}. Give them the same, or one entry for each world."
                )
        return [group[0] for group in groups]
