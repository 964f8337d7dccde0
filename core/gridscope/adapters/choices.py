"""The `options` of `reset`, which are choices for a scope's `start`."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np

from gridscope.adapters.game import Game
from gridscope.arrays.tree import Array
from gridscope.errors import ConfigError, suggest

Choices: TypeAlias = Mapping[str, object]
# PettingZoo's own tests of an env pass this option, and require that it be ignored.
_PROBE = "options"


def read_options(
    options: object, known: Sequence[str], *, strict: bool = True
) -> dict[str, object]:
    """Return the known options. Others are refused, but for PettingZoo's probe if not `strict`."""
    if options is None:
        return {}
    if not isinstance(options, Mapping):
        raise ConfigError(f"`options` must be a dict, not {options!r:.80}.")
    for name in options.keys() - set(known):
        if strict or name != _PROBE:
            raise ConfigError(f"reset has no option {name!r:.80}. {suggest(name, known)}")
    return {name: value for name, value in options.items() if name in known}


def is_one_choice(game: Game, name: str, value: object) -> bool:
    """Return whether one env can start with `value`, which may be a list of several envs'."""
    try:
        game.env.observe(game.env.reset(0, **{name: value})[0])
    # A scope's `start` may fail in any way on a list that it does not expect.
    except Exception:
        return False
    return True


def as_arrays(each: Sequence[Choices], size: int) -> dict[str, Array]:
    """Return each choice with a row for each env. This raises unless all are 32-bit numbers."""
    arrays: dict[str, Array] = {}
    for name in {name for choices in each for name in choices}:
        values = np.array([choices[name] for choices in each])
        narrow = {"i": np.int32, "u": np.int32, "f": np.float32}[values.dtype.kind]
        if values.dtype.kind in "iu" and not np.array_equal(values.astype(narrow), values):
            raise OverflowError(name)
        arrays[name] = np.broadcast_to(values, (size, *values.shape[1:])).astype(narrow)
    return arrays
