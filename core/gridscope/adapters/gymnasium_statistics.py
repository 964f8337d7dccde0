"""Right episode statistics from Gymnasium before 1.4, which Ray requires.

Its vector `RecordEpisodeStatistics` takes the step after an episode's end for a restart in every
mode. So in the mode "same_step" it loses the first step and reward of each later episode.
"""

import functools
import time
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv


def mend_statistics_for(kind: type[VectorEnv]) -> None:
    """Make the wrapper count every step of envs of this class. It treats others as before."""
    if tuple(map(int, gymnasium.__version__.split(".")[:2])) >= (1, 4):
        return
    from gymnasium.wrappers.vector import RecordEpisodeStatistics

    original = RecordEpisodeStatistics.step

    @functools.wraps(original)
    def step(self: Any, actions: Any) -> Any:
        results = original(self, actions)
        mode = self.env.metadata.get("autoreset_mode")
        if mode == AutoresetMode.SAME_STEP and isinstance(self.unwrapped, kind):
            # The info holds this array, so it is replaced and not cleared.
            ended, self.prev_dones = self.prev_dones, np.zeros_like(self.prev_dones)
            self.episode_returns[ended] = self.episode_lengths[ended] = 0
            self.episode_start_times[ended] = time.perf_counter()
        return results

    RecordEpisodeStatistics.step = step  # type: ignore[method-assign]
