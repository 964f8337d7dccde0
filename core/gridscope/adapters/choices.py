"""From the `options` of `reset` to the first carries of a batch."""

import contextlib
import difflib
import warnings
from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np

from gridscope.adapters.game import Carry, Game
from gridscope.adapters.runner import NumpyRunner, Runner
from gridscope.arrays.tree import Array, tree_stack
from gridscope.errors import ConfigError, suggest

Choices: TypeAlias = Mapping[str, object]


def read_options(
    options: object, known: Sequence[str], *, strict: bool = True
) -> dict[str, object]:
    """Return the known options. Others are refused, or if not `strict`, left out."""
    if options is None:
        return {}
    if not isinstance(options, Mapping):
        raise ConfigError(f"`options` must be a dict, not {options!r:.80}.")
    for name in options.keys() - set(known):
        message = f"reset has no option {name!r:.80}. {suggest(name, known)}"
        if strict:
            raise ConfigError(message)
        if difflib.get_close_matches(str(name)[:200].lower(), known):
            warnings.warn(f"{message} It was ignored.", stacklevel=3)
    return {name: value for name, value in options.items() if name in known}


def is_one_choice(game: Game, name: str, value: object) -> bool:
    """Return whether one env can start with `value`, which may be a list of several envs'."""
    try:
        game.env.observe(game.env.reset(0, **{name: value})[0])
    # A scope's `start` may fail in any way on a list that it does not expect.
    except Exception:
        return False
    return True


def start(runner: Runner, keys: Array, each: Sequence[Choices]) -> tuple[Carry, list[Array]]:
    """Start an env from each key, with one set of choices for all, or with a set for each.

    Numbers are arguments of one compiled program. Any other choice, such as a name, is taken
    uncompiled, so that no value ever needs a program of its own.
    """
    if not any(each):
        return runner.apply(Game.start, keys, {})
    host = runner.host
    # Some mistakes are caught only uncompiled.
    first = host.start(keys[0], each[0])
    if len(keys) > 1 and host.env.config.checks and not isinstance(runner, NumpyRunner):
        # Not every `start` can be traced on its choices. The loop below reports real faults.
        with contextlib.suppress(Exception):
            if started := runner.map(Game.start, keys, _as_arrays(each, len(keys))):
                return started
    rest = (host.start(keys[i], each[i % len(each)]) for i in range(1, len(keys)))
    return tree_stack([first, *rest])


def _as_arrays(each: Sequence[Choices], size: int) -> dict[str, Array]:
    arrays: dict[str, Array] = {}
    for name in {name for choices in each for name in choices}:
        values = np.array([choices[name] for choices in each])
        narrow = {"i": np.int32, "u": np.int32, "f": np.float32}[values.dtype.kind]
        if values.dtype.kind in "iu" and not np.array_equal(values.astype(narrow), values):
            raise OverflowError(name)
        arrays[name] = np.broadcast_to(values, (size, *values.shape[1:])).astype(narrow)
    return arrays
