"""Turn what a loop has played into the episodes of a recording."""

import contextlib
from collections.abc import Iterator

import numpy as np

from gridscope.arrays.backend import get_backend
from gridscope.arrays.random import Random
from gridscope.arrays.tree import Array, tree_map
from gridscope.files.recording import Episodes
from gridscope.rollouts.player import keys_of
from gridscope.rollouts.runner import Runner

TAPED = ("actions", "done", "rewards")


@contextlib.contextmanager
def taping(runner: Runner, key: Array, tape: list[Episodes] | None, n_envs: int) -> Iterator[None]:
    """Add to `tape` what the first `n_envs` envs play inside the block, even if it is cut short."""
    try:
        yield
    finally:
        if tape is not None and runner.n_played.any():
            tape.append(_episodes_of(runner, np.asarray(key), n_envs))


def _episodes_of(runner: Runner, key: Array, n_envs: int) -> Episodes:
    n_steps = runner.n_played.max()
    seen = tree_map(lambda x: x[:n_steps].swapaxes(0, 1), runner.on_host(runner.trajectory, 1))
    follows = np.pad(seen["done"], [(0, 0), (1, 0)])[:, :-1]
    is_played = np.arange(n_steps) < runner.n_played[:, None]
    is_played[n_envs:] = False
    if not runner.actor.env.config.auto_reset:
        is_played &= ~follows
    is_start = is_played & (follows | (np.arange(n_steps) == 0))
    starts, random = np.flatnonzero(is_start[is_played]), Random(get_backend("numpy"))
    indices = runner.first_index + np.arange(runner.n_envs)
    keys = np.array([keys_of(random, key, index)[0] for index in indices])
    return Episodes(
        keys=keys[np.nonzero(is_start)[0]],
        follows=follows[is_start],
        lengths=np.diff(starts, append=is_played.sum()),
        returns=np.add.reduceat(seen["rewards"][is_played], starts, dtype=np.float64),
        actions=tree_map(lambda leaf: leaf[is_played], seen["actions"]),
    )
