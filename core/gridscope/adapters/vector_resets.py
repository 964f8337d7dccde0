"""From the arguments of a vector env's `reset` to a key and choices for each world."""

import numbers
from collections.abc import Callable, Sequence

import numpy as np

from gridscope.adapters.choices import Choices, is_one_choice, read_options
from gridscope.adapters.runner import Runner
from gridscope.adapters.seeding import keys_from, read_seed
from gridscope.arrays.tree import Array
from gridscope.errors import ConfigError


class ResetReader:
    """A list may have an entry for each world or, where agents are shown as envs, for each env."""

    def __init__(self, runner: Runner, envs_per_world: int) -> None:
        self._runner, self._size = runner, runner.size
        self._num_envs = runner.size * envs_per_world

    def keys(self, seed: object, unseeded: Callable[[], Array]) -> tuple[Array, int | None]:
        """Return the keys, and the one number that gave them all, if there is one."""
        if seed is None:
            return unseeded(), None
        if isinstance(seed, numbers.Number | str) or getattr(seed, "shape", None) == ():
            number = read_seed(seed)
            return keys_from(number, self._size), number
        if (seeds := self._grouped(seed)) is None:
            raise ConfigError(
                f"`seed` must be an integer or a list of {self._num_envs} seeds, one for each "
                f"env, not {seed!r:.80}."
            )
        keys = unseeded()
        for index, (own, *_) in enumerate(seeds):
            if own is not None:
                keys[index] = keys_from(read_seed(own), 1)[0]
        return keys, None

    def options(self, options: object) -> tuple[list[Choices], Array | None]:
        """Return one set of choices for all worlds or a set for each, and those to be reset."""
        known = self._runner.game.env.reset_choices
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
        is_list = name != "reset_mask" and self._grouped(value) is not None
        return is_list and not is_one_choice(self._runner.host, name, value)

    def _mask(self, mask: object) -> Array | None:
        if mask is None:
            return None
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
