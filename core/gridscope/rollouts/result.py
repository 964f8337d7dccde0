"""What a rollout returns."""

from typing import Any

import numpy as np

from gridscope.arrays.tree import Array, Record, static, tree_index, tree_map
from gridscope.engine.env import AnyEnv
from gridscope.errors import ConfigError
from gridscope.rollouts.player import Player
from gridscope.rollouts.trajectory import Trajectory


class Rollout(Record):
    """The result of `gs.rollout`. Pass it as `resume=` to go on from where it stopped.

    The statistics cover finished episodes only, earlier calls' included, and are NaN if there
    are none.

    Attributes:
        trajectory: what `record=` named, for this call's steps, as (n_steps, n_envs, ...).
    """

    trajectory: Trajectory
    _players: Player
    _env: AnyEnv = static()

    def __repr__(self) -> str:
        return f"<Rollout of {len(self.obs)} x {self._env!r}, recording {list(self.trajectory)}>"

    @property
    def state(self) -> Any:
        """Every env's state after the last step."""
        return self._players.state

    @property
    def obs(self) -> Array:
        """Every env's observation after the last step."""
        return self._players.obs

    @property
    def memory(self) -> Any:
        """The policy's memory in every env after the last step."""
        return self._players.memory

    @property
    def n_episodes(self) -> int:
        """How many episodes have finished, over all envs."""
        return int(np.asarray(self._players.finished.episodes).sum(dtype=np.int64))

    @property
    def mean_length(self) -> float:
        """The steps in an episode."""
        return float(self._mean(self._players.finished.length))

    @property
    def mean_return(self) -> Array:
        """Each agent's summed rewards in an episode, as (n_agents,)."""
        return self._mean(self._players.finished.rewards)

    @property
    def mean_reward_terms(self) -> dict[str, Array]:
        """Like `mean_return`, for each term before its weight."""
        terms = self._players.finished.reward_terms
        return {name: self._mean(terms[name]) for name in self._env.config.rewards}

    def episode(self, index: int = 0) -> list[Any]:
        """Return the states of env `index` up to the end of its first episode in this call.

        It needs `record=["state"]`. With auto-reset, the state after the last action is not
        among them, since the next episode's first has replaced it.
        """
        if "state" not in self.trajectory:
            raise ConfigError("No states were recorded. Pass record=['state'] to gs.rollout.")
        n_envs = len(self.obs)
        is_integer = isinstance(index, int | np.integer) and not isinstance(index, bool)
        if not is_integer or not -n_envs <= index < n_envs:
            raise ConfigError(f"There is no env {index!r}. Choose from 0 to {n_envs - 1}.")
        states = tree_map(
            lambda steps, last: np.concatenate(
                [np.asarray(steps)[:, index], np.asarray(last)[[index]]]
            ),
            self.trajectory["state"],
            self.state,
        )
        length = 1 + int(np.argmin(np.append(np.diff(states.time) > 0, False)))
        return [tree_index(states, step) for step in range(length)]

    def _mean(self, totals: Array) -> Array:
        # Summed on the host, so that the order of the additions never depends on the devices.
        return np.asarray(totals).sum(0, dtype=np.float64) / (self.n_episodes or np.nan)


def contents_of(result: Rollout) -> tuple[AnyEnv, Player]:
    """Return what a later call goes on from."""
    return result._env, result._players  # noqa: SLF001
