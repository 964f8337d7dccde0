"""A rollout as a plain loop, one env after another."""

from typing import Any

import numpy as np

from gridscope.arrays.tree import Array, tree_map
from gridscope.engine.env import Env
from gridscope.errors import ConfigError, StepError
from gridscope.rollouts.player import Player, Policy, advance, begin


class NumpyLoop:
    def __init__(self, env: Env, n_envs: int, devices: Any) -> None:
        if devices is not None:
            raise ConfigError("`devices=` needs an env with backend='jax'.")
        self._env, self._n_envs = env, n_envs

    def start(self, key: Array, memory: Any) -> Player:
        return _stack([begin(self._env, key, index, memory) for index in range(self._n_envs)], 0)

    def run(
        self, players: Player, policy: Policy, n_steps: int, record: tuple[str, ...]
    ) -> tuple[Player, dict[str, Any]]:
        last, trajectories = [], []
        for index in range(self._n_envs):
            player, steps = _pick(players, index), []
            try:
                for _ in range(n_steps):
                    player, seen = advance(self._env, policy, record, player)
                    if record:
                        steps.append(seen)
            except StepError as error:
                raise StepError(f"At batch index {index}: {error}") from error
            last.append(player)
            trajectories.append(_stack(steps, 0) if record else {})
        return _stack(last, 0), _stack(trajectories, 1)


def _pick(players: Player, index: int) -> Player:
    return tree_map(lambda leaf: np.asarray(leaf[index]), players)


def _stack(trees: list[Any], axis: int) -> Any:
    return tree_map(lambda *leaves: np.stack(leaves, axis), *trees)
